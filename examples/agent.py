"""An agent that decides, executes and answers, with nodes that change their state and return it.

python examples/agent.py
retoma run examples/agent.py:graph --input '{"request": "start with 7, multiply by 6"}'
"""

import operator
import re
from dataclasses import dataclass, field
from fractions import Fraction

from retoma import START, Budget, StateGraph

TOOLS = {
    "start": lambda _, number: number,
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
}


@dataclass
class State:
    request: str
    call: tuple[str, str] | None = None
    value: Fraction = Fraction(0)
    steps: list[str] = field(default_factory=list)  # no reducer, since nodes return the whole list
    reply: str = ""


def decide(state: State) -> State:
    """Choose the next tool, or none. This is where a model would go."""
    clauses = re.split(r",\s+", state.request.lower())
    state.call = None
    if len(state.steps) < len(clauses):
        clause = clauses[len(state.steps)]
        found = re.fullmatch(rf"(?:then )?({'|'.join(TOOLS)})(?: with| by)? (-?\d+(?:\.\d+)?)", clause)
        if found is None:
            state.reply = f"I have no tool for {clause!r}."
        else:
            state.call = (found[1], found[2])
    return state


def execute(state: State) -> State:
    tool, number = state.call
    state.value = TOOLS[tool](state.value, Fraction(number))
    state.steps.append(f"{tool} {number} -> {state.value}")
    return state


def answer(state: State) -> State:
    state.reply = state.reply or f"The result is {state.value}."
    return state


builder = StateGraph(State).add_node(decide).add_node(execute).add_node(answer)
builder.add_edge(START, "decide")
builder.add_conditional_edges(
    "decide", lambda state: "execute" if state.call else "answer", ["execute", "answer"]
)
builder.add_edge("execute", "decide")
graph = builder.compile(budget=Budget(steps=20))

if __name__ == "__main__":
    result = graph.invoke({"request": "start with 28, multiply by 3, divide by 4, then add 10"})
    print(*result["steps"], result["reply"], sep="\n")
