"""What a request may say. A field that is not here is answered with "not supported", never ignored."""

from __future__ import annotations

import json
import re
from importlib.util import find_spec
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from fastapi import Query
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_snake
from pydantic.json_schema import SkipJsonSchema

from retoma._common.reporting import install_hint
from retoma._runs.request import Strategy, Ttl
from retoma._runs.thread_table import ThreadStatus
from retoma.server._errors import not_supported

Json = dict[str, Any]
RunStatus = Literal["pending", "running", "error", "success", "timeout", "interrupted"]
StreamMode = Literal[
    "values",
    "updates",
    "messages",
    "messages-tuple",
    "custom",
    "tasks",
    "checkpoints",
    "debug",
    "tools",
    "events",
    "lifecycle",
]
MAX_PAGE = 1000
_CENTURY = 100 * 365 * 86400
_PLACE = ("thread_id", "checkpoint_id", "checkpoint_ns", "checkpoint_map")


def _plain_text(text: str) -> str:
    if not 0 < len(text) <= 500 or "\0" in text or text != text.encode(errors="replace").decode():
        raise ValueError("an id is 1 to 500 characters of Unicode text, with no NUL")
    return text


def _without_own_keys(values: Json) -> Json:
    if own := next((name for name in values if name.startswith("__")), None):
        raise ValueError(f"names that start with two underscores are retoma's own, so {own!r} is refused")
    return values


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _known_modes(value: Any) -> Any:
    if "events" in (modes := _as_list(value)) and find_spec("langchain_core") is None:
        raise not_supported("Without langchain-core, the stream mode 'events'", install_hint("langchain"))
    return modes


def _split(values: Any) -> Any:
    """In a query, the clients give a list as a repeated name, with commas, or as JSON."""
    lists = (json.loads(text) if text.startswith("[") else text.split(",") for text in values or ())
    return [item for items in lists for item in items if item]


def _extract_path(path: str) -> str:
    if not re.fullmatch(r"[^.\[\]]+(\.[^.\[\]]+|\[-?\d{1,9}\])*", path):
        raise ValueError("a path is like values.messages[-1].content")
    return path


Id = Annotated[str, AfterValidator(_plain_text)]
Several = Annotated[list[str] | None, BeforeValidator(_split), Query()]
PathId = Annotated[str, AfterValidator(unquote), AfterValidator(_plain_text)]
Names = Annotated[Json, AfterValidator(_without_own_keys)]
Modes = Annotated[list[StreamMode], BeforeValidator(_known_modes)]
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE)]
Offset = Annotated[int, Field(ge=0, le=2**31)]
Revision = Annotated[
    str | None,
    Field(max_length=100, description="The thread's `revision`. If it has moved on, this is refused."),
]
Positive = Annotated[int, Field(ge=1, le=2**31)]
Count = Annotated[int, Field(ge=0, le=2**53, strict=True)]
Amount = Annotated[float, Field(ge=0, strict=True)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        """Clients send null for what was not given. Only as an answer does it mean something."""
        if not isinstance(data, dict):
            return data
        return {name: value for name, value in data.items() if value is not None or name == "resume"}


class Checkpoint(Body):
    thread_id: str | None = None
    checkpoint_ns: str = ""
    checkpoint_id: Id | None = None
    checkpoint_map: Json | None = None


class AtCheckpoint(Body):
    checkpoint: Checkpoint = Field(default_factory=Checkpoint)
    checkpoint_id: Id | None = None

    def place(self) -> Json:
        """The `configurable` keys that name the checkpoint."""
        checkpoint_id = self.checkpoint_id or self.checkpoint.checkpoint_id
        place = {"checkpoint_id": checkpoint_id, "checkpoint_ns": self.checkpoint.checkpoint_ns}
        return {name: value for name, value in place.items() if value}


class Config(Body):
    configurable: Names = {}
    metadata: Names = {}
    tags: list[str] = []
    run_name: str | None = None
    recursion_limit: Positive | None = None
    max_concurrency: Positive | None = None


class Limits(Body):
    """Each replaces one limit of the thread's budget, or of the graph's, and leaves the others."""

    model_calls: Count | None = None
    tokens: Count | None = None
    usd: Amount | None = None
    seconds: Amount | None = None
    steps: Count | None = None


class Send(Body):
    node: str
    input: Any = None


class Command(Body):
    resume: Any = Field(default=None, description="The answer, or an object from question ids to answers.")
    update: Json | list[tuple[str, Any]] | None = None
    goto: Annotated[list[str | Send], BeforeValidator(_as_list)] = []

    @property
    def answers(self) -> bool:
        return "resume" in self.model_fields_set


class RunBody(AtCheckpoint):
    """New `input`, a `command` that answers a question, or neither, which continues the thread.

    Without new input, a `config` or `context` that is left out is that of the thread's last run.
    """

    assistant_id: Id
    input: Any = None
    command: Command | None = None
    config: Config = Field(default_factory=Config)
    context: Json | None = None
    budget: Limits = Field(default_factory=Limits)
    if_revision: Revision = None
    metadata: Names = {}
    stream_mode: Annotated[Modes, Field(min_length=1)] = ["values"]
    stream_subgraphs: bool = False
    stream_resumable: bool = Field(default=True, description="Every stream can be rejoined.")
    interrupt_before: Literal["*"] | list[str] | None = None
    interrupt_after: Literal["*"] | list[str] | None = None
    durability: Literal["sync", "async", "exit"] = Field(default="sync", description="Each is run as sync.")
    checkpoint_during: bool = Field(default=True, description="The older name of `durability`.")
    multitask_strategy: Strategy | None = Field(
        default=None, description="By default `enqueue` for a LangGraph project, and otherwise `reject`."
    )
    webhook: Annotated[str, Field(max_length=2000)] | None = None
    after_seconds: Annotated[Amount, Field(le=_CENTURY)] = 0
    if_not_exists: Literal["reject", "create"] = "reject"
    on_disconnect: Literal["continue", "cancel"] = "continue"
    on_completion: Literal["keep", "delete"] | None = Field(
        default=None, description="For a run that names no thread. A LangGraph project deletes by default."
    )
    strict_resume: bool = Field(
        default=True, description="An answer that reaches no question is always refused."
    )

    caller_answers: SkipJsonSchema[Json | None] = Field(default=None, exclude=True)
    """If the caller is a graph that is being resumed, the answers that it was given, by id."""

    @model_validator(mode="before")
    @classmethod
    def _from_a_calling_graph(cls, data: Any) -> Any:
        """LangGraph's `RemoteGraph`, as a node, passes on the private keys of the graph around it."""
        config = data.get("config") if isinstance(data, dict) else None
        given = config.get("configurable") if isinstance(config, dict) else None
        if not (config and isinstance(given, dict)):
            return data
        public = {name: value for name, value in given.items() if not name.startswith("__pregel_")}
        answers = given.get("__pregel_resume_map", {}) if given.get("__pregel_resuming") else None
        return {**data, "config": {**config, "configurable": public}, "caller_answers": answers}

    @model_validator(mode="after")
    def _check(self) -> RunBody:
        if self.input == {} and self.command:  # as the React hooks send an answer
            self.input = None
        if self.input is not None and self.command:
            raise ValueError("give `input` or `command`, not both")
        place = {name: self.config.configurable.pop(name, None) for name in _PLACE}
        if place["checkpoint_id"] and "checkpoint_id" not in self.place():
            self.checkpoint_id = _plain_text(str(place["checkpoint_id"]))
        return self


class BatchedRun(RunBody):
    thread_id: Id | None = None

    @model_validator(mode="before")
    @classmethod
    def _in_snake_case(cls, data: Any) -> Any:
        """In a batch, the JavaScript client sends its own names for the fields."""
        return {to_snake(name): value for name, value in data.items()} if isinstance(data, dict) else data


class RunChoice(Body):
    """The runs that have not ended and that meet every condition."""

    thread_id: Id | None = None
    run_ids: Annotated[list[Id], Field(max_length=MAX_PAGE)] | None = None
    status: Literal["pending", "running", "all"] | None = None

    @model_validator(mode="after")
    def _check(self) -> RunChoice:
        if not self.model_fields_set:
            raise ValueError("give `thread_id`, `run_ids` or `status`")
        return self


class NewEvent(Body):
    name: str
    payload: Any = None
    key: str | None = Field(default=None, description="Events of one name with the same key are one event.")


class TimeToLive(Body):
    ttl: Annotated[Amount, Field(le=_CENTURY / 60, description="Minutes from now.")]
    strategy: Literal["delete", "keep_latest"] = "delete"


class ThreadPatch(Body):
    metadata: Names = {}
    ttl: TimeToLive | None = None

    def time_to_live(self) -> Ttl | None:
        return Ttl(self.ttl.strategy, self.ttl.ttl) if self.ttl else None


class Update(Body):
    values: Any = None
    command: Command | None = None
    as_node: str


class Superstep(Body):
    updates: list[Update]


class NewThread(ThreadPatch):
    thread_id: Id | None = None
    if_exists: Literal["raise", "do_nothing"] = "raise"
    supersteps: Annotated[list[Superstep], Field(max_length=MAX_PAGE)] = []


class Pruning(Body):
    thread_ids: Annotated[list[Id], Field(max_length=MAX_PAGE)]
    strategy: Literal["delete", "keep_latest"] = "delete"


class Copy(Body):
    """By default, the whole thread under a new id."""

    thread_id: Id | None = None
    checkpoint_id: Id | None = None


class Edit(AtCheckpoint):
    values: Any = None
    as_node: str | None = None
    if_revision: Revision = None
    force: bool = Field(default=False, description="Edit although a pending task may keep its own copy.")


class StateQuery(AtCheckpoint):
    subgraphs: bool = False
    select: list[str] | None = None


class HistoryQuery(AtCheckpoint):
    limit: Limit = 10
    before: Id | Checkpoint | Config | None = None
    metadata: Json | None = None
    select: list[str] | None = None


class Page(Body):
    metadata: Json = {}
    limit: Limit = 10
    offset: Offset = 0
    sort_order: Literal["asc", "desc"] = "desc"
    select: list[str] | None = None


class ThreadFilter(Body):
    metadata: Json = {}
    values: Json = {}
    status: ThreadStatus | None = None


class ThreadSearch(Page, ThreadFilter):
    ids: Annotated[list[Id], Field(max_length=MAX_PAGE)] | None = None
    sort_by: Literal["updated_at", "state_updated_at", "created_at", "thread_id", "status"] = "updated_at"
    extract: Annotated[dict[str, Annotated[str, AfterValidator(_extract_path)]], Field(max_length=10)] = {}


class AssistantFilter(Body):
    metadata: Json = {}
    graph_id: str | None = None
    name: str | None = None


class AssistantSearch(Page, AssistantFilter):
    sort_by: Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"] | None = None


class AssistantPatch(Body):
    graph_id: Id | None = None
    name: str | None = None
    description: str | None = None
    config: Config | None = None
    context: Json | None = None
    metadata: Names = {}

    @model_validator(mode="after")
    def _check(self) -> AssistantPatch:
        if self.config and (name := next((n for n in _PLACE if n in self.config.configurable), None)):
            raise ValueError(f"an assistant is for any thread, so its config cannot hold `{name}`")
        return self


class NewAssistant(AssistantPatch):
    graph_id: Id
    assistant_id: Id | None = None
    if_exists: Literal["raise", "do_nothing"] = "raise"


class VersionQuery(Body):
    metadata: Json = {}
    limit: Limit = 10
    offset: Offset = 0


class Version(Body):
    version: Positive
