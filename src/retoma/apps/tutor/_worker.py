"""SymPy runs in another process, because only a process can be stopped in the middle of a computation.

The worker reads a request and writes a reply, each a line of JSON. It keeps the time limit itself, with a
watchdog that needs no interpreter lock, so the work stops even if the tutor has been killed. Importing SymPy
takes longer than most problems, so a worker that answered is kept for the next one. It ends with its input.
"""

from __future__ import annotations

import atexit
import faulthandler
import json
import os
import subprocess
import sys
from contextlib import suppress
from typing import Any

from retoma.apps.tutor._numbers import Refusal

SECONDS = 5.0
_OUT_OF_TIME = 1  # the exit status that the watchdog gives
_READY = "ready\n"
_idle: list[subprocess.Popen[str]] = []


def ask(request: dict[str, Any]) -> dict[str, Any]:
    worker = _take()
    assert worker.stdin and worker.stdout
    try:
        print(json.dumps([SECONDS, request]), file=worker.stdin, flush=True)
        if not (line := worker.stdout.readline()):
            raise Refusal("too_slow" if worker.wait() == _OUT_OF_TIME else "unsolved", seconds=f"{SECONDS:g}")
    except BaseException:  # Ctrl-C too
        _stop(worker)
        raise
    _idle.append(worker)
    reply: dict[str, Any] = json.loads(line)
    if "refusal" in reply:
        raise Refusal(reply["refusal"])
    return reply


def _take() -> subprocess.Popen[str]:
    with suppress(IndexError):
        while (worker := _idle.pop()).poll() is not None:  # also true of a parent's worker, after a fork
            _stop(worker)
        return worker
    worker = subprocess.Popen(
        [sys.executable, "-P", "-c", f"from {__name__} import serve; serve()"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        text=True,
    )
    assert worker.stdout
    if worker.stdout.readline() != _READY:
        _stop(worker)
        raise Refusal("no_sympy")
    return worker


def _stop(worker: subprocess.Popen[str]) -> None:
    with suppress(BrokenPipeError), worker:
        worker.kill()


@atexit.register
def _stop_idle() -> None:
    while _idle:
        _stop(_idle.pop())


def serve() -> None:
    from retoma.apps.tutor._symbolic import work_out

    print(_READY, end="", flush=True)
    for line in sys.stdin:
        seconds, request = json.loads(line)
        faulthandler.dump_traceback_later(seconds, exit=True)
        try:
            reply = work_out(request)
        except Refusal as refusal:
            reply = {"refusal": refusal.reason}
        except Exception:  # SymPy has many ways to say that it has no method for a problem
            reply = {"refusal": "unsolved"}
        faulthandler.cancel_dump_traceback_later()
        print(json.dumps(reply), flush=True)
