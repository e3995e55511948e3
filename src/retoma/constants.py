"""Reserved names."""

from typing import TYPE_CHECKING, Final

from retoma._common.left_out import missing_name

__all__ = ["END", "START", "TAG_HIDDEN", "TAG_NOSTREAM"]

START: Final = "__start__"
"""The source of a graph's entry edges."""
END: Final = "__end__"
"""The target of an edge that finishes its branch."""
TAG_NOSTREAM: Final = "nostream"
"""Tag a chat model with this to keep its tokens out of the `messages` stream."""
TAG_HIDDEN: Final = "langsmith:hidden"
"""Tag a runnable with this to keep it out of traces."""


if not TYPE_CHECKING:
    __getattr__ = missing_name(__name__)
