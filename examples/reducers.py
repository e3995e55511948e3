"""Custom reducers: how the writes of parallel tasks to one key are combined.

python examples/reducers.py
retoma run examples/reducers.py:graph --input '{"orders": ["Recife,tea,2", "Porto,tea,1"]}'
"""

from typing import Annotated, Any, TypedDict

from retoma import START, Send, StateGraph


def append_unique(old: list[str], new: list[str]) -> list[str]:
    return list(dict.fromkeys(old + new))


def sum_by_key(old: dict[str, int], new: dict[str, int]) -> dict[str, int]:
    return old | {key: old.get(key, 0) + amount for key, amount in new.items()}


def deep_merge(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    merged = dict(old)
    for key, value in new.items():
        both_nested = isinstance(value, dict) and isinstance(old.get(key), dict)
        merged[key] = deep_merge(old[key], value) if both_nested else value
    return merged


class State(TypedDict, total=False):
    orders: list[str]
    cities: Annotated[list[str], append_unique]
    sold: Annotated[dict[str, int], sum_by_key]
    last_order: Annotated[dict[str, Any], deep_merge]


def each_order(state: State) -> list[Send]:
    return [Send("tally", order) for order in state["orders"]]


def tally(order: str) -> State:
    city, product, amount = order.split(",")
    return {"cities": [city], "sold": {product: int(amount)}, "last_order": {city: {product: int(amount)}}}


graph = StateGraph(State).add_node(tally).add_conditional_edges(START, each_order, ["tally"]).compile()

if __name__ == "__main__":
    # Writes are applied in the order of the Sends, whichever task finishes first.
    result = graph.invoke({"orders": ["Recife,tea,2", "Porto,tea,1", "Recife,coffee,5", "Recife,tea,4"]})
    for key in ("cities", "sold", "last_order"):
        print(f"{key}: {result[key]}")
