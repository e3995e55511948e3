"""Bridges to other libraries. Each module needs an extra of its own, and none is imported here."""

__all__: list[str] = []
