"""The two graphs. They share their nodes, and differ only in whether an edge may lead back."""

from __future__ import annotations

from typing import Literal

from retoma import END, START, Budget, StateGraph
from retoma.apps.ask._answering import draft, finish, propose
from retoma.apps.ask._review import review
from retoma.apps.ask._searching import REWRITES, index, reformulate, retrieve
from retoma.apps.ask._state import Context, Request, Result, State
from retoma.graph.state import CompiledStateGraph
from retoma.types import Checkpointer

_BUDGET = Budget(model_calls=6)
_ATTEMPTS = 7  # so that the cycle ends under a budget with no limit too


def linear(*, checkpointer: Checkpointer = None) -> CompiledStateGraph:
    """One search and one draft. The input is `{"question": ..., "folder": ...}`."""
    builder = _shared().add_edge("retrieve", "draft").add_edge("draft", "propose")
    return builder.compile(checkpointer=checkpointer, budget=_BUDGET)


def cyclic(*, checkpointer: Checkpointer = None) -> CompiledStateGraph:
    """As `linear`, but it searches again on weak evidence, and drafts again on bad citations."""
    builder = _shared().add_node(reformulate).add_edge("reformulate", "retrieve")
    builder.add_conditional_edges("retrieve", _after_search).add_conditional_edges("draft", _after_draft)
    return builder.compile(checkpointer=checkpointer, budget=_BUDGET)


def _shared() -> StateGraph[State]:
    builder: StateGraph[State] = StateGraph(State, Context, input_schema=Request, output_schema=Result)
    for node in (index, retrieve, draft, propose, review, finish):
        builder.add_node(node)
    builder.add_edge(START, "index").add_edge("index", "retrieve")
    builder.add_conditional_edges("propose", _after_proposal)
    return builder.add_edge("review", "finish").add_edge("finish", END)


def _after_search(state: State) -> Literal["reformulate", "draft"]:
    return "reformulate" if state["evidence"] != "strong" and _may_search_again(state) else "draft"


def _after_draft(state: State) -> Literal["reformulate", "draft", "propose"]:
    if state["failed"]:
        return "draft" if state["attempts"] < _ATTEMPTS else "propose"
    return "reformulate" if state["evidence"] == "none" and _may_search_again(state) else "propose"


def _after_proposal(state: State) -> Literal["review", "finish"]:
    return "review" if state["outcome"] == "draft" and state.get("review") is not False else "finish"


def _may_search_again(state: State) -> bool:
    return state["documents"] > 0 and state["rewrites"] < REWRITES
