"""Where journals are kept."""

__all__: list[str] = []
