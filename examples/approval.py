"""Effects around an approval: the node restarts after the pause, but the stock is not reserved again.

python examples/approval.py
retoma run examples/approval.py:graph --thread order-1 --input '{"item": "lamp", "ledger": "ledger.txt"}'
retoma resume order-1 --answer true
"""

import tempfile
from pathlib import Path
from typing import TypedDict

from retoma import START, Command, StateGraph, effect, interrupt, open_checkpointer


class State(TypedDict, total=False):
    item: str
    ledger: str
    outcome: str


@effect(on_doubt="ask")  # a file cannot tell a repeat from a new line, so after a crash in here, ask
def record(ledger: str, entry: str) -> None:
    with Path(ledger).open("a", encoding="utf-8") as file:
        print(entry, file=file)


def order(state: State) -> State:
    record(state["ledger"], f"reserved {state['item']}")
    approved = interrupt(f"Ship the {state['item']}?")
    outcome = "shipped" if approved is True else "released"
    record(state["ledger"], f"{outcome} {state['item']}")
    return {"outcome": outcome}


graph = StateGraph(State).add_node(order).add_edge(START, "order")  # a builder: it needs a checkpointer

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, open_checkpointer(Path(folder, "runs.db")) as saver:
        app, ledger = graph.compile(checkpointer=saver), Path(folder, "ledger.txt")
        config = {"configurable": {"thread_id": "order-1"}}
        paused = app.invoke({"item": "lamp", "ledger": str(ledger)}, config)
        print("Asked:", paused["__interrupt__"][0].value)
        print("Outcome:", app.invoke(Command(resume=True), config)["outcome"])
        print("Ledger:", ledger.read_text(encoding="utf-8").splitlines())
