"""A sequential pipeline: each node reads what the ones before it wrote.

python examples/pipeline.py
retoma run examples/pipeline.py:graph --input '{"text": "Cats purr. Happy cats purr loudly."}'
"""

import re
from collections import Counter
from typing import TypedDict

from retoma import START, StateGraph

COMMON = {"a", "and", "is", "it", "of", "the", "to", "when"}


class State(TypedDict, total=False):
    text: str
    words: list[str]
    keywords: list[str]
    report: str


def split(state: State) -> State:
    return {"words": re.findall(r"\w+", state["text"].lower())}


def rank(state: State) -> State:
    counts = Counter(word for word in state["words"] if word not in COMMON)
    return {"keywords": [word for word, _ in counts.most_common(2)]}


def write_report(state: State) -> State:
    return {"report": f"{len(state['words'])} words, mostly about: {', '.join(state['keywords'])}"}


graph = StateGraph(State).add_sequence([split, rank, write_report]).add_edge(START, "split").compile()

if __name__ == "__main__":
    text = "The journal records a task when the task ends. A resume reads the journal and skips the task."
    print(graph.invoke({"text": text})["report"])
