"""The plumbing of the databases, which knows nothing of what is stored in them."""
