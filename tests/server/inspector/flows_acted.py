"""Graphs on which a careless action would do harm."""

from decimal import Decimal
from pathlib import Path
from typing import Any, TypedDict

from pydantic import BaseModel
from support.small_graphs import chain, nodes, says

from retoma import START, Budget, StateGraph, effect, interrupt, record_usage
from retoma.types import Send


def pay(state):
    return {"log": [state["value"] if interrupt(f"Pay {state['value']}?") else "refused"]}


paying = chain(pay=pay).compile()
nested = chain(billing=paying)
calling = chain(billing=lambda state: {"log": paying.invoke({"value": state["value"] * 100})["log"]})
sending = nodes(plan=lambda state: {}, pay=pay).add_edge(START, "plan")
sending.add_conditional_edges("plan", lambda state: [Send("pay", {"value": state["value"]})])

deploying = chain(stage=says("stage"), prod=says("prod")).compile(interrupt_before=["stage", "prod"])
twice = chain(ask=lambda state: {"log": [interrupt("First?"), interrupt("Second?")]})
counting = chain(count=lambda state: {"log": [int(interrupt("How many?"))]})


def collapse(state):
    raise OSError("The disk is full")


beside = nodes(ask=lambda state: {"log": [interrupt("Beside?")]}, collapse=collapse)
beside.add_edge(START, "ask").add_edge(START, "collapse")


class Customer(BaseModel):
    name: str
    credit: Decimal


class Order(TypedDict):
    value: Any
    price: Decimal
    customer: Customer


def quote(state):
    return {"price": Decimal("9.50"), "customer": Customer(name="Ana", credit=Decimal(1))}


def confirm(state):
    interrupt("Confirm?")
    return {"value": str(state["price"] + state["customer"].credit)}


typed = StateGraph(Order).add_sequence([quote, confirm]).add_edge(START, "quote")


@effect
def think():
    record_usage(input_tokens=1000, usd=0.25)


def deliver(state):
    if not Path("carrier.up").exists():
        raise LookupError(f"No carrier for order {state['value']}")


delivering = chain(think=lambda state: think(), deliver=deliver)
frugal = chain(a=says("a"), b=says("b"), c=says("c")).compile(budget=Budget(steps=2))

SERVED = [
    "nested",
    "calling",
    "sending",
    "deploying",
    "twice",
    "counting",
    "beside",
    "typed",
    "delivering",
    "frugal",
]
