"""A graph that streams numbers, and whose server starts quickly, since it needs no LangChain."""

import time
from pathlib import Path

from retoma.config import get_stream_writer
from retoma.func import entrypoint
from retoma.graph import StateGraph


def _count(state):
    for number in range(state["to"]):
        get_stream_writer()(number)
    while "hold" in state and not Path(f"{state['hold']}.go").exists():
        time.sleep(0.01)
    return {"counted": state["to"]}


counter = StateGraph(dict).add_node("count", _count).set_entry_point("count").compile()
functional = entrypoint()(_count)
