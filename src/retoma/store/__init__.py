"""Long-term memory: documents that outlive a thread and are shared between threads."""

__all__: list[str] = []
