"""Asking the handlers about a run, and telling the run who asked for it.

What the server knows of the caller becomes one more layer of the run's config, which is applied last.
Whatever the client has sent under the same names is dropped, also where the server has nothing to put in its
place.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from retoma._runs.admission import NoSuchThread
from retoma._runs.live import off_loop
from retoma._runs.request import Secrets, WorkRequest
from retoma._runs.thread_table import Head, ThreadTable
from retoma._runs.user import USER
from retoma.server import _settings
from retoma.server._bodies import Config, RunBody
from retoma.server._users.access import Access, Json

_OF_THE_USER = "langgraph_auth"


async def readable_thread(access: Access, threads: ThreadTable, thread_id: str | None) -> Head | None:
    """A user's thread, if it exists. A run shows its thread's state, so that must be readable."""
    head = await off_loop(threads.get, thread_id) if access.user and thread_id else None
    if head and not (await access.ask("threads", "read", {"thread_id": head.id})).sees_thread(head):
        raise NoSuchThread(head.id)
    return head


async def authorized(
    access: Access, as_request: Callable[[RunBody], WorkRequest], body: RunBody, head: Head | None
) -> WorkRequest:
    """The request as this user may make it. `head` is its thread, if that exists."""
    request, settings = (
        as_request(body),
        {"input": body.input, **body.model_dump(include={"config", "context"})},
    )
    granted = await access.ask("threads", "create_run", _shown(request, body))
    left = granted.value["kwargs"]
    if changed := {name: left.get(name) for name in settings if left.get(name) != settings[name]}:
        if "config" in changed:
            changed["config"] = Config.model_validate(changed["config"] or {})
        request = as_request(body.model_copy(update=changed))._replace(thread_id=request.thread_id)
    metadata = _settings.masked(granted.stamped(body.metadata))
    request = request._replace(metadata=metadata)
    if head:
        if not granted.sees_thread(head):
            raise NoSuchThread(head.id)
        return request._replace(create_thread=False)
    if not request.create_thread:
        raise NoSuchThread(request.thread_id)
    value = {"thread_id": request.thread_id, "metadata": metadata, "if_exists": "raise"}
    creating = await access.ask("threads", "create", value)
    return request._replace(thread_metadata=_settings.masked(creating.stamped(metadata)))


def _shown(request: WorkRequest, body: RunBody) -> Json:
    """As `Auth.types.RunsCreate` has it."""
    return {
        "thread_id": request.thread_id,
        "assistant_id": request.labels["assistant_id"],
        "run_id": None,
        "status": "pending",
        "metadata": body.metadata,
        "multitask_strategy": request.when_busy,
        "prevent_insert_if_inflight": request.when_busy == "reject",
        "if_not_exists": body.if_not_exists,
        "after_seconds": body.after_seconds,
        "kwargs": dict(body) | body.model_dump(include={"config", "context", "command"}),
    }


def with_caller(access: Access, request: WorkRequest) -> WorkRequest:
    request = _without_forgeries(access, request)
    if not (access.user or access.headers):
        return request
    whole: Json = {"configurable": dict(access.headers)}
    lost: list[str] = []
    stored = {"configurable": _settings.without_secrets(whole["configurable"], "caller.headers", lost)}
    if user := access.user:
        kept = access.stored_user() or {}
        lost += [f"caller.user.{name}" for name in user if user[name] != kept.get(name)]
        named = {f"{USER}_id": user.identity, "langgraph_auth_permissions": kept["permissions"]}
        whole["configurable"] |= {USER: user, **named}
        # The run's metadata has been through the handlers, and that of its config has not.
        stored = {
            "configurable": stored["configurable"] | {USER: kept, **named},
            "metadata": request.metadata,
        }
    secrets = (request.secrets or Secrets())._replace(caller=whole) if lost else request.secrets
    return request._replace(caller=stored, secrets=secrets, withheld=[*request.withheld, *lost])


def _without_forgeries(access: Access, request: WorkRequest) -> WorkRequest:
    def cleaned(values: Any) -> Any:
        return values and {name: value for name, value in values.items() if not is_ours(name)}

    def is_ours(name: str) -> bool:
        return access.is_header(name) or bool(access.user and name.startswith(_OF_THE_USER))

    def cleaned_config(config: Any) -> Any:
        sections = {"configurable", "metadata"}
        return config and {name: cleaned(part) if name in sections else part for name, part in config.items()}

    saved, secrets = request.assistant, request.secrets
    return request._replace(
        config=cleaned_config(request.config),
        context=cleaned(request.context),
        metadata=cleaned(request.metadata),
        assistant=saved
        and {
            **saved,
            "config": cleaned_config(saved.get("config")),
            "context": cleaned(saved.get("context")),
        },
        secrets=secrets and Secrets(cleaned_config(secrets.config), cleaned(secrets.context)),
    )
