"""The two nodes of a react agent that call its model."""

from __future__ import annotations

import copy
import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.exceptions import OutputParserException
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, SystemMessage, ToolMessage
from langchain_core.runnables import Runnable, RunnableBinding, RunnableSequence
from langchain_core.tools import BaseTool

from retoma._common import stop_reasons
from retoma._common.reporting import listed
from retoma._io.drivers import Program
from retoma._running.action import Action, Call, as_program
from retoma._running.effect import EffectCall, Rules
from retoma._running.scope import Scope
from retoma.graph import _durable_models
from retoma.graph._actions import as_action
from retoma.models._wrapping import holds_chat_model, is_durable
from retoma.prebuilt import _turns
from retoma.prebuilt._cancelling import outermost
from retoma.prebuilt._faulty_calls import warn_of_broken_calls, with_every_call_answered
from retoma.prebuilt._shapes import last_reply, read_key

MODEL_INPUT = "llm_input_messages"
_UNFINISHED = "unfinished_reply"
_OUT_OF_STEPS = "Sorry, need more steps to process this request."


class Model:
    """A model that is fixed, with the agent's tools bound to it; or a function that picks one each turn."""

    def __init__(self, model: Any, tools: Sequence[BaseTool | dict[str, Any]]) -> None:
        if isinstance(model, str):
            model = _load(model)
        self._pick: Action | None = None
        if isinstance(model, Runnable):
            self._fixed = _with_tools(model, tools)
        elif callable(model):
            self._pick = Action.of("model", model)
        else:
            raise TypeError(f"model takes a chat model or a function that returns one, not {model!r:.100}.")

    def choose(self, scope: Scope, state: Any) -> Program[Any]:
        if self._pick is None:
            return self._fixed
        return (yield Call(self._pick, scope, (state, scope.runtime())))


@dataclass
class Reply:
    """The node "agent"."""

    model: Model
    prompt: SystemMessage | Action | None
    speaker: str | None

    def _as_action(self, name: str) -> Action:
        return Action(name, program=self._program)

    def _program(self, scope: Scope, state: Any) -> Program[dict[str, Any]]:
        model = yield from self.model.choose(scope, state)
        earlier: list[BaseMessage] = []  # of this turn: see `_turns`
        while True:
            messages = yield from self._input(scope, state, earlier)
            reply = yield from _ask(model, messages, scope, sum(isinstance(m, AIMessage) for m in earlier))
            if not isinstance(reply, AIMessage):
                raise TypeError(f"The agent's model must return an AIMessage, not {reply!r:.200}.")
            reply.name = self.speaker
            warn_of_broken_calls(reply, scope)
            if (more := _turns.follow_up(reply, earlier, scope)) is None:
                break
            earlier += more
        if reply.tool_calls and read_key(state, "remaining_steps", 2) < 2:
            reply = AIMessage(_OUT_OF_STEPS, id=reply.id, name=self.speaker)
        return {"messages": [*earlier, reply]}

    def _input(self, scope: Scope, state: Any, earlier: Sequence[BaseMessage]) -> Program[Any]:
        stored = read_key(state, "messages", [])
        chosen = scope.task.graph.values.get(MODEL_INPUT)  # type: ignore[attr-defined]
        messages = with_every_call_answered(stored if chosen is None else chosen, scope)
        if earlier:
            messages = [*messages, *earlier]
        if messages is not stored or chosen is not None:
            state = _with_messages(state, messages)
        _check_history(messages)
        if not isinstance(self.prompt, Action):
            return messages if self.prompt is None else [self.prompt, *messages]
        made = yield Call(self.prompt, scope, (state,))
        if isinstance(made, Runnable):  # adding messages together makes a template
            made = yield Call(as_action("prompt", made), scope, (state,))
        return made


@dataclass
class StructuredReply:
    """The node "generate_structured_response"."""

    model: Model
    response_format: Any

    def _as_action(self, name: str) -> Action:
        return Action(name, program=self._program)

    def _program(self, scope: Scope, state: Any) -> Program[dict[str, Any]]:
        schema, messages = self.response_format, with_every_call_answered(read_key(state, "messages"), scope)
        if isinstance(schema, tuple):
            instruction, schema = schema
            messages = [SystemMessage(instruction), *messages]
        model = _model_step((yield from self.model.choose(scope, state)))
        while isinstance(model, RunnableBinding):
            model = model.bound
        if not hasattr(model, "with_structured_output"):
            raise TypeError(f"response_format needs a chat model, but the model is a {type(model).__name__}.")
        chain = model.with_structured_output(schema)
        if isinstance(chain, RunnableSequence):  # the model, and then its parser
            chain = RunnableSequence(chain.first, _whole_reply, *chain.steps[1:], name=chain.name)
        return {"structured_response": (yield from _ask(chain, messages, scope))}


def _whole_reply(reply: Any) -> Any:
    """LangChain's parsers close open JSON. This is a parser's error, so that a retry asks the model again."""
    if isinstance(reply, AIMessage) and (reason := stop_reasons.cut_off_by(reply.response_metadata)):
        raise OutputParserException(
            f"The reply for response_format was cut off ({reason}), so its values may be incomplete. "
            "If that is the model's token limit, raise max_tokens. Then resume the thread."
        )
    return reply


def as_prompt(prompt: str | SystemMessage | Callable[..., Any] | Runnable[Any, Any] | None) -> Any:
    if prompt is None or isinstance(prompt, SystemMessage):
        return prompt
    if isinstance(prompt, str):
        return SystemMessage(prompt)
    if not (callable(prompt) or isinstance(prompt, Runnable)):
        raise ValueError(
            f"prompt takes a text, a SystemMessage, a function or a Runnable, not {prompt!r:.100}."
        )
    return as_action("prompt", prompt)


def _ask(model: Any, messages: Any, scope: Scope, number: int = 0) -> Program[Any]:
    """The node usually ends with this call and is recorded then, so only a budget needs it to be an effect.

    `number` counts the node's calls before this one.
    """
    action = as_action("model", model)
    is_watched = _durable_models.is_on(scope)
    if is_durable(model) or (is_watched and holds_chat_model(model)):  # it counts and charges its own calls
        return as_program(Call(action, scope, (messages,)))

    def call(inner: Scope) -> Program[Any]:
        reply = yield from outermost(action, inner, messages)
        if isinstance(reply, AIMessage) and (usage := reply.usage_metadata):
            name = reply.response_metadata.get("model_name")
            inner.charge(usage["input_tokens"], usage["output_tokens"], None, name)
        return reply

    if not (scope.task.budgets or is_watched):  # a watched model inside it would be charged twice
        return _kept_if_unfinished(call, scope, number)
    return EffectCall(scope, Rules("model", model_call=True), "").perform(call)


def _kept_if_unfinished(call: Callable[[Scope], Program[Any]], scope: Scope, number: int) -> Program[Any]:
    """A reply that the node will not end with is recorded once it has come, so a restart has it too."""
    effects = scope.task.progress.effects_of(scope.key).values()
    reply = None
    if number >= sum(effect.name == _UNFINISHED and effect.status == "finished" for effect in effects):
        reply = yield from call(scope)
        if not _turns.is_unfinished(reply):
            return reply
    keep = Action(_UNFINISHED, lambda: reply)
    return (yield from EffectCall(scope, Rules(_UNFINISHED), "").perform(lambda inner: Call(keep, inner, ())))


def _check_history(messages: Sequence[Any]) -> None:
    """Between tool calls, only the latest reply is new: the rest was checked when the user last spoke."""
    if messages and isinstance(messages[-1], ToolMessage):
        messages = messages[last_reply(messages) :]
    answered = {message.tool_call_id for message in messages if isinstance(message, ToolMessage)}
    calls = (call for message in messages if isinstance(message, AIMessage) for call in message.tool_calls)
    if unanswered := [f"{call['name']} ({call['id']})" for call in calls if call["id"] not in answered]:
        raise ValueError(
            f"These tool calls do not have a corresponding ToolMessage: {listed(unanswered[:5])}. "
            "Providers refuse that. Add a ToolMessage for each, or remove the message that made them."
        )


def _with_messages(state: Any, messages: Sequence[Any]) -> Any:
    if isinstance(state, Mapping):
        return {**state, "messages": messages, MODEL_INPUT: messages}
    twin = copy.copy(state)
    object.__setattr__(twin, "messages", messages)
    return twin


def _load(name: str) -> Any:
    try:
        models = importlib.import_module("langchain.chat_models")
    except ImportError as error:
        raise ImportError(
            f"Naming a model as {name!r} needs the `langchain` package. Install it, or pass a chat model."
        ) from error
    return models.init_chat_model(name)


def _model_step(model: Any) -> Any:
    """The chat model in a chain such as `model | parser`."""
    steps = model.steps if isinstance(model, RunnableSequence) else ()
    return next((step for step in steps if isinstance(step, BaseChatModel | RunnableBinding)), model)


def needs_tools(model: Any, tools: Sequence[BaseTool | dict[str, Any]]) -> bool:
    """Whether a model has no tools bound. If it has some, they must be these."""
    step = _model_step(model)
    if isinstance(step, RunnableBinding) and "tools" in step.kwargs:
        _check_bound(step.kwargs["tools"], tools)
        return False
    return True


def _with_tools(model: Any, tools: Sequence[BaseTool | dict[str, Any]]) -> Any:
    if not needs_tools(model, tools):
        return model
    if tools and not hasattr(model, "bind_tools"):
        raise TypeError(
            f"The model, a {type(model).__name__}, has no bind_tools. "
            "Bind the tools to the chat model inside it, or pass a function that returns it."
        )
    return model.bind_tools(tools) if tools else model


def _check_bound(bound: Sequence[Any], tools: Sequence[BaseTool | dict[str, Any]]) -> None:
    """Tools in a provider's format whose name cannot be found are only counted."""
    have, want = list(map(_name_of, bound)), list(map(_name_of, tools))
    unknown = max(0, have.count(None) - want.count(None))
    if len(have) != len(want) or len(set(want) - {None, *have}) > unknown:
        raise ValueError(
            f"The model has the tools {listed(have)} bound, but the agent was given {listed(want)}. "
            "Bind the same tools, or pass the model without any."
        )


def _name_of(tool: Any) -> str | None:
    name: str | None = read_key(read_key(tool, "function", tool), "name")
    return name
