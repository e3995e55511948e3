"""The commands that clients of a thread's event stream send, each as what the other routes do already."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

from pydantic import AliasChoices, Field, model_validator

from retoma._runs.admission import NoSuchThread
from retoma._runs.live import off_loop
from retoma._runs.streaming.message_blocks import MESSAGE_BLOCKS
from retoma._threads.status import Status
from retoma.constants import START
from retoma.graph._compiled import CompiledGraph
from retoma.graph._inside import input_by_name, plan_of
from retoma.graph._reading import schema_of
from retoma.server import _shapes as shapes
from retoma.server._agent_tree import tree_of
from retoma.server._bodies import Body, Count, Id, Json, Limit, RunBody
from retoma.server._errors import Refusal, not_supported
from retoma.server._service import Service

# Any channel may be asked for later, by anyone, so a run records what they all need.
_MODES = ["values", "updates", "custom", "tools", "tasks", "lifecycle", MESSAGE_BLOCKS]


class ThreadCommand(Body):
    id: Count
    method: str = Field(description="Such as run.start, input.respond or state.get")
    params: Json = Field(default={})


class _Settings(Body):
    config: Json | None = None
    context: Json | None = None
    metadata: Json | None = None


class _Start(_Settings):
    assistant_id: Id
    input: Any = None
    # A client sends its next message as soon as it has cancelled a run, which may not have stopped yet.
    multitask_strategy: str = Field(
        default="enqueue", validation_alias=AliasChoices("multitask_strategy", "multitaskStrategy")
    )

    @model_validator(mode="before")
    @classmethod
    def _with_one_spelling(cls, data: Json) -> Json:
        """The JavaScript client sends both."""
        repeated = "multitaskStrategy" if data.get("multitask_strategy") else None
        return {name: value for name, value in data.items() if name != repeated}


class _Answer(Body):
    interrupt_id: Id
    response: Any = None
    namespace: list[str] = Field(default=[])  # a question's id is enough to find it


class _Respond(_Settings):
    responses: list[_Answer] = Field(min_length=1)
    update: Any = None
    goto: Any = None
    strict_resume: bool = True

    @model_validator(mode="before")
    @classmethod
    def _with_a_list(cls, data: Json) -> Json:
        """One answer comes without one."""
        if "responses" in data:
            return data
        answer = {name: value for name, value in data.items() if name in _Answer.model_fields}
        return {**{name: data[name] for name in data.keys() - answer.keys()}, "responses": [answer]}


class _Get(Body):
    namespace: list[str] = Field(default=[])
    keys: list[str] | None = None


class _List(Body):
    namespace: list[str] = Field(default=[])
    limit: Limit = 10
    before: Id | None = None


class _Fork(_Settings):
    checkpoint_id: Id
    input: Any = None


class _Tree(Body):
    run_id: Id | None = None


async def _start(service: Service, thread_id: str, params: Json) -> Json:
    asked = _Start.model_validate(params)
    body = {**dict(asked), "if_not_exists": "create"}
    if asked.input is not None and await off_loop(_is_an_answer, service, thread_id, asked.input):
        body["command"] = {"resume": body.pop("input")}
    return await _accept(service, thread_id, body)


def _is_an_answer(service: Service, thread_id: str, input: Any) -> bool:
    """`RemoteGraph` answers with `run.start`. What the graph could take as input is no answer."""
    try:
        head = service.thread(thread_id)
    except NoSuchThread:
        return False
    if not (head.journal and head.journal.status == Status.PAUSED):
        return False
    thread = service.context.threads.read(head.journal)
    served = service.context.graph_of(thread_id, thread.target)
    return served is not None and bool(thread.interrupts()) and not _could_take(served.graph, input)


def _could_take(graph: CompiledGraph, input: Any) -> bool:
    """The input of a state with keys is a dict with one of them. Any other graph may take anything."""
    plan = plan_of(graph)
    if plan.root or plan.entry.name != START:
        return True
    return isinstance(input, dict) and (
        not input or not plan.input_keys.isdisjoint(input_by_name(graph, input))
    )


async def _respond(service: Service, thread_id: str, params: Json) -> Json:
    asked = _Respond.model_validate(params)
    answers = {answer.interrupt_id: answer.response for answer in asked.responses}
    body = {name: getattr(asked, name) for name in _Settings.model_fields}
    body["command"] = {"resume": answers, "update": asked.update, "goto": asked.goto}
    body["assistant_id"] = await off_loop(_assistant_of, service, thread_id)
    return await _accept(service, thread_id, body)


async def _fork(service: Service, thread_id: str, params: Json) -> Json:
    """A run from an earlier checkpoint, on a new branch of the same thread."""
    body = _Fork.model_validate(params).model_dump(exclude_unset=True)
    body["assistant_id"] = await off_loop(_assistant_of, service, thread_id)
    return {**await _accept(service, thread_id, body), "thread_id": thread_id}


async def _inject(service: Service, thread_id: str, params: Json) -> Json:
    advice = "A graph that is running takes no input. Use run.start, which waits its turn, or send an event."
    raise not_supported("The command 'input.inject'", advice)


async def _accept(service: Service, thread_id: str, fields: Json) -> Json:
    service.check_writable()
    body = RunBody.model_validate(fields).model_copy(update={"stream_mode": _MODES, "stream_subgraphs": True})
    return {"run_id": (await service.accept(thread_id, body)).id}


def _assistant_of(service: Service, thread_id: str) -> str:
    """The one that ran last. Neither an answer nor a fork names it."""
    head = service.thread(thread_id)
    if last := service.runs.last_begun(thread_id):
        return last.request.labels["assistant_id"]
    target = service.context.threads.read(head.journal).target if head.journal else None
    if served := service.context.graph_of(thread_id, target):
        return served.name
    raise Refusal("conflict", f"No served graph has run on thread {thread_id!r}.")


async def _get_state(service: Service, thread_id: str, params: Json) -> Json:
    asked = _Get.model_validate(params)
    namespace = "|".join(asked.namespace)

    def read() -> Json:
        service.thread(thread_id)
        made = service.context.threads.checkpoint(thread_id, checkpoint_ns=namespace)
        if made is None:
            return {"values": {}}
        served = service.context.graph_of(thread_id, made.thread.target)
        values = (
            made.values() if namespace else made.thread.values(schema_of(served.graph) if served else None)
        )
        if asked.keys is not None and isinstance(values, dict):
            values = {key: values[key] for key in asked.keys if key in values}
        return {"values": shapes.plain(values), "checkpoint": {"id": made.id, "ns": namespace}}

    return await off_loop(read)


async def _list_checkpoints(service: Service, thread_id: str, params: Json) -> Json:
    asked = _List.model_validate(params)

    def read() -> Json:
        service.thread(thread_id)
        history = service.context.threads.history(
            thread_id, checkpoint_ns="|".join(asked.namespace), before=asked.before, limit=asked.limit
        )
        found = [{"id": made.id, "timestamp": made.entry()["time"], "step": made.step} for made in history]
        return {"checkpoints": found}

    return await off_loop(read)


async def _get_tree(service: Service, thread_id: str, params: Json) -> Json:
    asked = _Tree.model_validate(params)

    def read() -> Json:
        service.thread(thread_id)
        runs = (
            [service.run(thread_id, asked.run_id)]
            if asked.run_id
            else service.runs.of_thread(thread_id, None, 1)
        )
        if not runs:
            raise Refusal("conflict", f"Thread {thread_id!r} has had no run.")
        return {"tree": tree_of(service, runs[0])}

    return await off_loop(read)


COMMANDS: dict[str, Callable[[Service, str, Json], Awaitable[Json]]] = {
    "run.start": _start,
    "input.respond": _respond,
    "input.inject": _inject,
    "agent.getTree": _get_tree,
    "state.fork": _fork,
    "state.get": _get_state,
    "state.listCheckpoints": _list_checkpoints,
}
