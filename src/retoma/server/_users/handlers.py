"""Calls the handlers of a program's `langgraph_sdk.Auth`, whose underscored tables are meant for servers."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any
from uuid import UUID

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request

from retoma._common.secrets import redact
from retoma._runs.user import User
from retoma.server._errors import Refusal

logger = logging.getLogger("retoma.server")

Json = dict[str, Any]

_PARAMETERS: dict[str, Callable[[Request], Any]] = {
    "request": lambda request: request,
    "scope": lambda request: request.scope,
    "path": lambda request: request.scope["path"],
    "method": lambda request: request.method,
    "path_params": lambda request: request.path_params,
    "query_params": lambda request: dict(request.query_params),
    "headers": lambda request: dict(request.headers.raw),
    "authorization": lambda request: request.headers.get("authorization"),
}
_SHORTEST_CREDENTIAL = 8  # anything shorter is found in ordinary words
_IDS = ("thread_id", "run_id", "assistant_id", "cron_id")


class Handlers:
    def __init__(self, auth: Any) -> None:
        """Raises ValueError if `auth` could not recognise anyone."""
        from langgraph_sdk import Auth

        if not isinstance(auth, Auth):
            raise ValueError(f"it is a {type(auth).__name__}, not a langgraph_sdk.Auth")
        if auth._authenticate_handler is None:
            raise ValueError("it has no @auth.authenticate handler")
        self._auth = auth
        self._authenticate: Callable[..., Any] = auth._authenticate_handler
        self._wanted = []
        for name, parameter in inspect.signature(self._authenticate).parameters.items():
            if name in _PARAMETERS or name == "body":
                self._wanted.append(name)
            elif parameter.default is parameter.empty and parameter.kind != parameter.VAR_KEYWORD:
                known = ", ".join([*_PARAMETERS, "body"])
                raise ValueError(f"its authenticate handler takes `{name}`, and can take only: {known}")

    @property
    def reads_body(self) -> bool:
        return "body" in self._wanted or "request" in self._wanted

    async def authenticate(self, request: Request) -> User:
        credentials = _credentials(request)
        with self._refusing(401, credentials):
            arguments = {name: _PARAMETERS[name](request) for name in self._wanted if name != "body"}
            if "body" in self._wanted:
                is_json = "json" in request.headers.get("content-type", "") and await request.body()
                arguments["body"] = await request.json() if is_json else {}
            if inspect.iscoroutinefunction(self._authenticate):
                found = await self._authenticate(**arguments)
            else:
                found = await run_in_threadpool(self._authenticate, **arguments)
            user = _as_user(await found if inspect.isawaitable(found) else found)
        if not (user.identity and user.is_authenticated):
            raise Refusal("unauthorized", "These credentials belong to no user.")
        user.credentials = credentials - {user.identity}
        return user

    async def authorize(self, user: User, resource: str, action: str, value: Json) -> tuple[Json, Json]:
        """The value as the most specific handler leaves it, and that handler's filter."""
        metadata = value.get("metadata")
        value = {**value, "metadata": dict(metadata) if isinstance(metadata, dict) else {}}
        keys = ((resource, action), (resource, "*"), ("*", action))
        found = next(filter(None, map(self._auth._handlers.get, keys)), self._auth._global_handlers)
        if not found:
            return value, {}
        for name in _IDS:
            with suppress(KeyError, ValueError, TypeError, AttributeError):  # here an id may be any text
                value[name] = UUID(value[name]) if str(UUID(value[name])) == value[name] else value[name]
        context = self._auth.types.AuthContext(user.permissions, user, resource, action)
        with self._refusing(403, user.credentials):
            result = await found[-1](ctx=context, value=value)
        if result is False:
            raise Refusal("forbidden", f"You may not do this: {resource}.{action}.")
        if not (result is None or result is True or isinstance(result, dict)):
            raise TypeError(f"The handler of {resource}.{action} must return None, a bool or a filter.")
        value["metadata"] = value.get("metadata") or {}
        return value, result if isinstance(result, dict) else {}

    @contextmanager
    def _refusing(self, status: int, secrets: Collection[str]) -> Iterator[None]:
        """Handlers refuse by raising, and some by asserting."""
        try:
            yield
        except (self._auth.exceptions.HTTPException, HTTPException) as error:
            raise Refusal.of(error.status_code, str(error.detail), error.headers) from None
        except AssertionError as error:
            raise Refusal.of(status, str(error) or "Not allowed.") from None
        except Exception as error:  # as when it splits a header that is absent, or a library refuses a token
            said = redact(f"{type(error).__name__}: {error}", secrets)
            logger.warning("An auth handler failed, so a request was refused. %s", said)
            raise Refusal.of(status, "The request could not be checked. The server's log says why.") from None


def _credentials(request: Request) -> set[str]:
    sent = (request.headers.get(name, "").rpartition(" ")[2] for name in ("authorization", "x-api-key"))
    return {text for text in (*sent, *request.cookies.values()) if len(text) >= _SHORTEST_CREDENTIAL}


def _as_user(found: Any) -> User:
    """From an identity, a mapping or an object."""
    if isinstance(found, str):
        fields = {"identity": found}
    elif isinstance(found, Mapping):
        fields = dict(found)
    else:
        fields = {name: value for name, value in getattr(found, "__dict__", {}).items() if name[0] != "_"}
        for name in ("identity", "display_name", "is_authenticated", "permissions"):
            with suppress(AttributeError, NotImplementedError):
                fields[name] = getattr(found, name)
    identity = fields["identity"] = "" if fields.get("identity") is None else str(fields["identity"])
    if redact(identity) != identity:
        raise ValueError("The identity looks like a secret, and identities are stored. Return a user's id.")
    defaults = {"display_name": identity, "is_authenticated": True}
    return User({**defaults, **fields, "permissions": list(fields.get("permissions") or ())})
