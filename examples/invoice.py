"""Waiting for days: a reminder after one, an escalation after three, and then a payment event.

python examples/invoice.py
retoma run examples/invoice.py:graph --thread invoice-1 --input '{"invoice": "A-17"}'
retoma resume invoice-1 --answer true
"""

import tempfile
from datetime import timedelta
from pathlib import Path
from typing import TypedDict

from retoma import END, START, Command, StateGraph, effect, interrupt, open_checkpointer, wait_for
from retoma.testing import skip_time


class State(TypedDict, total=False):
    invoice: str
    approved: bool
    outcome: str


@effect  # the node starts again after each pause, and nobody is to be told twice
def notify(who: str, text: str) -> None:
    print(f"To the {who}: {text}")


def approve(state: State) -> State:
    question = f"Approve invoice {state['invoice']}?"
    answer = interrupt(question, timeout=timedelta(days=1), default=None)
    if answer is None:
        notify("manager", f"invoice {state['invoice']} still needs you")
        answer = interrupt(f"Reminder: {question}", timeout=timedelta(days=2), default=None)
    if answer is None:
        notify("director", f"invoice {state['invoice']} has waited for three days")
        answer = interrupt(f"Escalated: {question}")
    return {"approved": True} if answer is True else {"approved": False, "outcome": "rejected"}


def collect(state: State) -> State:
    payment = wait_for("payment", timeout=timedelta(days=30), default=None)
    return {"outcome": f"paid {payment['amount']}" if payment else "overdue"}


graph = StateGraph(State).add_node(approve).add_node(collect).add_edge(START, "approve")
graph.add_conditional_edges(
    "approve", lambda state: "collect" if state["approved"] else END, ["collect", END]
)

if __name__ == "__main__":
    # A server or a worker continues the thread by itself. Here we do, and skip the days in between.
    with tempfile.TemporaryDirectory() as folder, open_checkpointer(Path(folder, "runs.db")) as saver:
        app, config = graph.compile(checkpointer=saver), {"configurable": {"thread_id": "invoice-1"}}
        with skip_time() as clock:
            app.invoke({"invoice": "A-17"}, config)
            for days in (1, 2):
                clock.advance(timedelta(days=days))
                app.invoke(None, config)
            app.invoke(Command(resume=True), config)
            app.send(config, "payment", {"amount": 120}, key="transfer-981")
            print("Outcome:", app.invoke(None, config)["outcome"])
