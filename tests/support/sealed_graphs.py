"""A graph, a store and a cache that put the planted text wherever they can."""

import operator
from contextlib import contextmanager
from typing import Annotated, TypedDict

from support.driving import config
from support.secrecy import PLANTED

from retoma import START, StateGraph, effect, interrupt, open_checkpointer
from retoma._db.postgres import is_address
from retoma.store.postgres import PostgresStore
from retoma.store.sqlite import SqliteStore
from retoma.types import Command


class State(TypedDict):
    log: Annotated[list, operator.add]


@effect
def fetch(text):
    return f"{PLANTED} result " * 6000  # enough for a snapshot


def work(state):
    return {"log": [fetch(f"{PLANTED} argument")[:14]]}


def ask(state):
    answer = interrupt(f"{PLANTED} question")
    if answer == "fail":
        raise ValueError(f"{PLANTED} error")
    return {"log": [answer]}


builder = StateGraph(State).add_node(work).add_node(ask).add_edge(START, "work").add_edge("work", "ask")
graph = builder.compile()
INPUT = {"log": [f"{PLANTED} input"]}
FINISHED = {"log": [f"{PLANTED} input", f"{PLANTED} result", f"{PLANTED} answer"]}


@contextmanager
def opened(db):
    with open_checkpointer(db) as saver:
        yield builder.compile(saver)


def begin(db, *threads):
    with opened(db) as app:
        for thread in threads:
            app.invoke(INPUT, config(thread))


def finish(db, thread):
    with opened(db) as app:
        return app.invoke(Command(resume=f"{PLANTED} answer"), config(thread))


def store_in(db):
    def embed(texts):
        return [[1.0, float("tea" in text)] for text in texts]

    return (PostgresStore if is_address(db) else SqliteStore)(db, index={"dims": 2, "embed": embed})
