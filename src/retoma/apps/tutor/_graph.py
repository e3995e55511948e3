"""The graph of one turn: plan, then decide, validate and execute for each call, and then answer."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Literal

from retoma import END, START, Command, StateGraph
from retoma.apps._chat import named_model
from retoma.apps.tutor import _tools as tools
from retoma.apps.tutor._memory import Notebook
from retoma.apps.tutor._model import MAX_CALLS, Model
from retoma.apps.tutor._numbers import has_decimal_comma
from retoma.apps.tutor._phrases import say
from retoma.apps.tutor._rules import Rules
from retoma.apps.tutor._state import SAY, Call, Controller, Outcome, Request, Result, State, Step, outcome
from retoma.apps.tutor._text import in_full, tidy
from retoma.apps.tutor._words import language_of
from retoma.config import get_store
from retoma.graph.state import CompiledStateGraph
from retoma.store.base import BaseStore
from retoma.store.memory import InMemoryStore
from retoma.store.sqlite import SqliteStore
from retoma.types import Checkpointer

if TYPE_CHECKING:
    from langchain_core.language_models import BaseChatModel

_DEFAULT_STUDENT = "student"
LONGEST_MESSAGE = 4000
_MAX_STEPS = 20
_LONGEST_EXCHANGE = 1000  # characters, of each side


def build_graph(
    model: BaseChatModel | None = None, *, checkpointer: Checkpointer = None, store: BaseStore | None = None
) -> CompiledStateGraph:
    """The graph. Its input is `{"message": ..., "student": ..., "material": ...}`.

    `model` comes from `load_model` or `durable`. With no `store`, and no `"memory_file"` in the input,
    memory lasts as long as the graph does.
    """
    turn = _Turn(model)
    builder: StateGraph[State] = StateGraph(State, input_schema=Request, output_schema=Result)
    builder.add_node("plan", turn.plan)
    builder.add_node("decide", turn.decide, destinations=("validate", "answer"))
    builder.add_node("validate", _validate, destinations=("execute", "decide"))
    builder.add_node("execute", _execute)
    builder.add_node("answer", turn.answer)
    builder.add_edge(START, "plan").add_edge("plan", "decide").add_edge("execute", "decide")
    builder.add_edge("answer", END)
    graph = builder.compile(checkpointer=checkpointer, store=store or InMemoryStore())
    return graph.with_config(recursion_limit=3 * (_MAX_STEPS + MAX_CALLS))


class _Turn:
    def __init__(self, model: BaseChatModel | None) -> None:
        self._model = model

    def plan(self, state: State) -> dict[str, Any]:
        if not isinstance(state.get("message"), str):
            raise ValueError('The tutor needs a message, such as {"message": "what is 2+2?"}.')
        if len(message := tidy(state["message"])) > LONGEST_MESSAGE:
            raise ValueError(f"A message has at most {LONGEST_MESSAGE} characters. Send it in parts.")
        with _notebook(state) as notebook:
            memory = notebook.read()
        spoken = language_of(in_full(message))
        notation = spoken or memory["language"] or ("pt" if has_decimal_comma(message) else None)
        fresh: Any = {
            "message": message,
            "memory": memory,
            "notation": notation,
            "language": notation or state.get("default_language", "en"),
            "outcomes": [],
            "replies": [],
            "checked": False,
        }
        return {**fresh, **self._controller(state).plan({**state, **fresh})}

    def decide(self, state: State) -> Command[Literal["validate", "answer"]]:
        if len(state["outcomes"]) >= _MAX_STEPS and state["plan"]:
            said = say("too_many", state["language"], limit=_MAX_STEPS)
            stopped = outcome(Call(tool=SAY, input="too_many"), said)
            return Command(update={"plan": [], "outcomes": [*state["outcomes"], stopped]}, goto="answer")
        update = {} if state["plan"] else self._controller(state).decide(state)
        return Command(update=update, goto="validate" if update.get("plan", state["plan"]) else "answer")

    def answer(self, state: State) -> Result:
        controller, outcomes = self._controller(state), state["outcomes"]
        answer = controller.answer(state)
        if not any(o["tool"] == "forget" and o["output"] for o in outcomes):
            _note_the_turn(state, answer)
        return Result(
            answer=answer,
            steps=[
                Step(tool=o["tool"], input=o["input"], output=o["output"], error=o["error"])
                for o in outcomes
                if o["tool"] != SAY
            ],
            sources=[source for o in outcomes for source in o["sources"]],
            language=state["language"],
            controller="model" if state["replies"] else "rules",
        )

    def _controller(self, state: State) -> Controller:
        if self._model is not None:
            return Model(self._model)
        return Model(named_model(spec, state.get("base_url"))) if (spec := state.get("model")) else Rules()


def _validate(state: State) -> Command[Literal["execute", "decide"]]:
    call = state["plan"][0]
    if settled := tools.remark(call, state) if call["tool"] == SAY else tools.rejection(call, state):
        return Command(update=_advanced(state, settled), goto="decide")
    return Command(goto="execute")


def _execute(state: State) -> dict[str, Any]:
    call = state["plan"][0]
    with _notebook(state) as notebook:
        done, result = tools.run(call, state, notebook)
        memory = notebook.read()
    if call["tool"] != "forget":  # a chain goes on from its own result, whatever another process has stored
        memory["last_result"] = result or state["memory"]["last_result"]
    return {**_advanced(state, done), "memory": memory}


def _advanced(state: State, done: Outcome) -> dict[str, Any]:
    return {"plan": state["plan"][1:], "outcomes": [*state["outcomes"], done]}


def _note_the_turn(state: State, answer: str) -> None:
    with _notebook(state) as notebook:
        if (language := language_of(in_full(state["message"]))) and language != state["memory"]["language"]:
            notebook.write("language", language)
        if state.get("by_rules"):  # a model is in use, and will need to know what was said
            notebook.write("recent", [text[:_LONGEST_EXCHANGE] for text in (state["message"], answer)])


@contextmanager
def _notebook(state: State) -> Iterator[Notebook]:
    student = state.get("student", "").strip() or _DEFAULT_STUDENT
    if file := state.get("memory_file"):
        with SqliteStore.from_conn_string(file) as store:
            yield Notebook(store, student)
    else:
        yield Notebook(get_store(), student)
