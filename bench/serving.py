"""A real `retoma serve` under load, and its floor: a FastAPI route that commits once for each request.

The clients are threads with the standard library's connections, which take little from the server. Every
reply is checked, and each server is warmed up by the same load at a smaller size.
"""

from __future__ import annotations

import json
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, closing, contextmanager
from http.client import HTTPConnection, HTTPResponse
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from bench.trial import Figures, Measurement, Trial, timed

T = TypeVar("T")
Load = Callable[[int, int], Figures]
"""Given a port and a size."""

NEEDS = ("fastapi", "uvicorn", "langgraph_sdk", "langchain_core")
CLIENTS = 32
TOKENS = 200  # as in served.py, which only the servers import
_SERVED = Path(__file__).with_name("served.py")


def _post(connection: HTTPConnection, path: str, **body: Any) -> HTTPResponse:
    connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
    reply = connection.getresponse()
    assert reply.status == 200, reply.read()
    return reply


def _runs_of_a_new_thread(connection: HTTPConnection) -> str:
    return f"/threads/{json.load(_post(connection, '/threads'))['thread_id']}/runs"


def _at_once(port: int, count: int, client: Callable[[HTTPConnection], T]) -> list[T]:
    def connected(_: int) -> T:
        with closing(HTTPConnection("127.0.0.1", port, timeout=300)) as connection:
            return client(connection)

    with ThreadPoolExecutor(count) as clients:
        return list(clients.map(connected, range(count)))


def short_runs(port: int, size: int) -> Figures:
    """The time for each: a thread is made, and a run of three nodes on it is waited for."""
    numbers = iter(range(size))

    def client(connection: HTTPConnection) -> None:
        for n in numbers:
            path = f"{_runs_of_a_new_thread(connection)}/wait"
            assert json.load(_post(connection, path, assistant_id="short", input={"n": n})) == {"n": n + 3}

    seconds, _ = timed(lambda: _at_once(port, CLIENTS, client))
    return {"time": seconds / size}


def streams(port: int, size: int) -> Figures:
    """The time for each token, and the median wait for the first. All streams are asked for at once."""
    ready = threading.Barrier(size, timeout=300)
    body = {"assistant_id": "talk", "input": {"messages": ["go"]}, "stream_mode": ["messages-tuple"]}

    def client(connection: HTTPConnection) -> tuple[float, float, float]:
        path = f"{_runs_of_a_new_thread(connection)}/stream"
        ready.wait()
        asked, heard, tokens = time.perf_counter(), [], []
        for line in _post(connection, path, **body):
            if line.startswith(b"data: ["):
                heard.append(time.perf_counter())
                tokens += json.loads(line.removeprefix(b"data:"))[0]["content"].split()
        assert tokens == [str(n) for n in range(TOKENS)]
        return asked, heard[0], time.perf_counter()

    times = _at_once(port, size, client)
    seconds = max(last for *_, last in times) - min(asked for asked, *_ in times)
    return {
        "time": seconds / (size * TOKENS),
        "first token": median(first - asked for asked, first, _ in times),
    }


def retoma_serve(trial: Trial, *targets: str) -> Any:
    """The tests' server, but started as a user would, since a fork shares its template's memory."""
    sys.path.append(str(_SERVED.parents[1] / "tests"))
    return import_module("support.serving").Server(trial.folder, *targets, imported=())


@contextmanager
def _retoma(trial: Trial) -> Iterator[int]:
    with retoma_serve(trial, f"{_SERVED}:short", f"{_SERVED}:talk") as server:
        yield server.port


@contextmanager
def _floor(trial: Trial) -> Iterator[int]:
    """Connections wait in the listener's backlog until it has started."""
    with socket.create_server(("127.0.0.1", 0), backlog=2048) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = [sys.executable, "-m", "bench.bare_route", str(listener.fileno()), trial.database]
        with subprocess.Popen(command, cwd=_SERVED.parent.parent, pass_fds=[listener.fileno()]) as process:
            try:
                yield listener.getsockname()[1]
            finally:
                process.kill()


def _against(server: Callable[[Trial], AbstractContextManager[int]], load: Load) -> Measurement:
    def measure(trial: Trial) -> Figures:
        with server(trial) as port:
            load(port, max(trial.size // 10, 1))
            return load(port, trial.size)

    return measure


runs_on_retoma, runs_on_the_floor = _against(_retoma, short_runs), _against(_floor, short_runs)
streams_on_retoma, streams_on_the_floor = _against(_retoma, streams), _against(_floor, streams)
