"""A cycle: validate, fix the first error and validate again, until the JSON parses or no fix applies.

python examples/validate_and_fix.py
retoma run examples/validate_and_fix.py:graph --input '{"draft": "{size: 3,}"}'
"""

import json
import operator
import re
from typing import Annotated, Any, TypedDict

from retoma import END, START, Budget, StateGraph

MAX_FIXES = 10
REPAIRS = {
    "quoted a key": (r"([A-Za-z_]\w*)(?=\s*:)", r'"\1"'),
    "replaced single quotes": (r"'([^'\"]*)'", r'"\1"'),
    "dropped a trailing comma": (r",\s*([}\]])", r"\1"),
}


class State(TypedDict, total=False):
    draft: str
    value: Any
    error_at: int | None
    fixes: Annotated[list[str], operator.add]


def validate(state: State) -> State:
    try:
        return {"value": json.loads(state["draft"]), "error_at": None}
    except json.JSONDecodeError as error:
        return {"error_at": error.pos}


def fix(state: State) -> State:
    draft, at = state["draft"], state["error_at"]
    for name, (pattern, replacement) in REPAIRS.items():
        for found in re.finditer(pattern, draft):
            if found.start() <= at < found.end():
                repaired = draft[: found.start()] + found.expand(replacement) + draft[found.end() :]
                return {"draft": repaired, "fixes": [name]}
    raise ValueError(f"No repair fits the error at character {at} of {draft!r}.")


def next_step(state: State) -> str:
    return "fix" if state["error_at"] is not None and len(state["fixes"]) < MAX_FIXES else END


builder = StateGraph(State).add_node(validate).add_node(fix)
builder.add_edge(START, "validate")
builder.add_conditional_edges("validate", next_step, ["fix", END])
builder.add_edge("fix", "validate")
graph = builder.compile(budget=Budget(steps=20))

if __name__ == "__main__":
    result = graph.invoke({"draft": """{city: 'Recife', "days": [1, 2,]}"""})
    print(*result["fixes"], json.dumps(result["value"]), sep="\n")
