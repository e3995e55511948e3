"""Where `retoma resume` finds `Order`."""

from retoma._submissions.submitting import Order

__all__ = ["Order"]
