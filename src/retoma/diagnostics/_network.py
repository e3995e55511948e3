"""Blocking the network for the code that a replay runs, and for no other code in the process.

Python's audit events tell of new connections and of name look-ups. They say nothing of data that is sent on
a connection which is already open, so a socket's `send` methods are wrapped to raise one more event. Sockets
that a C library or a child process opens are out of reach. This guards against accidents, not against attack.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, wraps
from typing import Any

from retoma._common.current import CURRENT
from retoma._common.secrets import redact
from retoma._running import user_threads
from retoma._running.scope import Scope
from retoma.diagnostics._audit import is_housekeeping, place, stack

OnBlock = Callable[[Scope | None, str], None]

_SEND = "retoma.socket.send"
_LOOK_UPS = ("socket.getaddrinfo", "socket.gethostbyname", "socket.gethostbyaddr")
_HEARD = frozenset({"socket.connect", "socket.sendto", "socket.sendmsg", _SEND, *_LOOK_UPS})
_ALLOWED = ("retoma._db",)  # the store's own connection

_HERE: ContextVar[OnBlock | None] = ContextVar("retoma_blocked", default=None)
_BY_HOOK: dict[object, OnBlock] = {}
"""For threads that do not carry the context, but can be traced to a node."""


@contextmanager
def blocked(hook: object, on_block: OnBlock) -> Iterator[None]:
    """Block this context, and the runs that have `hook`."""
    _listen()
    token = _HERE.set(on_block)
    _BY_HOOK[hook] = on_block
    try:
        yield
    finally:
        del _BY_HOOK[hook]
        _HERE.reset(token)


@cache
def _listen() -> None:
    import socket
    import ssl

    def audited(send: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(send)
        def wrapper(link: socket.socket, *args: Any, **keywords: Any) -> Any:
            if _BY_HOOK and link.family in (socket.AF_INET, socket.AF_INET6):
                sys.audit(_SEND, link, link.getpeername())
            return send(link, *args, **keywords)

        return wrapper

    for kind, name in ((socket.socket, "send"), (socket.socket, "sendall"), (ssl.SSLSocket, "send")):
        setattr(kind, name, audited(getattr(kind, name)))
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _HEARD or not _BY_HOOK:
        return
    scope: Scope | None = CURRENT.get() or user_threads.nearest()
    hooks = scope.task.run.hooks if scope else ()
    on_block = _HERE.get() or next((_BY_HOOK[hook] for hook in hooks if hook in _BY_HOOK), None)
    if on_block is None or is_housekeeping(frames := list(stack(sys._getframe(1), __name__)), _ALLOWED):
        return
    address = arguments[:2] if event in _LOOK_UPS else arguments[1]
    where = ":".join(map(str, address[:2])) if isinstance(address, tuple) else str(address or "a peer")
    deed = redact(f"used the network, to reach {where}") + place(frames)
    on_block(scope, deed)
    raise PermissionError(f"A replay blocks the network. Code outside any effect {deed}.")
