"""What each route says of itself, and the one check that every request passes.

A route states its rule with a decorator, below the router's own. The check runs before the route: it calls
the rule's handler, and refuses a thread that the caller may not see. The route then finds the grant in
`service.access`. To users, a route with no rule is closed.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple, TypeVar
from urllib.parse import unquote

from starlette.requests import Request

from retoma._runs.admission import NoSuchThread
from retoma._runs.live import off_loop
from retoma.server._errors import Refusal
from retoma.server._users.access import Access, Json

Route = TypeVar("Route", bound=Callable[..., Any])
Resource = Literal["threads", "assistants", "crons", "store"]
Action = Literal[
    "create", "read", "update", "delete", "search", "create_run", "put", "get", "list_namespaces"
]
_CHANGEABLE = {
    ("assistants", "create"): ("name", "config", "context"),
    ("assistants", "update"): ("name", "config", "context"),
    ("store", "put"): ("value",),
    ("store", "search"): ("filter",),
}
"""The fields of a body that a handler may replace, beside the metadata and the namespace."""


class Rule(NamedTuple):
    who: Literal["anyone", "users", "operator"]
    resource: Resource | None = None
    action: Action | None = None
    may_be_new: bool = False


def _stating(stated: Rule) -> Callable[[Route], Route]:
    def state(route: Route) -> Route:
        route.rule = stated  # type: ignore[attr-defined]
        return route

    return state


def rule(resource: Resource, action: Action, *, may_be_new: bool = False) -> Callable[[Route], Route]:
    """With `may_be_new`, a thread that does not exist passes, and the route must look again when it does."""
    return _stating(Rule("users", resource, action, may_be_new))


for_anyone = _stating(Rule("anyone"))
"""For a route that holds no data, and needs no credentials."""
for_any_user = _stating(Rule("users"))
"""For a route that holds nothing of any user's."""
for_operator = _stating(Rule("operator"))


def rule_of(route: object) -> Rule | None:
    return getattr(route, "rule", None)


async def check(request: Request) -> None:
    access: Access | None = request.scope["access"]
    stated = rule_of(request.scope["endpoint"])
    if (access and access.user is None) or (stated and stated.who == "anyone"):
        return
    if access is None or stated is None or stated.who == "operator":
        raise Refusal("forbidden", "Only the operator may use this route.")
    if stated.resource is None or stated.action in (None, "create_run"):
        return  # `Service.accept` asks for each run, however it arrives
    assert stated.action
    value = await _value(request, stated)
    thread_id = _thread_named(request)
    if thread_id is not None:
        value["thread_id"] = thread_id
    access = await access.ask(stated.resource, stated.action, value)
    await _take_changes(request, _CHANGEABLE.get((stated.resource, stated.action), ()), access.value)
    if stated.action == "create" and value.get("if_exists") == "do_nothing":  # the reply may be what exists
        named: Json = {name: value[name] for name in ("thread_id", "assistant_id") if name in value}
        access = replace(access, reading=(await access.ask(stated.resource, "read", named)).filter)
    request.scope["access"] = access
    if request.query_params.get("cancel_on_disconnect", "0").lower() not in ("0", "false"):
        await request.app.state.service.seen_with(access).allowed_to("update", thread_id or "")
    if thread_id is not None:
        if stated.resource != "threads":
            access = await access.ask("threads", "read", {"thread_id": thread_id})
        head = await off_loop(request.app.state.service.threads.get, thread_id)
        if not (access.sees_thread(head) if head else stated.may_be_new):
            raise NoSuchThread(thread_id)


async def _take_changes(request: Request, names: Sequence[str], value: Json) -> None:
    """The request keeps its parsed JSON, and FastAPI makes the route's body of that after this check."""
    if names and await request.body() and isinstance(body := await request.json(), dict):
        body.update({name: value[name] for name in names if name in value})


def _thread_named(request: Request) -> str | None:
    """The API names a thread in the path, and the inspector in the query."""
    in_path = request.path_params.get("thread_id")
    thread_id = unquote(in_path) if in_path else request.query_params.get("thread")
    if thread_id and "\0" in thread_id:
        raise NoSuchThread(thread_id)
    return thread_id


async def _value(request: Request, stated: Rule) -> Json:
    """What the handler is shown: the request's own fields, under the names that `Auth.types` gives them."""
    body = await request.json() if await request.body() else None
    fields = body if isinstance(body, dict) else {}
    # A route reads its body or its query, and what it does not read must not mislead the handler.
    given = fields if body is not None and request.method != "GET" else dict(request.query_params)
    value = {**given, **{name: unquote(text) for name, text in request.path_params.items()}}
    if stated.resource == "crons":
        value["payload"] = fields
    if stated.resource == "store":
        name = {"search": "namespace_prefix", "list_namespaces": "prefix"}.get(
            stated.action or "", "namespace"
        )
        labels = value.pop(name, None) or ()
        labels = labels.split(".") if isinstance(labels, str) else labels
        if not (isinstance(labels, list | tuple) and all(isinstance(label, str) for label in labels)):
            raise Refusal("invalid", f"{name}: a namespace is a list of strings.")
        value["namespace"] = tuple(labels)
    return value
