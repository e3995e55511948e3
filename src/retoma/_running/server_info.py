"""`Runtime.server_info`, in a run that came through a server."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ServerInfo:
    assistant_id: str
    graph_id: str
    user: Any = None
