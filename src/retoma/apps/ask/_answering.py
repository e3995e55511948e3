"""The nodes that turn evidence into an answer: draft it, put the best draft forward, and finish the turn."""

from __future__ import annotations

from retoma.apps._index import Index
from retoma.apps.ask import _citations as citations
from retoma.apps.ask import _model
from retoma.apps.ask._notes import place, say
from retoma.apps.ask._state import Context, Draft, Source, State, Turn
from retoma.errors import BudgetExceededError
from retoma.runtime import Runtime

_CONTEXT_TOKENS = 2000


def draft(state: State, runtime: Runtime[Context]) -> State:
    if state["declined"] and state["evidence"] == "none":
        return {}  # the sources that the model declined are still the nearest
    refs, sources = _sources(state)
    language = state["language"]
    update: State = {"sources": sources, "failed": None}
    if len(refs) < len(state["refs"]):
        update |= {"refs": refs, "notes": [*state["notes"], say("changed", language)]}
    if state["evidence"] == "none" or not sources:
        return update
    best = state["best"] or citations.quotation(state["quotes"], refs, sources)
    if not state["model"]:
        return update | {"best": best}
    blocks = citations.assemble(sources, state.get("context_tokens") or _CONTEXT_TOKENS)
    try:
        reply = _model.answer(state, runtime.context, blocks)
    except BudgetExceededError as error:
        why = [say("spent", language, limit=error.limit, allowed=error.allowed)]
        why += [say("unchecked", language)] if state["failed"] else []
        return update | {"best": best, "handover": " ".join(why)}
    update |= {"model_calls": state["model_calls"] + 1, "attempts": state["attempts"] + 1}
    if reply is None:
        declined = [*state["declined"], *refs[: len(blocks)]]
        return update | {"declined": declined, "refs": [], "evidence": "none", "quotes": [], "best": None}
    written = citations.check(reply.text, state, sources, len(blocks))
    if reply.was_cut:
        written["doubts"].append(say("cut", language))
    return update | {"best": _better(written, best), "failed": written if written["problems"] else None}


def propose(state: State) -> State:
    """Make the best draft the answer, which a review may still change."""
    language = state["language"]
    if not (best := state["best"]):
        why = [say("declined", language)] if state["declined"] else []
        return {"outcome": "not_found", "notes": [*state["notes"], *why]}
    handover = state["handover"] or (say("unchecked", language) if state["failed"] else None)
    notes = [*state["notes"], *best["doubts"]]
    if handover:
        quoted = [say("quoted", language)] if best["written_by"] == "quotation" else []
        notes += [handover, *best["problems"], *quoted]
    if not state["model"] and state["evidence"] == "weak":
        notes.append(say("partial", language))
    if best["written_by"] == "quotation" and (lacks := state.get("lacks")):
        notes.append(say("lacks", language, words=", ".join(lacks)))
    return {
        "answer": best["text"],
        "citations": best["citations"],
        "sources": best["sources"],
        "outcome": "draft" if handover or state.get("review") else "answered",
        "notes": notes,
        "best": None,
        "failed": None,
    }


def finish(state: State) -> State:
    turn = Turn(question=state["question"], topic=state["topic"], answer=state["answer"])
    # An option is given with one question, and does not hold for the thread's next.
    return State(history=[*state.get("history", []), turn], review=None, context_tokens=None, semantic=None)


def _sources(state: State) -> tuple[list[str], list[Source]]:
    with Index(state["folder"]) as index:
        if len(excerpts := index.get(state["refs"])) < len(state["refs"]):
            index.update()  # the cache may have been cleared before a resume
            excerpts = index.get(state["refs"])
    sources = [Source(path=e.path, place=place(e.place, state["language"]), text=e.text) for e in excerpts]
    return [excerpt.ref for excerpt in excerpts], sources


def _better(written: Draft, best: Draft | None) -> Draft | None:
    """A model's draft that failed the check still beats a quotation if what it does cite bears it out."""
    if written["problems"] and (written["doubts"] or not written["citations"]):
        return best
    if best and best["written_by"] == "model" and len(best["problems"]) < len(written["problems"]):
        return best
    return written
