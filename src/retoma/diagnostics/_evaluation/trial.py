"""One graph on one case, in a thread of its own, and what its output and its journal then say.

As a subgraph, its pause would hold up the whole evaluation.
"""

from __future__ import annotations

import contextvars
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, TypedDict

from retoma._common.clock import skipping_here
from retoma._journal.codec import to_plain
from retoma._threads.report import Report
from retoma.checkpoint._inside import backend_of
from retoma.checkpoint.base import BaseCheckpointSaver
from retoma.diagnostics._evaluation.scoring import Source
from retoma.diagnostics._skipping import can_time_out, skip_to_deadline
from retoma.errors import StorageError, ThreadBusyError
from retoma.graph import _targets
from retoma.graph._compiled import CompiledGraph
from retoma.graph._inside import found_at, plan_of
from retoma.retry._describe import describe


class Trial(TypedDict):
    status: str
    """done, failed or paused."""
    error: str | None
    answer: str | None
    sources: list[Source] | None
    """None if the output has no such field."""
    cycled: bool
    model_calls: int
    """As the output says, or else as `charged`."""
    charged: int
    input_tokens: int
    output_tokens: int
    usd: float
    seconds: float


def accepts(graph: CompiledGraph, key: str) -> bool:
    plan = plan_of(graph)
    return plan.root is not None or key in _input_names(graph) or (key == "question" and _chats(graph))


def _chats(graph: CompiledGraph) -> bool:
    names = _input_names(graph)
    return "messages" in names and "question" not in names


def _input_names(graph: CompiledGraph) -> set[str | int]:
    """The keys of its input, and their aliases."""
    plan = plan_of(graph)
    return {*plan.input_keys, *(path[0] for name in plan.input_keys for path in plan.aliases.get(name, ()))}


def run_trial(
    graph: CompiledGraph,
    input: Mapping[str, Any],
    saver: BaseCheckpointSaver,
    thread: str,
    *,
    target: str,
    context: Any,
) -> Trial:
    """Start the thread, or go on with it. One that has already ended is only read."""
    graph = found_at(graph.copy({"checkpointer": saver}), target)
    report, output, error = Report.open(backend_of(saver), thread), None, None
    has_ended = (
        report and report.status in ("failed", "paused") and not can_time_out(backend_of(saver), thread)
    )
    if not has_ended:
        fresh = None if report and report.fold.root.checkpoint else _fitted(graph, input)
        config = {"thread_id": thread}
        try:
            # In an empty context, it is no part of the run that is calling it.
            output = contextvars.Context().run(_invoke_skipping_time, graph, fresh, config, context)
        except (StorageError, ThreadBusyError):
            raise
        except (Exception, SystemExit) as raised:
            error = describe(raised)
        report = Report.open(backend_of(saver), thread)
    if report and report.fold.end:
        error = error or report.fold.end.error
    status = "failed" if error or not report else report.status
    return _read(to_plain(output) if status == "done" else {}, report, status, error, _rejoined(graph))


def _fitted(graph: CompiledGraph, input: Mapping[str, Any]) -> dict[str, Any]:
    fitted = {key: value for key, value in input.items() if accepts(graph, key)}
    if "question" in fitted and _chats(graph):
        asked = {"role": "user", "content": fitted.pop("question")}
        fitted["messages"] = [*fitted.get("messages", ()), asked]
    return fitted


def _invoke_skipping_time(graph: CompiledGraph, input: Any, config: dict[str, Any], context: Any) -> Any:
    with skipping_here() as clock:
        output = _invoke(graph, input, config, context)
        while skip_to_deadline(clock, backend_of(graph.checkpointer), config["thread_id"]):
            output = _invoke(graph, None, config, context)
    return output


def _invoke(graph: CompiledGraph, input: Any, config: dict[str, Any], context: Any) -> Any:
    if not _targets.needs_asyncio(graph):
        return _with_answer(graph.invoke(input, config, context=context))
    import asyncio

    return _with_answer(asyncio.run(graph.ainvoke(input, config, context=context)))


def _with_answer(output: Any) -> Any:
    """A chat's answer is its last message."""
    if not isinstance(output, dict) or "answer" in output or not output.get("messages"):
        return output
    last = output["messages"][-1]
    text = last.get("content") if isinstance(last, dict) else getattr(last, "text", last)
    return {**output, "messages": None, "answer": text and str(text)}


def _read(
    output: Any, report: Report | None, status: str, error: dict[str, Any] | None, rejoined: set[str]
) -> Trial:
    fields = output if isinstance(output, dict) else {"answer": output}
    usage = list(report.timeline.usage.values()) if report else []
    charged, said = sum(node["model_calls"] for node in usage), fields.get("model_calls")
    return Trial(
        status=status,
        error=f"{error['class']}: {error['message']}" if error else None,
        answer=None if fields.get("answer") is None else str(fields["answer"]),
        sources=[*map(_source, found)] if isinstance(found := fields.get("sources"), list) else None,
        cycled=bool(report and _repeated(report) - rejoined),
        model_calls=said if type(said) is int else charged,
        charged=charged,
        input_tokens=sum(node["input_tokens"] for node in usage),
        output_tokens=sum(node["output_tokens"] for node in usage),
        usd=sum(node["usd"] for node in usage),
        seconds=report.fold.seconds if report else 0.0,
    )


def _source(found: Any) -> Source:
    if isinstance(found, dict):
        return Source(str(found.get("path") or ""), str(found.get("text") or ""))
    return Source(str(found), str(found))


def _repeated(report: Report) -> set[str]:
    """The nodes that ran in more than one step. A retry and a fan-out stay within one."""
    steps = defaultdict[str, set[int]](set)
    for event in report.timeline.events:
        if event["type"] == "attempt":
            steps[event["node"]].add(event["step"])
    return {node for node, found in steps.items() if len(found) > 1}


def _rejoined(graph: CompiledGraph) -> set[str]:
    """The nodes that run twice with no cycle, because branches of unequal length meet before them."""
    edges, into = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for edge in graph.get_graph().edges:
        edges[edge.source].add(edge.target)
        into[edge.target].add(edge.source)
    forks = any(len(node.edges) > 1 for node in (plan_of(graph).entry, *plan_of(graph).nodes.values()))
    meetings = {node for node, sources in into.items() if forks and len(sources) > 1}
    after = meetings.union(*(_reachable(edges, node) for node in meetings))
    return {node for node in after if node not in _reachable(edges, node)}


def _reachable(edges: defaultdict[str, set[str]], start: str) -> set[str]:
    seen, frontier = set[str](), edges[start]
    while frontier := frontier - seen:
        seen |= frontier
        frontier = {target for node in frontier for target in edges[node]}
    return seen
