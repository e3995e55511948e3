"""The user whom a server's `auth` has recognised, as handlers and graphs see it."""

from __future__ import annotations

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from retoma._running.server_info import ServerInfo

USER = "langgraph_auth_user"
"""Its key in a run's `configurable`."""
_OWN_FIELDS = ("identity", "display_name", "is_authenticated", "permissions")


class User(dict[str, Any]):
    """Programs read its fields both as keys and as attributes."""

    credentials: Collection[str] = ()
    """What its request proved itself with. A handler may hand that on under any name."""

    def without_credentials(self) -> dict[str, Any]:
        """The fields that JSON can hold, and that hold no credential."""
        kept = {}
        for name, value in self.items():
            with suppress(TypeError, ValueError):
                text = json.dumps(value, ensure_ascii=False, allow_nan=False)
                if name in _OWN_FIELDS or not any(credential in text for credential in self.credentials):
                    kept[name] = json.loads(text)
        return kept

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"The user has no field {name!r}.") from None

    def __repr__(self) -> str:
        return f"User({self.get('identity')!r})"  # its other fields may be secret


def introduce(config: dict[str, Any]) -> ServerInfo | None:
    """Make the stored user of a run's config a `User` again, and give the run's `server_info`."""
    configurable, labels = config["configurable"], config.get("metadata", {})
    user = configurable.get(USER)
    if type(user) is dict:
        user = configurable[USER] = User(user)
    if not ("assistant_id" in labels and "graph_id" in labels):  # it did not come through a server
        return None
    return ServerInfo(labels["assistant_id"], labels["graph_id"], user)
