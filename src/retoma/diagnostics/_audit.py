"""Noticing, through Python's audit events, that a node acts on the world outside any effect."""

from __future__ import annotations

import os
import sys
import sysconfig
from collections.abc import Callable, Iterator
from functools import cache
from itertools import takewhile
from pathlib import Path
from types import FrameType
from typing import Any

from retoma._common.current import CURRENT
from retoma._common.secrets import redact
from retoma._running.scope import Scope
from retoma.diagnostics._watch import Watch

_FILE, _CONNECTION, _PROCESS = "file-outside-effect", "connection-outside-effect", "process-outside-effect"
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_APPEND | os.O_CREAT | os.O_TRUNC
_STORAGE = ("retoma._db", "retoma.cache", "retoma.checkpoint", "retoma.store")
# Imports write .pyc files; a log line or a scratch file does no harm the second time.
_HARMLESS = frozenset({"importlib", "_frozen_importlib", "logging", "tempfile"})


def _name(path: Any) -> str:
    return repr(os.fsdecode(path) if isinstance(path, bytes | os.PathLike) else path)


def _opened(path: Any, mode: Any, flags: int) -> str | None:
    if isinstance(path, int) or not flags & _WRITING or os.fsdecode(path) == os.devnull:
        return None
    return f"wrote to {_name(path)}"


def _database(path: Any) -> str | None:
    name = os.fsdecode(path)
    if not name or any(mark in name for mark in (":memory:", "mode=memory", "mode=ro")):
        return None
    return f"opened the database {name!r}"


def _address(_: Any, address: Any) -> str:
    host = f"{address[0]}:{address[1]}" if isinstance(address, tuple) else _name(address)
    return f"connected to {host}"


# A command's arguments may hold secrets, so only the program is named.
_EVENTS: dict[str, tuple[str, Callable[..., str | None]]] = {
    "open": (_FILE, _opened),
    "os.remove": (_FILE, lambda path, *_: f"removed {_name(path)}"),
    "shutil.rmtree": (_FILE, lambda path, *_: f"removed {_name(path)}"),
    "os.rename": (_FILE, lambda _, path, *rest: f"renamed a file to {_name(path)}"),
    "os.link": (_FILE, lambda _, path, *rest: f"made the link {_name(path)}"),
    "os.symlink": (_FILE, lambda _, path, *rest: f"made the link {_name(path)}"),
    "os.truncate": (_FILE, lambda path, *_: f"truncated {_name(path)}"),
    "socket.connect": (_CONNECTION, _address),
    "socket.sendto": (_CONNECTION, _address),
    "http.client.send": (_CONNECTION, lambda link, _: f"sent a request to {link.host}:{link.port}"),
    "sqlite3.connect": (_CONNECTION, _database),
    "subprocess.Popen": (_PROCESS, lambda program, *_: f"started {_name(program)}"),
    "os.posix_spawn": (_PROCESS, lambda program, *_: f"started {_name(program)}"),
    "os.spawn": (_PROCESS, lambda _, program, *rest: f"started {_name(program)}"),
    "os.system": (_PROCESS, lambda _: "ran a shell command"),
    "os.fork": (_PROCESS, lambda: "forked a process"),
}
_SCRATCH_EVENTS = frozenset({"tempfile.mkstemp", "tempfile.mkdtemp"})
_TWO_PATHS = frozenset({"os.rename", "os.link", "os.symlink"})
_HEARD = _SCRATCH_EVENTS.union(_EVENTS)


@cache
def listen() -> None:
    """An audit hook cannot be removed, so there is one, which is idle outside a drill's nodes."""
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...]) -> None:
    if event not in _HEARD or (scope := CURRENT.get()) is None:
        return
    watch = next((hook for hook in scope.task.run.hooks if isinstance(hook, Watch)), None)
    if watch is None or _in_effect(scope):
        return
    scratch = watch.scratch.setdefault(scope.key, [])
    if event in _SCRATCH_EVENTS:
        scratch.append(os.fsdecode(arguments[0]))
        return
    code, describe = _EVENTS[event]
    if code != _PROCESS and _stay_within(scratch, arguments[: 2 if event in _TWO_PATHS else 1]):
        return
    frames = list(stack(sys._getframe(1)))
    if (deed := describe(*arguments)) and not is_housekeeping(frames, _STORAGE):
        watch.acted(scope, code, redact(deed) + place(frames))


def _stay_within(scratch: list[str], paths: tuple[Any, ...]) -> bool:
    return all(
        isinstance(path, str | bytes | os.PathLike)
        and any(Path(os.fsdecode(path)).is_relative_to(place) for place in scratch)
        for path in paths
    )


def _in_effect(scope: Scope | None) -> bool:
    while scope and scope.parent is None:
        scope = getattr(scope.task, "caller", None)  # a subgraph may have been called by an effect
    return scope is not None


def stack(frame: FrameType | None, listener: str = __name__) -> Iterator[FrameType]:
    """From the event out to the nearest frame of retoma's own, which is included."""
    while frame:
        is_listener = _module(frame) == listener
        if not is_listener:
            yield frame
        frame = frame.f_back if is_listener or not _module(frame).startswith("retoma.") else None


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_housekeeping(frames: list[FrameType], own: tuple[str, ...]) -> bool:
    if frames[0].f_code.co_name.startswith("_rmtree"):  # the tree has had an event of its own
        return True
    return _module(frames[-1]).startswith(own) or any(
        # Where there is no socketpair(), an event loop connects to itself.
        _module(frame).partition(".")[0] in _HARMLESS or frame.f_code.co_name.endswith("socketpair")
        for frame in frames
    )


def place(frames: list[FrameType]) -> str:
    """The innermost line of the user's own code."""
    for frame in takewhile(lambda frame: not _module(frame).startswith("retoma."), frames):
        file = frame.f_code.co_filename
        if not file.startswith(_LIBRARIES):
            return f" ({file.removeprefix(f'{Path.cwd()}{os.sep}')}:{frame.f_lineno})"
    return ""


_LIBRARIES = ("<frozen", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
