"""What a request about crons may say, and the body of the runs that a cron makes."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field, model_validator

from retoma._runs.crons.table import Cron
from retoma._runs.request import Strategy
from retoma.server._bodies import Body, Config, Id, Json, Limits, Modes, Names, Page, RunBody


def _in_utc(moment: datetime) -> datetime:
    """One that names no zone is in UTC, as the client's `datetime.utcnow()` is."""
    if not 1970 < moment.year < 9999:
        raise ValueError("a time lies after 1970 and before 9999")
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


Expression = Annotated[str, Field(max_length=500, description="Such as `30 9 * * MON-FRI`.")]


class RunFields(Body):
    """As for a run."""

    input: Any = None
    config: Config | None = None
    context: Json | None = None
    budget: Limits | None = None
    interrupt_before: Literal["*"] | list[str] | None = None
    interrupt_after: Literal["*"] | list[str] | None = None
    webhook: Annotated[str, Field(max_length=2000)] | None = None
    multitask_strategy: Strategy | None = None
    stream_mode: Annotated[Modes, Field(min_length=1)] | None = None
    stream_subgraphs: bool | None = None
    stream_resumable: bool | None = None
    durability: Literal["sync", "async", "exit"] | None = None
    checkpoint_during: bool | None = None

    def payload(self) -> Json:
        return self.model_dump(include=set(RunFields.model_fields), exclude_unset=True)


class CronFields(RunFields):
    timezone: Annotated[str, Field(max_length=100)] | None = Field(default=None, description="UTC if none.")
    end_time: Annotated[datetime, AfterValidator(_in_utc)] | None = None
    enabled: bool = True
    metadata: Names = Field(default_factory=dict)
    on_run_completed: Literal["delete", "keep"] = Field(
        default="delete", description="What becomes of the thread that a run was given, if the cron has none."
    )


class NewCron(CronFields):
    assistant_id: Id
    schedule: Expression


class CronPatch(CronFields):
    """What is given replaces what the cron has, except that metadata is merged."""

    schedule: Expression | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, data: Any) -> Any:
        """A null `end_time` removes it."""
        if not isinstance(data, dict):
            return data
        return {name: value for name, value in data.items() if value is not None or name == "end_time"}


class CronFilter(Body):
    assistant_id: Id | None = None
    thread_id: Id | None = None
    enabled: bool | None = None
    metadata: Json = Field(default_factory=dict)


class CronSearch(CronFilter, Page):
    sort_by: Literal[
        "cron_id", "assistant_id", "thread_id", "created_at", "updated_at", "next_run_date", "end_time"
    ] = "created_at"


def run_body(cron: Cron) -> RunBody:
    definition = cron.definition
    # With no input a run would only continue its thread, and a firing is to wait rather than be refused.
    defaults = {"input": {}, "multitask_strategy": "enqueue"}
    own = {
        "on_completion": definition.on_run_completed,
        "metadata": {**definition.metadata, "cron_id": cron.id},
    }
    return RunBody.model_validate({**defaults, **definition.payload, **own})
