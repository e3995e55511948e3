"""The nodes that find evidence: index the folder, search it, and try other words."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import zip_longest

from retoma.apps._documents.cleaning import clean
from retoma.apps._documents.language import detect_language, words
from retoma.apps._index import Hit, Index
from retoma.apps._index.terms import terms
from retoma.apps.ask import _model
from retoma.apps.ask._citations import MOST_SOURCES, distinct
from retoma.apps.ask._state import Context, Quoted, State
from retoma.errors import BudgetExceededError
from retoma.runtime import Runtime

REWRITES = 2

_LEVELS = ("none", "weak", "strong")
_POINTING = frozenset(
    words(
        """he she it they him her them his its their this these those there
        ele ela eles elas dele dela deles delas nele nela isso isto disso nisso esse essa desse dessa lá"""
    )
)
_TOPIC_WORDS = 40


def index(state: State, runtime: Runtime[Context]) -> State:
    """Start a question afresh: of the thread's earlier ones, only the history stays."""
    question, folder = state.get("question"), state.get("folder")
    if not (isinstance(question, str) and clean(question) and isinstance(folder, str | os.PathLike)):
        raise ValueError('ask needs a question and a folder, as in {"question": "Who?", "folder": "docs"}.')
    if (tokens := state.get("context_tokens")) is not None and not (isinstance(tokens, int) and tokens > 0):
        raise ValueError(f"context_tokens takes a whole number above zero, not {tokens!r}.")
    with Index(folder) as opened:
        contents = opened.update(lambda read, total: runtime.stream_writer({"read": read, "total": total}))
    question = clean(question)
    started: State = {
        "question": question,
        "folder": str(opened.folder),  # so that the thread can be resumed from anywhere
        "language": detect_language(question),
        "topic": _topic(question, state),
        "documents": contents.documents,
        "skipped": [skipped._asdict() for skipped in contents.skipped],
        "queries": [question],
    }
    return _blank() | _model.remembered(runtime.context) | started


def retrieve(state: State) -> State:
    """Search for the latest query, and merge what it finds with what the others did."""
    query, is_first = state["queries"][-1], len(state["queries"]) == 1
    with Index(state["folder"]) as opened:
        hits = opened.search(query, 2 * MOST_SOURCES, about=state["topic"])
        hits = [hit for hit in hits if hit.ref not in state["declined"]]
        level = _level(hits[:MOST_SOURCES])
        # With no model to read the result, a guess at the spelling has to be a good one.
        if not (is_first or state["model"] or level == _LEVELS.index("strong")):
            return {}
        leads = is_first or level > _LEVELS.index(state["evidence"])
        new, old = [hit.ref for hit in hits], state["refs"]
        pairs = zip_longest(new, old) if leads else zip_longest(old, new)
        refs = [excerpt.ref for excerpt in distinct(opened.get(ref for pair in pairs for ref in pair if ref))]
        if not leads:
            return {"refs": refs}
        quotes = opened.quotes(query, [hit for hit in hits if hit.ref in refs])
    return {
        "refs": refs,
        "evidence": "none" if not quotes else "strong" if level == _LEVELS.index("strong") else "weak",
        "quotes": [Quoted(text=quote.text, ref=quote.ref, place=quote.place) for quote in quotes],
    }


def reformulate(state: State, runtime: Runtime[Context]) -> State:
    """The model's other words for the question; or offline, the question with its slips mended."""
    if not state["model"]:
        with Index(state["folder"]) as opened:
            return _with_query(state, opened.respell(state["question"])) | {"rewrites": REWRITES}
    try:
        query = _model.rewrite(state, runtime.context)
    except BudgetExceededError:
        return {"rewrites": REWRITES, "notes": [*state["notes"], "The budget ran out before the search did."]}
    return _with_query(state, query) | {"model_calls": state["model_calls"] + 1}


def _with_query(state: State, query: str) -> State:
    if not query or words(query) in map(words, state["queries"]):
        return {"rewrites": REWRITES}  # it has nothing new to try
    return {"queries": [*state["queries"], query], "rewrites": state["rewrites"] + 1}


def _level(hits: Sequence[Hit]) -> int:
    return max((hit.is_evidence + hit.is_strong for hit in hits), default=0)


def _topic(question: str, state: State) -> str:
    """The last question, if this one points back to it or is too short to stand alone."""
    if not (history := state.get("history")):
        return ""
    said, language = words(question), detect_language(question)
    goes_on = said[:1] in (["and"], ["e"]) or said[1:2] == ["about"]
    if goes_on or _POINTING.intersection(said) or len(terms(question, language)) < 2:
        return " ".join(f"{history[-1]['question']} {history[-1]['topic']}".split()[:_TOPIC_WORDS])
    return ""


def _blank() -> State:
    return State(
        answer=None, outcome=None, citations=[], sources=[], model_calls=0, notes=[],
        refs=[], evidence="none", quotes=[], rewrites=0, declined=[],
        attempts=0, failed=None, best=None, handover=None,
    )  # fmt: skip
