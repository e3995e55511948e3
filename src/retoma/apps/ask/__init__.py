"""Answer a question from a folder of documents, with citations: the graphs behind `retoma ask`."""

from retoma.apps.ask._graph import cyclic, linear
from retoma.apps.ask._state import Context

__all__ = ["Context", "cyclic", "linear"]
