"""Finished applications, written on retoma's public API alone."""

__all__: list[str] = []
