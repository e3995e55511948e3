"""From the body of a route to the request that `_runs` takes."""

from __future__ import annotations

from uuid import uuid4

from retoma._runs.assistants import Assistant
from retoma._runs.graphs import Served
from retoma._runs.queued_run import as_input
from retoma._runs.request import Secrets, Ttl, WorkRequest
from retoma._threads.views import ThreadView
from retoma.graph._factories import is_made_per_run
from retoma.graph._inside import check_breakpoints
from retoma.server import _settings
from retoma.server._bodies import Command, RunBody
from retoma.server._errors import Refusal, not_supported


def as_request(thread_id: str | None, served: Served, assistant: Assistant, body: RunBody) -> WorkRequest:
    """With no thread, it is for a new one."""
    command = body.command.model_dump(exclude_unset=True) if body.command else None
    _check(served, body, command)
    config = body.config.model_dump(exclude_defaults=True) if "config" in body.model_fields_set else None
    withheld: list[str] = []
    stored_config = _settings.without_secrets(config, "config", withheld)
    stored_context = _settings.without_secrets(body.context, "context", withheld)
    return WorkRequest(
        thread_id or str(uuid4()),
        as_input(body.input, command),
        graph=served.name,
        config=stored_config,
        context=stored_context,
        checkpoint_id=body.place().get("checkpoint_id"),
        limits=body.budget.model_dump(exclude_none=True),
        if_revision=body.if_revision,
        interrupt_before=body.interrupt_before,
        interrupt_after=body.interrupt_after,
        when_busy=body.multitask_strategy or ("enqueue" if served.langgraph_defaults else "reject"),
        assistant=assistant.for_a_run,
        webhook=body.webhook,
        ttl=Ttl(Ttl.TEMPORARY) if _is_temporary(thread_id, served, body) else served.ttl,
        after_seconds=body.after_seconds,
        create_thread=thread_id is None or body.if_not_exists == "create",
        metadata=_settings.masked(body.metadata),
        stream_modes=body.stream_mode,
        stream_subgraphs=body.stream_subgraphs,
        withheld=withheld,
        secrets=Secrets(config, body.context) if withheld else None,
    )


def as_resume(body: RunBody, thread: ThreadView | None) -> RunBody:
    """A graph that is resumed sends its input again. On an unfinished thread, that must not start afresh."""
    if thread is None or not thread.next() or body.command:
        return body
    given = body.caller_answers or {}
    answers = {asked.id: given[asked.id] for asked in thread.interrupts() if asked.id in given}
    return body.model_copy(update={"input": None, "command": Command(resume=answers) if answers else None})


def _is_temporary(thread_id: str | None, served: Served, body: RunBody) -> bool:
    if thread_id is None:
        return body.on_completion == "delete" if body.on_completion else served.langgraph_defaults
    if body.on_completion == "delete":
        raise not_supported("on_completion='delete' on a thread that you name", "Delete it afterwards.")
    return False


def _check(served: Served, body: RunBody, command: object) -> None:
    _settings.check(body.config.configurable, "config.configurable")
    _settings.check(body.context, "context")
    _settings.check_state(served, [body.input, command])
    if body.checkpoint.checkpoint_ns and "checkpoint_id" not in body.place():
        raise Refusal("invalid", "A run from a subgraph's checkpoint needs its `checkpoint_id`.")
    if is_made_per_run(served.graph):  # only the run will know its nodes
        return
    try:
        check_breakpoints(served.graph, body.interrupt_before, body.interrupt_after)
    except ValueError as error:
        raise Refusal("invalid", str(error)) from None
