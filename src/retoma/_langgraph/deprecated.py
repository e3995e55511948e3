"""Names that LangGraph has deprecated, and that programs still import."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from typing_extensions import TypedDict

from retoma.errors import GraphInterrupt
from retoma.graph import StateGraph, add_messages
from retoma.types import Interrupt


class MessageGraph(StateGraph[Any]):
    """A graph whose whole state is a list of messages."""

    def __init__(self) -> None:
        super().__init__(Annotated[list[Any], add_messages])


class NodeInterrupt(GraphInterrupt):
    """Raised in a node, pauses it. It takes no answer: edit the state, and continue with `None`."""

    def __init__(self, value: Any, id: str | None = None) -> None:
        super().__init__([Interrupt(value) if id is None else Interrupt(value, id)])


# The questions and answers of LangChain's agent inbox


class ActionRequest(TypedDict):
    action: str
    args: dict[str, Any]


class HumanInterruptConfig(TypedDict):
    allow_ignore: bool
    allow_respond: bool
    allow_edit: bool
    allow_accept: bool


class HumanInterrupt(TypedDict):
    action_request: ActionRequest
    config: HumanInterruptConfig
    description: str | None


class HumanResponse(TypedDict):
    type: Literal["accept", "ignore", "response", "edit"]
    args: str | ActionRequest | None


# Programs name these in their filters of warnings. retoma takes the old spellings without one.


class LangGraphDeprecationWarning(DeprecationWarning): ...


class LangGraphDeprecatedSinceV05(LangGraphDeprecationWarning): ...


class LangGraphDeprecatedSinceV10(LangGraphDeprecationWarning): ...


class LangGraphDeprecatedSinceV11(LangGraphDeprecationWarning): ...


class LangGraphDeprecatedSinceV13(LangGraphDeprecationWarning): ...
