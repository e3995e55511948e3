"""The nodes that find evidence: index the folder, search it, and try other words."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from itertools import zip_longest

from retoma.apps._documents.cleaning import clean
from retoma.apps._documents.language import detect_language, words
from retoma.apps._index import Hit, Index, meaning
from retoma.apps._index.terms import terms
from retoma.apps.ask import _model
from retoma.apps.ask._citations import MOST_SOURCES, distinct
from retoma.apps.ask._notes import place, say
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
    if not isinstance(state.get("semantic"), bool | None):
        raise ValueError(f"semantic takes True or False, not {state['semantic']!r}.")
    question, tell = clean(question), runtime.stream_writer
    with Index(folder) as opened:
        contents = opened.update(lambda read, total: tell({"read": read, "total": total}))
        language = opened.language_of(question)
    models, trouble = _models(state.get("semantic"), tell) if contents.documents else (None, None)
    with Index(folder, models) as opened:
        opened.embed(lambda embedded, total: tell({"embedded": embedded, "total": total}))
    started: State = {
        "question": question,
        "folder": str(opened.folder),  # so that the thread can be resumed from anywhere
        "language": language,
        "by_meaning": models is not None,
        "notes": [say("words_only", language, reason=trouble)] if trouble else [],
        "topic": _topic(question, state),
        "documents": contents.documents,
        "skipped": [skipped._asdict() for skipped in contents.skipped],
        "queries": [question],
    }
    return _blank() | _model.remembered(runtime.context) | started


def retrieve(state: State) -> State:
    """Search for the latest query, and merge what it finds with what the others did."""
    query, is_first = state["queries"][-1], len(state["queries"]) == 1
    with Index(state["folder"], meaning.Models() if state.get("by_meaning") else None) as opened:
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
    language = state["language"]
    return {
        "refs": refs,
        "evidence": "none" if not quotes else "strong" if level == _LEVELS.index("strong") else "weak",
        "quotes": [
            Quoted(text=quote.text, ref=quote.ref, place=place(quote.place, language)) for quote in quotes
        ],
        "lacks": [word for hit in hits if quotes and hit.ref == quotes[0].ref for word in hit.lacks],
    }


def reformulate(state: State, runtime: Runtime[Context]) -> State:
    """The model's other words for the question; or offline, the question with its slips mended."""
    if not state["model"]:
        with Index(state["folder"]) as opened:
            return _with_query(state, opened.respell(state["question"])) | {"rewrites": REWRITES}
    try:
        query = _model.rewrite(state, runtime.context)
    except BudgetExceededError:
        return {"rewrites": REWRITES, "notes": [*state["notes"], say("spent_searching", state["language"])]}
    return _with_query(state, query) | {"model_calls": state["model_calls"] + 1}


def _models(wanted: bool | None, tell: Callable[[object], None]) -> tuple[meaning.Models | None, str | None]:
    """The models, or why they cannot be had. That is an error only if they were asked for."""
    if not (meaning.is_usual() if wanted is None else wanted):
        return None, None
    tell({"loading": True})
    try:
        return meaning.Models(lambda name: tell({"downloading": name})), None
    except meaning.ModelUnavailable as error:
        if wanted:
            raise
        return None, str(error)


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
        refs=[], evidence="none", quotes=[], lacks=[], rewrites=0, declined=[],
        attempts=0, failed=None, best=None, handover=None,
    )  # fmt: skip
