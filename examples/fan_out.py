"""Fan-out and fan-in: one task for each file, run in parallel, then one node that sees all their results.

python examples/fan_out.py [FOLDER]
retoma run examples/fan_out.py:graph --input '{"folder": "."}'
"""

import hashlib
import operator
import sys
from collections import defaultdict
from pathlib import Path
from typing import Annotated, TypedDict

from retoma import START, Send, StateGraph


class State(TypedDict, total=False):
    folder: str
    digests: Annotated[dict[str, str], operator.or_]  # the reducer merges the writes of parallel tasks
    duplicates: list[list[str]]


def each_file(state: State) -> list[Send] | str:
    files = sorted(path for path in Path(state["folder"]).iterdir() if path.is_file())
    return [Send("digest", path) for path in files] or "compare"


def digest(path: Path) -> State:
    with path.open("rb") as file:
        return {"digests": {path.name: hashlib.file_digest(file, "sha256").hexdigest()}}


def compare(state: State) -> State:
    names = defaultdict(list)
    for name, value in state["digests"].items():
        names[value].append(name)
    return {"duplicates": [group for group in names.values() if len(group) > 1]}


builder = StateGraph(State).add_node(digest).add_node(compare)
builder.add_conditional_edges(START, each_file, ["digest", "compare"])
builder.add_edge("digest", "compare")
graph = builder.compile()

if __name__ == "__main__":
    result = graph.invoke({"folder": sys.argv[1] if len(sys.argv) > 1 else "."})
    print(f"Compared {len(result['digests'])} files.")
    for group in result["duplicates"]:
        print("Identical:", ", ".join(group))
