"""The evaluation as a graph: take the next cases, try each in a task of its own, and at the end report."""

from __future__ import annotations

import operator
import os
import sys
from collections.abc import Callable
from functools import cache, partial
from typing import Annotated, Any, Literal, TypedDict

from retoma import _loading
from retoma._common.current import current
from retoma._engine.task import task_of
from retoma.budget import record_usage
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.constants import END, START
from retoma.diagnostics._evaluation.cases import Case
from retoma.diagnostics._evaluation.figures import Row, figures
from retoma.diagnostics._evaluation.scoring import score_answer, score_sources
from retoma.diagnostics._evaluation.trial import Trial, run_trial
from retoma.effects import effect
from retoma.graph._compiled import CompiledGraph
from retoma.graph.state import CompiledStateGraph, StateGraph
from retoma.types import Command, Send

MAX_JOBS = 32
_Load = Callable[[str], CompiledGraph]


class Settings(TypedDict):
    targets: dict[str, str]
    """By side: "target", and perhaps "against"."""
    input: dict[str, Any]
    """Merged into every case, whose own keys win."""
    context: dict[str, Any] | None
    language: str
    seed: int
    jobs: int


class State(TypedDict, total=False):
    settings: Settings
    cases: list[Case]
    prefix: str
    """Of the ids of the cases' threads."""
    rows: Annotated[list[Row], operator.add]
    tidied: int
    report: dict[str, Any]


class _Job(TypedDict):
    settings: Settings
    case: Case
    number: int
    side: str
    thread: str


def build_graph(load: _Load | None = None) -> CompiledStateGraph:
    """Its input is `settings` and `cases`, on a new thread. It needs a checkpointer."""
    load = load or cache(_loading.load)
    builder: StateGraph[State] = StateGraph(State)
    builder.add_node("next", partial(_next, load), destinations=("case", "report"))
    builder.add_node("case", partial(_case, load))
    builder.add_node("report", _report)
    builder.add_edge(START, "next").add_edge("case", "next").add_edge("report", END)
    return builder.compile().with_config(recursion_limit=sys.maxsize, max_concurrency=MAX_JOBS)


def _saver() -> BaseCheckpointSaver:
    saver: BaseCheckpointSaver = task_of(current("An evaluation")).graph.request.checkpointer
    return saver


def _next(load: _Load, state: State) -> Command[Literal["case", "report"]]:
    settings, rows = state["settings"], state["rows"]
    for row in rows[state.get("tidied", 0) :]:
        if row["status"] == "done":  # its row is in the journal by now; the others stay, to be looked at
            _saver().delete_thread(row["thread"])
    for target in settings["targets"].values():
        load(target)  # here, since tasks that import one file at once would trip over each other
    prefix = state.get("prefix") or f"eval-{os.urandom(4).hex()}"
    total = len(state["cases"]) * len(settings["targets"])
    turns = range(len(rows), min(len(rows) + settings["jobs"], total))
    tasks = [Send("case", _job(state, prefix, turn)) for turn in turns]
    return Command(update={"prefix": prefix, "tidied": len(rows)}, goto=tasks or "report")


def _job(state: State, prefix: str, turn: int) -> _Job:
    """The sides take turns at going first, so that neither is the one that warms the caches."""
    settings = state["settings"]
    sides = list(settings["targets"])
    index, place = divmod(turn, len(sides))
    side = sides[(index + place) % len(sides)]
    thread = f"{prefix}-{index + 1}-{side}"
    return _Job(settings=settings, case=state["cases"][index], number=index + 1, side=side, thread=thread)


def _case(load: _Load, job: _Job) -> State:
    settings, case = job["settings"], job["case"]
    target, input = settings["targets"][job["side"]], settings["input"] | case["input"]
    trial = run_trial(
        load(target), input, _saver(), job["thread"], target=target, context=settings["context"]
    )
    _charge(trial)
    return {"rows": [_row(job, trial)]}


def _charge(trial: Trial) -> None:
    """Bring what a case's thread spent into the evaluation's, and so under its budget."""
    tokens, budget = trial["input_tokens"] + trial["output_tokens"], current("An evaluation").task.run.budget
    if budget and budget.usd is not None and tokens and not trial["usd"]:
        raise ValueError(
            "The model has no known price, so a budget in dollars cannot hold. "
            "Start again with --max-tokens or --max-model-calls."
        )
    if tokens or trial["usd"]:
        _count_usage(
            input_tokens=trial["input_tokens"], output_tokens=trial["output_tokens"], usd=trial["usd"]
        )
    for _ in range(trial["charged"]):
        _count_call()


_count_usage = effect(record_usage, name="count usage")
_count_call = effect(lambda: None, name="count model call", model_call=True)


def _row(job: _Job, trial: Trial) -> Row:
    case, language = job["case"], job["settings"]["language"]
    scores = score_answer(trial["answer"], case["answers"], language)
    scores |= score_sources(trial["sources"] or (), case, language)
    return Row(
        case=job["number"],
        name=case["name"],
        side=job["side"],
        thread=job["thread"],
        status=trial["status"],
        error=trial["error"],
        answer=trial["answer"],
        sources=None if trial["sources"] is None else [source.path[:500] for source in trial["sources"][:5]],
        measures={
            **(scores if trial["status"] == "done" else dict.fromkeys(scores, 0.0)),
            "cycled": float(trial["cycled"]),
            "model_calls": trial["model_calls"],
            "tokens": trial["input_tokens"] + trial["output_tokens"],
            "usd": trial["usd"],
            "seconds": trial["seconds"],
        },
    )


def _report(state: State) -> State:
    settings = state["settings"]
    has_model = settings["context"] is not None
    return {"report": figures(state["rows"], settings["targets"], settings["seed"], has_model=has_model)}
