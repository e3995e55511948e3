"""LangGraph's low-level API is left out. Importing a name from here says what to use instead."""

from retoma._common.left_out import missing_name

__all__: list[str] = []
__getattr__ = missing_name(__name__)
