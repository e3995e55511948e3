"""What a turn of the conversation holds, and what its nodes pass to each other."""

from __future__ import annotations

from typing import Any, NamedTuple, NotRequired, Protocol, TypedDict

from retoma.apps._documents.language import Language
from retoma.apps.tutor._memory import LastResult, Memory

SAY = "(say)"
"""In a plan, not a tool but a remark for the reply. Its input names the phrase. No model can call it."""


class Call(TypedDict):
    tool: str
    input: str
    id: NotRequired[str]
    """Only on a call that a model made."""


class Source(TypedDict):
    path: str
    place: str
    text: str


class Step(TypedDict):
    tool: str
    input: str
    output: str | None
    error: str | None


class Outcome(Step):
    id: str | None
    said: str
    """How the rules put it to the student."""
    sources: list[Source]


class Done(NamedTuple):
    outcome: Outcome
    result: LastResult | None = None


def outcome(call: Call, said: str, output: str | None = None, *, error: str | None = None) -> Outcome:
    return Outcome(
        tool=call["tool"],
        input=call["input"],
        output=output,
        error=error,
        id=call.get("id"),
        said=said,
        sources=[],
    )


class Request(TypedDict):
    message: str
    student: NotRequired[str]
    material: NotRequired[str | None]
    default_language: NotRequired[Language]
    model: NotRequired[str | None]
    base_url: NotRequired[str | None]
    memory_file: NotRequired[str | None]
    """A SQLite store, used in place of the graph's. With `model`, it lets any process resume the turn."""


class Result(TypedDict):
    answer: str
    steps: list[Step]
    sources: list[Source]
    language: Language
    controller: str


class State(Request, Result):
    notation: Language | None
    """The language that tells how to read 1.234, if one is known."""
    memory: Memory
    plan: list[Call]
    """The calls still to make."""
    outcomes: list[Outcome]
    replies: list[dict[str, Any]]
    """The model's, each with its `text`, `was_cut` and `calls`."""
    by_rules: list[Call]
    """What the rules would have done in the model's place."""
    opening_result: LastResult | None
    """The last result, as it was before the model's calls."""
    checked: bool
    """Whether the rules have looked for what the model left undone."""


class Controller(Protocol):
    """Chooses the calls and words the answer. `plan` and `decide` return updates to the state."""

    def plan(self, state: State) -> dict[str, Any]: ...

    def decide(self, state: State) -> dict[str, Any]:
        """Called when the plan has run out. The turn ends unless this adds to it."""

    def answer(self, state: State) -> str: ...
