"""The server behind `retoma serve`. Its interface is HTTP, so it has no public names."""

__all__: list[str] = []
