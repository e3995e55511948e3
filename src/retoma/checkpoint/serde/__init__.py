"""LangGraph's serializers are left out. Importing one from here says what to use instead."""

from retoma._common.left_out import missing_name

__all__: list[str] = []
__getattr__ = missing_name(__name__)
