"""OpenTelemetry spans for runs, tasks, attempts and effects.

A span holds names, ids and counts. It never holds state, arguments, results or an error's message.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from retoma._engine.request import RunRequest
from retoma._engine.task import PAUSED, Task
from retoma._io.drivers import Emit, Program, Request
from retoma._journal import ids
from retoma._journal.records import End, Failed, Record, Usage
from retoma._running.effect import EffectCall, Rules
from retoma._running.hooks import EVERYWHERE, Hook
from retoma._running.scope import Scope
from retoma.constants import START
from retoma.errors import GraphBubbleUp, GraphInterrupt, ParentCommand
from retoma.integrations._extras import needs_extra

with needs_extra("otel"):
    from opentelemetry import context, trace

__all__ = ["instrument", "uninstrument"]

_T = TypeVar("_T")
_ACTIVE = context.create_key("retoma-span")
# From LangChain's name for a provider to that of the conventions, where they differ. The conventions name
# whoever serves the model, so Claude on Bedrock is Bedrock's.
_PROVIDER_NAMES = {
    "amazon_bedrock": "aws.bedrock",
    "anthropic-bedrock": "aws.bedrock",
    "anthropic-mantle": "aws.bedrock",
    "azure": "azure.ai.openai",
    "google_genai": "gcp.gemini",
    "google_vertexai": "gcp.vertex_ai",
    "ibm": "ibm.watsonx.ai",
    "mistral": "mistral_ai",
    "openai-codex": "openai",
    "openai-mantle": "aws.bedrock",
    "xai": "x_ai",
}


def instrument(tracer_provider: trace.TracerProvider | None = None) -> None:
    """Trace every run of this process, with the given provider or else the global one."""
    if not isinstance(tracer_provider, trace.TracerProvider | None):
        raise TypeError(f"instrument takes an OpenTelemetry TracerProvider, not {tracer_provider!r}.")
    uninstrument()
    EVERYWHERE.append(_Spans(trace.get_tracer("retoma", tracer_provider=tracer_provider)))


def uninstrument() -> None:
    """Start no more spans. Those that are open end as usual."""
    EVERYWHERE[:] = [hook for hook in EVERYWHERE if not isinstance(hook, _Spans)]


class _Spans(Hook):
    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    def graph(self, request: RunRequest, work: Program[_T]) -> Program[_T]:
        if request.caller:  # a subgraph is seen through its tasks
            return work
        name = request.plan.name
        attributes = {
            "gen_ai.operation.name": "invoke_workflow",
            "gen_ai.agent.name": name,
            "gen_ai.workflow.name": name,  # what version 1.41 of the conventions calls it
            **_conversation(request.config),
        }
        return self._spanned(f"invoke_workflow {name}", attributes, work)

    def task(self, task: Task, work: Program[_T]) -> Program[_T]:
        if task.name == START:
            return work

        def conclude(span: _Span) -> None:  # a task keeps its error, and does not raise it
            if task.error:
                span.stopped_by(task.error)
            elif task.phase is PAUSED:
                span.set_status("paused")
            elif task.reused:
                span.set_status("replayed")

        attributes = {"retoma.node": task.name, "retoma.task.id": task.id, "retoma.step": task.graph.step + 1}
        return self._spanned(f"task {task.name}", attributes, work, conclude=conclude)

    def attempt(self, scope: Scope, name: str, input: Any, work: Program[_T]) -> Program[_T]:
        if name == START:
            return work
        label = "attempt" if name == scope.task.name else "route"
        return self._spanned(f"{label} {name}", {"retoma.attempt": scope.attempt}, work)

    def effect(self, call: EffectCall, work: Program[_T]) -> Program[_T]:
        task, rules = call.scope.task, call.rules
        before = task.progress.effects.get(call.key)
        name, kind = f"effect {rules.name}", trace.SpanKind.INTERNAL
        attributes = {"retoma.effect": rules.name, "retoma.effect.id": ids.public_id(task.run.seed, call.key)}
        if before and before.status == "finished":  # no model or tool is called, so none must be counted
            return self._spanned(name, {**attributes, "retoma.status": "replayed"}, work)
        if operation := _operation(rules):
            name = f"{operation['gen_ai.operation.name']} {rules.name}"
            kind = trace.SpanKind.CLIENT if rules.model_call else kind
            attributes |= operation | _conversation(task.run.config)
        in_doubt = {"retoma.effect.in_doubt": True} if before and before.status == "started" else {}
        return self._spanned(name, {**attributes, **in_doubt}, work, kind=kind)

    def noted(self, record: Record) -> None:
        if isinstance(span := context.get_value(_ACTIVE), _Span):
            span.take(record)

    def _spanned(
        self,
        name: str,
        attributes: dict[str, Any],
        work: Program[_T],
        *,
        kind: trace.SpanKind = trace.SpanKind.INTERNAL,
        conclude: Callable[[_Span], None] | None = None,
    ) -> Program[_T]:
        if self not in EVERYWHERE:  # it was taken away while this run went on
            return (yield from work)
        span = _Span(
            self._tracer.start_span(name, kind=kind, attributes={"retoma.status": "done", **attributes})
        )
        try:
            result = yield from span.around(work)
            if conclude:
                conclude(span)
            return result
        except BaseException as error:
            span.stopped_by(error)
            raise
        finally:
            span.end()


def _conversation(config: dict[str, Any]) -> dict[str, str]:
    thread_id = config["configurable"].get("thread_id")
    return {} if thread_id is None else {"gen_ai.conversation.id": str(thread_id)}


def _operation(rules: Rules) -> dict[str, str]:
    """The attributes of the GenAI conventions, for an effect that is one of their operations."""
    if rules.tool_call:
        return {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": rules.name,
            "gen_ai.tool.call.id": rules.tool_call,
        }
    if rules.provider:
        return {
            "gen_ai.operation.name": "chat",
            "gen_ai.provider.name": _PROVIDER_NAMES.get(rules.provider, rules.provider),
            "gen_ai.request.model": rules.name,
        }
    return {}


class _Span:
    """A span that is current only while its program, or a request of that program, is running.

    A stream hands control to its reader between requests, and may go on in another thread. A span that
    stayed current meanwhile would adopt the reader's own spans.
    """

    def __init__(self, span: trace.Span) -> None:
        self._span, self.end = span, span.end
        self._context = context.set_value(_ACTIVE, self, trace.set_span_in_context(span))
        self._used: dict[str, float] = {}

    @contextmanager
    def current(self) -> Iterator[None]:
        token = context.attach(self._context)
        try:
            yield
        finally:
            context.detach(token)

    def around(self, program: Program[_T]) -> Program[_T]:
        advance: Any = program.send
        reply: Any = None
        while True:
            try:
                with self.current():
                    request = advance(reply)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            if not isinstance(request, Emit | _Within):
                request = _Within(self, request)
            try:
                advance, reply = program.send, (yield request)
            except BaseException as error:
                advance, reply = program.throw, error

    def take(self, record: Record) -> None:
        if isinstance(record, End):
            self.set_status(record.status)
        elif isinstance(record, Failed) and record.outcome == "retry":
            self._span.add_event("retry", {"retoma.attempt": record.attempt})
        elif isinstance(record, Usage):
            self._add("gen_ai.usage.input_tokens", record.input_tokens)
            self._add("gen_ai.usage.output_tokens", record.output_tokens)
            if record.usd is not None:
                self._add("retoma.usage.usd", record.usd)

    def _add(self, name: str, amount: float) -> None:
        self._used[name] = self._used.get(name, 0) + amount
        self._span.set_attribute(name, self._used[name])

    def set_status(self, status: str) -> None:
        self._span.set_attribute("retoma.status", status)

    def stopped_by(self, error: BaseException) -> None:
        if isinstance(error, ParentCommand):  # a handoff is how a subgraph finishes
            return
        if isinstance(error, GraphInterrupt):
            self.set_status("paused")
        elif isinstance(error, GraphBubbleUp) or not isinstance(error, Exception):
            self.set_status("stopped")
        else:
            kind = type(error)
            self.set_status("failed")
            self._span.set_status(trace.StatusCode.ERROR)
            self._span.set_attribute(
                "error.type", f"{kind.__module__}.{kind.__qualname__}".removeprefix("builtins.")
            )


class _Within(Request):
    """A request carried out with a span current, which the threads and tasks that it starts inherit."""

    __slots__ = ("_request", "_span")

    def __init__(self, span: _Span, request: Request) -> None:
        self._span, self._request = span, request

    def block(self) -> Any:
        with self._span.current():
            return self._request.block()

    async def wait(self) -> Any:
        with self._span.current():
            return await self._request.wait()
