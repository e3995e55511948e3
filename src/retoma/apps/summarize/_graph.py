"""The graph: find the files, summarise each in a task of its own, check that none changed, and report."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from retoma import END, START, Command, Send, StateGraph
from retoma.apps._documents import Unreadable, find_files, read_document, stamp
from retoma.apps.summarize import _report
from retoma.apps.summarize._extractive import Extractive
from retoma.apps.summarize._generative import Generative
from retoma.apps.summarize._report import Skipped, Summarised
from retoma.apps.summarize._summary import Summariser
from retoma.graph.state import CompiledStateGraph
from retoma.types import Checkpointer, Overwrite

# More at once would only all finish later: they would wait for the processor, or for a local model.
_FILES_AT_ONCE = 4


class Job(TypedDict):
    """One file as it was when found. Its outcome stands for as long as all of this does."""

    path: str
    name: str
    stamp: str
    method: str


class _Task(TypedDict):
    job: Job
    model: str | None
    base_url: str | None


class Outcome(TypedDict):
    job: Job
    document: NotRequired[Summarised]
    reason: NotRequired[str]


def _merge(old: dict[str, Outcome], new: dict[str, Outcome]) -> dict[str, Outcome]:
    return old | new


class Request(TypedDict):
    paths: list[str]
    base: NotRequired[str]
    """Where relative paths start, so that the thread can be resumed from any other folder."""
    output: NotRequired[str | None]
    model: NotRequired[str | None]
    """Such as "openai:NAME". It is state, so that a resume needs no options. A key never is."""
    base_url: NotRequired[str | None]


class Result(TypedDict):
    method: str
    documents: list[Summarised]
    skipped: list[Skipped]
    report: str
    output: str | None


class State(TypedDict, total=False):
    paths: list[str]
    base: str
    output: str | None
    model: str | None
    base_url: str | None
    files: list[str]
    outcomes: Annotated[dict[str, Outcome], _merge]
    rechecked: bool


def build_graph(*, checkpointer: Checkpointer = None) -> CompiledStateGraph:
    """The graph. Its input is `{"paths": [...]}`, and perhaps `"output"`, `"model"` and `"base_url"`."""
    builder: StateGraph[State] = StateGraph(State, input_schema=Request, output_schema=Result)
    builder.add_node("find", _find, destinations=("summarize", "report"))
    builder.add_node("summarize", _summarize)
    builder.add_node("recheck", _recheck, destinations=("summarize", "report"))
    builder.add_node("report", _write_report)
    builder.add_edge(START, "find").add_edge("summarize", "recheck").add_edge("report", END)
    return builder.compile(checkpointer=checkpointer).with_config(max_concurrency=_FILES_AT_ONCE)


_Next = Command[Literal["summarize", "report"]]


def _summariser(asked: State | _Task) -> Summariser:
    return Generative(model, asked.get("base_url")) if (model := asked.get("model")) else Extractive()


def _find(state: State) -> _Next:
    """On a thread that has run before, keep its summaries, but give its skipped files another try."""
    if isinstance(state.get("paths"), str) or not state.get("paths"):
        raise ValueError('summarize needs a list of files or folders, such as {"paths": ["docs"]}.')
    base = state.get("base") or str(Path.cwd())
    jobs = _jobs({**state, "base": base})
    known = {path: outcome for path, outcome in state.get("outcomes", {}).items() if "document" in outcome}
    no_result = dict.fromkeys(("documents", "skipped", "report"))
    return _dispatch(state, jobs, known, {"base": base, "rechecked": False, **no_result})


def _summarize(task: _Task) -> dict[str, Any]:
    job, summariser = task["job"], _summariser(task)
    try:
        document = read_document(Path(job["path"]), job["name"])
        summary = summariser.summarise(document)
    except Unreadable as reason:
        return {"outcomes": {job["path"]: Outcome(job=job, reason=str(reason))}}
    summarised: Summarised = {
        "path": job["name"],
        "title": document.title,
        "words": sum(len(passage.text.split()) for passage in document.passages),
        "unread_pages": list(document.unread_pages),
        **summary,
    }
    return {"outcomes": {job["path"]: Outcome(job=job, document=summarised)}}


def _recheck(state: State) -> _Next:
    """Days may lie between a kill and its resume. Look only once, or a growing file would never let go."""
    if state["rechecked"]:
        return Command(goto="report")
    return _dispatch(state, _jobs(state), state["outcomes"], {"rechecked": True})


def _write_report(state: State) -> Result:
    summariser = _summariser(state)
    outcomes = [state["outcomes"][path] for path in state["files"]]
    documents = [outcome["document"] for outcome in outcomes if "document" in outcome]
    skipped = [Skipped(path=o["job"]["name"], reason=o["reason"]) for o in outcomes if "reason" in o]
    report = _report.render(documents, skipped, summariser.notice)
    output = state.get("output") if documents else None
    if output:
        _report.save(report, Path(state["base"], output))
    return Result(
        method=summariser.method, documents=documents, skipped=skipped, report=report, output=output
    )


def _jobs(state: State) -> list[Job]:
    base, output, method = Path(state["base"]), state.get("output"), _summariser(state).method
    own_report = os.path.realpath(base / output) if output else None
    return [
        Job(path=path, name=name, stamp=stamp(Path(path)), method=method)
        for path, name in find_files(state["paths"], base)
        if path != own_report
    ]


def _dispatch(state: State, jobs: list[Job], known: dict[str, Outcome], update: dict[str, Any]) -> _Next:
    kept = {job["path"]: old for job in jobs if (old := known.get(job["path"])) and old["job"] == job}
    task = partial(_Task, model=state.get("model"), base_url=state.get("base_url"))
    tasks = [Send("summarize", task(job=job)) for job in jobs if job["path"] not in kept]
    update = {**update, "files": [job["path"] for job in jobs], "outcomes": Overwrite(kept)}
    return Command(update=update, goto=tasks or "report")
