"""The user whom a server's `auth` has recognised, as handlers and graphs see it."""

from __future__ import annotations

from typing import Any


class User(dict[str, Any]):
    """Programs read its fields both as keys and as attributes."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"The user has no field {name!r}.") from None

    def __repr__(self) -> str:
        return f"User({self.get('identity')!r})"  # its other fields may be secret
