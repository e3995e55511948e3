"""Where the results of nodes and tasks with a `CachePolicy` are kept."""

__all__: list[str] = []
