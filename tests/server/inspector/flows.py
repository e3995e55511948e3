"""Graphs to act on."""

import asyncio
from pathlib import Path
from typing import Literal, TypedDict

from pydantic import BaseModel
from support.small_graphs import Logged, chain, nodes, says

from retoma import START, StateGraph, effect, interrupt, sleep, wait_for
from retoma.types import Send

HTML = '<img src=x onerror="document.title=1"><b id=live>bold</b><script>document.title=1</script>'


def noted(name):
    def node(state):
        with Path(state["value"]).open("a") as file:
            print(name, file=file)
        if name == "ship" and not Path(state["value"] + ".fixed").exists():
            raise ValueError("The depot is shut")
        return {"log": [name]}

    return node


def fail(state):
    raise ValueError(HTML)


async def wait(state):
    await asyncio.Event().wait()


approval = chain(draft=says("draft"), review=lambda state: {"log": [interrupt(state["value"])]})
shipping = chain(pack=noted("pack"), ship=noted("ship"))
endless = chain(first=says("first"), wait=wait)
markup = chain(**{HTML: lambda state: {"log": [{HTML: interrupt(HTML)}]}, "constructor": fail})


def bill(state):
    wait_for("paid", timeout=86400)
    sleep(86400)


billing = chain(bill=bill)


class Verdict(BaseModel):
    approved: bool


SCHEMAS = {"bool": bool | None, "enum": Literal["red", "blue"], "object": Verdict, "int": int, "str": str}


def ask(question):
    answer = interrupt(question, response_schema=SCHEMAS.get(question.get("question")))
    return {"log": [answer.model_dump() if isinstance(answer, Verdict) else answer]}


asking = nodes(ask=ask).add_conditional_edges(START, lambda state: [Send("ask", q) for q in state["value"]])


@effect(on_doubt="ask")
async def mail(calls):
    with Path(calls).open("a") as file:
        print("mail", file=file)
    return "sent again" if len(Path(calls).read_text().split()) > 1 else await wait(None)


async def send(state):
    return {"log": [await mail(state["value"])]}


mailing = chain(send=send)


class Who(TypedDict):
    user: str


def greet(state, config, runtime):
    interrupt("Greet?")
    return {"log": [config["configurable"].get("tone"), runtime.context]}


configured = StateGraph(Logged, context_schema=Who).add_node(greet).add_edge(START, "greet")

SERVED = ["approval", "shipping", "endless", "markup", "asking", "mailing", "configured", "billing"]
