"""What a request may say. A field that is not here is answered with "not supported", never ignored."""

from __future__ import annotations

from typing import Annotated, Any, Literal
from urllib.parse import unquote

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from retoma._runs.thread_table import ThreadStatus
from retoma.server._errors import not_supported

Json = dict[str, Any]
RunStatus = Literal["pending", "running", "error", "success", "timeout", "interrupted"]
StreamMode = Literal[
    "values", "updates", "messages", "messages-tuple", "custom", "tasks", "checkpoints", "debug", "tools"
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
    for mode in (modes := _as_list(value)):
        if mode in ("events", "lifecycle"):
            raise not_supported(f"The stream mode {mode!r}", "Use messages-tuple, updates or tasks.")
    return modes


Id = Annotated[str, AfterValidator(_plain_text)]
PathId = Annotated[str, AfterValidator(unquote), AfterValidator(_plain_text)]
Names = Annotated[Json, AfterValidator(_without_own_keys)]
Modes = Annotated[list[StreamMode], BeforeValidator(_known_modes)]
Limit = Annotated[int, Field(ge=1, le=MAX_PAGE)]
Offset = Annotated[int, Field(ge=0, le=2**31)]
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
    checkpoint: Checkpoint = Checkpoint()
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
    config: Config = Config()
    context: Json | None = None
    budget: Limits = Limits()
    metadata: Names = {}
    stream_mode: Annotated[Modes, Field(min_length=1)] = ["values"]
    stream_subgraphs: bool = False
    stream_resumable: bool = Field(default=True, description="Every stream can be rejoined.")
    interrupt_before: Literal["*"] | list[str] | None = None
    interrupt_after: Literal["*"] | list[str] | None = None
    durability: Literal["sync", "async", "exit"] = Field(default="sync", description="Each is run as sync.")
    checkpoint_during: bool = Field(default=True, description="The older name of `durability`.")
    multitask_strategy: Literal["reject", "enqueue"] = "reject"
    after_seconds: Annotated[Amount, Field(le=_CENTURY)] = 0
    if_not_exists: Literal["reject", "create"] = "reject"
    on_disconnect: Literal["continue", "cancel"] = "continue"
    on_completion: Literal["keep"] = "keep"
    strict_resume: bool = Field(
        default=True, description="An answer that reaches no question is always refused."
    )

    @model_validator(mode="before")
    @classmethod
    def _refuse_what_is_left_out(cls, data: Any) -> Any:
        given = data if isinstance(data, dict) else {}
        if given.get("webhook") is not None:
            raise not_supported("`webhook` in a request", "The operator sets one with --webhook.")
        if (strategy := given.get("multitask_strategy")) in ("interrupt", "rollback"):
            raise not_supported(f"The strategy {strategy!r}", "Use reject or enqueue, or cancel the run.")
        if given.get("on_completion") == "delete":
            raise not_supported("on_completion='delete'", "Delete the thread afterwards.")
        return data

    @model_validator(mode="after")
    def _check(self) -> RunBody:
        if self.input is not None and self.command:
            raise ValueError("give `input` or `command`, not both")
        place = {name: self.config.configurable.pop(name, None) for name in _PLACE}
        if place["checkpoint_id"] and "checkpoint_id" not in self.place():
            self.checkpoint_id = _plain_text(str(place["checkpoint_id"]))
        return self


class NewEvent(Body):
    name: str
    payload: Any = None
    key: str | None = Field(default=None, description="Events of one name with the same key are one event.")


class NewThread(Body):
    thread_id: Id | None = None
    metadata: Names = {}
    if_exists: Literal["raise", "do_nothing"] = "raise"


class ThreadPatch(Body):
    metadata: Names = {}


class Copy(Body):
    """By default, the whole thread under a new id."""

    thread_id: Id | None = None
    checkpoint_id: Id | None = None


class Edit(AtCheckpoint):
    values: Any = None
    as_node: str | None = None


class StateQuery(AtCheckpoint):
    subgraphs: bool = False


class HistoryQuery(AtCheckpoint):
    limit: Limit = 10
    before: Id | Checkpoint | Config | None = None
    metadata: Json | None = None


class Page(Body):
    metadata: Json = {}
    limit: Limit = 10
    offset: Offset = 0
    sort_order: Literal["asc", "desc"] = "desc"
    select: list[str] | None = None


class ThreadSearch(Page):
    ids: Annotated[list[Id], Field(max_length=MAX_PAGE)] | None = None
    status: ThreadStatus | None = None
    sort_by: Literal["updated_at", "state_updated_at", "created_at"] = "updated_at"


class AssistantSearch(Page):
    graph_id: str | None = None
    name: str | None = None
    sort_by: Literal["assistant_id", "graph_id", "name", "created_at", "updated_at"] | None = None
