"""LangChain's callbacks around graphs, nodes and routers, and the streams that ride on them."""

from __future__ import annotations

import dataclasses
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, TypeVar
from uuid import UUID

from langchain_core.callbacks import AsyncCallbackManagerForLLMRun, BaseCallbackHandler
from langchain_core.messages import BaseMessage
from langchain_core.runnables.config import (
    get_async_callback_manager_for_config,
    get_callback_manager_for_config,
)

from retoma._common.current import CURRENT
from retoma._common.reporting import issue_warning
from retoma._engine.request import RunRequest
from retoma._engine.streams import Outlet
from retoma._engine.task import ROUTING, RUNNING, Task, task_of
from retoma._io.drivers import Program
from retoma._io.requests import Either
from retoma._running.hooks import Hook
from retoma._running.scope import Scope
from retoma.constants import TAG_NOSTREAM
from retoma.errors import GraphBubbleUp
from retoma.types import Overwrite, TracePolicy

T = TypeVar("T")

_TELL_ALL = TracePolicy()


class Tracer(Hook):
    """One graph's callback run, and those of its tasks beneath it."""

    _run: Any = None

    def graph(self, request: RunRequest, work: Program[T]) -> Program[T]:
        def bind(run: Any) -> None:
            self._run = run

        config = request.config
        name = config.get("run_name") or request.plan.name
        return _span(config, name, request.input, work, bind, run_id=config.get("run_id"))

    def attempt(self, scope: Scope, name: str, input: Any, work: Program[T]) -> Program[T]:
        task = task_of(scope)
        outlet = task.graph.outlet
        token_outlet = outlet if outlet and "messages" in outlet.modes else None
        # A router, and whatever it calls, reads messages that its node has written and not yet streamed.
        if token_outlet and not any(task_of(outer).writes for outer in scope.outwards()):
            token_outlet.have_seen(_messages_in(input))

        def bind(run: Any) -> None:
            manager = scope.callbacks = run.get_child()
            for handler in [h for h in manager.handlers if isinstance(h, _Activity)]:  # an outer task's
                manager.remove_handler(handler)
            manager.add_handler(_Tokens(scope, token_outlet) if token_outlet else _Activity(scope))
            if outlet and "tools" in outlet.modes:
                manager.add_handler(_Tools(scope, outlet))

        if not scope.parent and _is_untraced_router(task, name):
            bind(self._run)
            return work
        config = (
            scope.parent.config() if scope.parent else task.config() | {"callbacks": self._run.get_child()}
        )
        is_node = task.phase is RUNNING and not scope.parent  # and not its router, or an `@task` in it
        policy = (task.node.trace if is_node else None) or _TELL_ALL
        return _span(config, name, input, work, bind, tag=f"graph:step:{task.graph.step + 1}", policy=policy)

    def task_call(self, scope: Scope, name: str, input: Any, work: Program[T]) -> Program[T]:
        scope.metadata = {"langgraph_node": name}
        return self.attempt(scope, name, input, work)

    def streaming(self, task: Task, step: int) -> None:
        """Stream the messages that a finished task wrote, unless they have been streamed or read before."""
        outlet = task.graph.outlet
        if outlet is None or "messages" not in outlet.modes:
            return
        messages = list(_messages_in([value for _, value in task.writes or ()]))
        if task.handed_off:  # they are a subgraph's, which has had its own chance to stream them
            outlet.have_seen(messages)
        elif messages:
            metadata = {**task.metadata(), "langgraph_step": step}
            for message in messages:
                outlet.send_message(message, metadata)


def _is_untraced_router(task: Task, name: str) -> bool:
    """A library hides its routers, whose spans would show the state that a `TracePolicy` leaves out."""
    routers = task.node.routers if task.phase is ROUTING else ()
    return any(router.action.name == name and not router.action.is_traced for router in routers)


def _span(
    config: Any,
    name: str,
    input: Any,
    work: Program[T],
    bind: Callable[[Any], None],
    *,
    tag: str | None = None,
    run_id: UUID | None = None,
    policy: TracePolicy = _TELL_ALL,
) -> Program[T]:
    input = _traced(policy.process_inputs, input, name)

    def starter(make_manager: Callable[[Any], Any]) -> Callable[[], Any]:
        def start() -> Any:
            manager = make_manager(config)
            if tag:
                manager.add_tags([tag], inherit=False)
            return manager.on_chain_start(None, input, run_id=run_id, name=name)

        return start

    run = yield Either(
        starter(get_callback_manager_for_config), starter(get_async_callback_manager_for_config)
    )
    bind(run)
    try:
        result = yield from work
    except BaseException as error:
        yield Either(run.on_chain_error, run.on_chain_error, error)
        raise
    output = _traced(policy.process_outputs, getattr(result, "traced_output", result), name)
    if tag:
        yield Either(lambda *_: None, _announce, run, output)
    yield Either(run.on_chain_end, run.on_chain_end, output)
    return result


def _traced(process: Callable[[Any], Any] | None, value: Any, name: str) -> Any:
    """A policy that fails must neither fail the node nor let through what it was to hide."""
    try:
        return process(value) if process else value
    except Exception as error:
        issue_warning(f"The trace_policy of node {name!r} raised {error!r}, so the payload was left out.")
        return {}


async def _announce(run: Any, output: Any) -> None:
    """Give `astream_events` a node's result as its one chunk."""

    async def chunks() -> AsyncIterator[Any]:
        yield output

    for handler in run.handlers:
        if hasattr(handler, "tap_output_aiter"):
            async for _ in handler.tap_output_aiter(run.run_id, chunks()):
                pass


def _messages_in(value: Any, depth: int = 3) -> Iterator[BaseMessage]:
    if isinstance(value, BaseMessage):
        yield value
    elif depth and type(value) is list and _are_all_messages(value):
        yield from value
    elif depth:
        if isinstance(value, Overwrite):
            parts: Any = [value.value]
        elif isinstance(value, dict):
            parts = value.values()
        elif dataclasses.is_dataclass(value) or hasattr(type(value), "model_fields"):
            parts = getattr(value, "__dict__", {}).values()
        else:
            parts = value if isinstance(value, list | tuple) else ()
        for part in parts:
            yield from _messages_in(part, depth - 1)


def _are_all_messages(items: list[Any]) -> bool:
    """Each task is given the whole history, and `isinstance` is slow for pydantic's classes."""
    return all(issubclass(kind, BaseMessage) for kind in set(map(type, items)))


class _Activity(BaseCallbackHandler):
    """Counts whatever a model or a tool reports as progress, for idle timeouts."""

    run_inline = True
    ignore_llm = False  # as in the base class, where it is a property that each token would call

    def __init__(self, scope: Scope) -> None:
        self._scope = scope

    def _touch(self, *args: Any, **keywords: Any) -> None:
        self._scope.touch()

    on_llm_new_token = on_llm_end = on_chat_model_start = on_tool_start = on_tool_end = _touch


class _Tokens(_Activity):
    """Sends chat models' tokens to the `messages` stream."""

    def __init__(self, scope: Scope, outlet: Outlet) -> None:
        super().__init__(scope)
        self._outlet = outlet
        self._calls: dict[UUID, dict[str, Any]] = {}

    def on_chat_model_start(self, *args: Any, **call: Any) -> None:
        self._touch()
        tags = [tag for tag in call.get("tags") or () if not tag.startswith("seq:step:")]
        if TAG_NOSTREAM not in tags:
            attempts = _attempts(CURRENT.get() or self._scope)
            self._calls[call["run_id"]] = {
                **(call.get("metadata") or {}),
                **({"tags": tags} if tags else {}),
                **attempts,
            }

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **call: Any) -> None:
        self._scope.touch()
        message = getattr(chunk, "message", None)
        if message is not None and (metadata := self._calls.get(run_id)):
            self._outlet.send_token(message, metadata)

    def on_llm_end(self, *args: Any, **call: Any) -> None:
        self._touch()
        if metadata := self._calls.pop(call["run_id"], None):
            for generation in args[0].generations[0][:1] if args[0].generations else ():
                self._outlet.send_message(generation.message, metadata)

    def on_llm_error(self, *args: Any, **call: Any) -> None:
        self._calls.pop(call["run_id"], None)

    # Having these two is what makes a chat model stream even when it is called with `invoke`.

    def tap_output_aiter(self, run_id: UUID, output: AsyncIterator[T]) -> AsyncIterator[T]:
        return output

    def tap_output_iter(self, run_id: UUID, output: Iterator[T]) -> Iterator[T]:
        return output


class _Tools(_Activity):
    """Sends the start and the end of each tool call to the `tools` stream."""

    def __init__(self, scope: Scope, outlet: Outlet) -> None:
        super().__init__(scope)
        self._outlet = outlet
        self._calls: dict[UUID, str] = {}

    def on_tool_start(self, *args: Any, **call: Any) -> None:
        if TAG_NOSTREAM not in (call.get("tags") or ()):
            self._calls[call["run_id"]] = call_id = call.get("tool_call_id") or str(call["run_id"])
            name, input = call.get("name") or (args[0] or {}).get("name"), call.get("inputs")
            self._outlet.send(
                "tools", {"event": "tool-started", "tool_call_id": call_id, "tool_name": name, "input": input}
            )

    def on_tool_end(self, *args: Any, **call: Any) -> None:
        self._end(call["run_id"], "tool-finished", output=args[0])

    def on_tool_error(self, *args: Any, **call: Any) -> None:
        if not isinstance(args[0], GraphBubbleUp):
            self._end(call["run_id"], "tool-error", message=str(args[0]))

    def _end(self, run_id: UUID, event: str, **details: Any) -> None:
        if call_id := self._calls.pop(run_id, None):
            self._outlet.send("tools", {"event": event, "tool_call_id": call_id, **details})


def pass_tokens_inline(call: AsyncCallbackManagerForLLMRun) -> None:
    """Have an async model call report its tokens as a sync one would, if nobody else is listening.

    For each token, LangChain's async dispatch looks for handlers to await or to give to a thread, which costs
    a fifth of a stream's time. Ours are neither, so its sync dispatch does the same for them.
    """
    if not (call.handlers and all(isinstance(handler, _Activity) for handler in call.handlers)):
        return
    report = call.get_sync().on_llm_new_token

    async def on_llm_new_token(token: Any, *, chunk: Any = None, **keywords: Any) -> None:
        report(token, chunk=chunk, **keywords)

    call.on_llm_new_token = on_llm_new_token  # type: ignore[method-assign]


def _attempts(innermost: Scope) -> dict[str, int]:
    """Which try this is, so that a consumer can tell tokens that a retry repeats."""
    attempts = {"node_attempt": 1}
    for scope in innermost.outwards():
        kind = "effect_attempt" if scope.parent else "node_attempt"
        attempts[kind] = max(attempts.get(kind, 1), scope.attempt)
    return attempts
