"""Why a source, or one thread of it, cannot be moved."""

from retoma.errors import RetomaError


class SourceError(RetomaError):
    """The source is not a LangGraph database that can be read."""


class Refusal(RetomaError):
    """A thread cannot be carried over without losing or repeating something."""
