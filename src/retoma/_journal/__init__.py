"""The journal: what is recorded about a thread, and how state is rebuilt from it."""
