"""The pause on a draft, and the answers that end it."""

from __future__ import annotations

from typing import Any

from retoma import interrupt
from retoma.apps.ask._citations import check, cited_numbers
from retoma.apps.ask._notes import say
from retoma.apps.ask._state import State

_CHOICES = ["approve", {"edit": "TEXT"}, "reject"]
_APPROVE, _REJECT = ("approve", "yes", "aprovar", "sim"), ("reject", "no", "rejeitar", "não", "nao")


def review(state: State) -> State:
    """It needs neither the folder nor the model, so the decision can come at any time."""
    question = {
        "question": state["question"],
        "draft": state["answer"],
        "citations": [f"[{c['number']}] {c['path']}, {c['place']}" for c in state["citations"]],
        "notes": state["notes"],
        "choices": _CHOICES,
    }
    decision = _decide(state, interrupt(question))
    while isinstance(decision, str):
        decision = _decide(state, interrupt({"error": decision, **question}))
    return decision


def _decide(state: State, answer: Any) -> State | str:
    """The update, or what is wrong with the answer."""
    word = answer.strip().casefold() if isinstance(answer, str) else None
    if answer is True or word in _APPROVE:
        return {"outcome": "approved"}
    if answer is False or word in _REJECT:
        return {"outcome": "rejected", "answer": None, "citations": [], "notes": []}
    text = answer["edit"] if isinstance(answer, dict) and answer.keys() == {"edit"} else None
    if not (isinstance(text, str) and text.strip()):
        return say("choose", state["language"])
    edited = check(text, state, state["sources"], len(state["sources"]))
    if len(edited["citations"]) < len(cited_numbers(text)):
        return say("unused_edit", state["language"], problem=edited["problems"][0])
    return {"outcome": "edited", "answer": text.strip(), "citations": edited["citations"], "notes": []}
