"""A counting graph, a link to Postgres that can be cut, and (as a script) an owner to kill or freeze."""

import operator
import os
import select
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Annotated, TypedDict
from urllib.parse import urlsplit

from support.killing import mark, wait_to_be_killed

import retoma
from retoma.errors import ThreadBusyError
from retoma.graph import END, START, StateGraph


class Count(TypedDict):
    seen: Annotated[list, operator.add]


def counter(saver, visit=lambda n: None, steps=3):
    """Calls `visit` with 0, 1, 2... in a step each, and ends with those numbers in "seen"."""

    def step(state):
        visit(len(state["seen"]))
        return {"seen": [len(state["seen"])]}

    builder = StateGraph(Count).add_node(step).add_edge(START, "step")
    builder.add_conditional_edges("step", lambda state: "step" if len(state["seen"]) < steps else END)
    return builder.compile(checkpointer=saver)


def on(thread="t"):
    return {"configurable": {"thread_id": thread}}


def once_free(call):
    """Call again for as long as the thread is busy."""
    while True:
        with suppress(ThreadBusyError):
            return call()
        time.sleep(0.01)


class Link:
    """Forwards to a server, counts the commits that pass, and can cut the line at the next."""

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        self.url += "?sslmode=disable"
        self.cut = None  # "request" or "answer": which half of the next commit is lost
        self.on_cut = lambda: None
        self.round_trips = 0
        threading.Thread(target=self._accept, daemon=True).start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._forward, args=self._listener.accept()[:1], daemon=True).start()

    def _forward(self, client):
        with suppress(OSError), client, socket.create_connection(("127.0.0.1", self._port)) as server:
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(1 << 20)):
                    return None
                if source is client and self.cut and b"retoma_commit(" in data and b"CREATE" not in data:
                    return self._lose(data, server)
                self.round_trips += source is client
                (server if source is client else client).sendall(data)

    def _lose(self, request, server):
        cut, self.cut = self.cut, None
        if cut == "answer":
            server.sendall(request)
            server.recv(1)  # the procedure has committed before it answers
        self.on_cut()


def _own(url, forks):
    def visit(n):
        if n == 1 and forks == "forks" and not os.fork():
            os.close(1)
            wait_to_be_killed()
            os._exit(0)
        mark(n)
        if n == 1:
            wait_to_be_killed()

    try:
        counter(retoma.open_checkpointer(url), visit).invoke({"seen": []}, on())
    except ThreadBusyError:
        mark("fenced")


if __name__ == "__main__":
    _own(*sys.argv[1:])
