"""LangGraph's private keys of `configurable`, and its helpers for configs.

A task's config has only the runtime's. Libraries reach the others through `get_config`, which adds them.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any

from retoma import config as own
from retoma._common.current import CURRENT, SCOPE_KEY, langchain_config
from retoma._engine import midcall
from retoma._engine.options import merge_configs, recursion_limit
from retoma._engine.request import RunRequest
from retoma._running.scope import Scope
from retoma._running.server_info import ServerInfo as ServerInfo
from retoma.runtime import Runtime

CONF = "configurable"
CONFIG_KEY_READ = "__pregel_read"
CONFIG_KEY_SEND = "__pregel_send"
CONFIG_KEY_RUNTIME = "__pregel_runtime"


def get_config() -> Any:
    """The config of the running node, or of the LangChain runnable that runs inside it."""
    config = own.get_config()
    if (scope := _scope_of(config)) is None:
        return config
    private = {
        CONFIG_KEY_READ: partial(midcall.read, scope),
        CONFIG_KEY_SEND: partial(midcall.send, scope),
        CONFIG_KEY_RUNTIME: runtime_of(config),
    }
    return patch_configurable(config, private)


def get_store() -> Any:
    """The store given to `compile`, or the one that a library has put in the config."""
    return get_runtime().store


def get_runtime(context_schema: Any = None) -> Runtime[Any]:
    """The running node's `Runtime`, or the one that a library has put in the config."""
    scope = CURRENT.get()
    return scope.runtime() if scope else runtime_of(own.get_config())


def adopt_runtime(request: RunRequest) -> None:
    """A run takes from the runtime in its config whatever it was not given itself."""
    given = request.config[CONF].get(CONFIG_KEY_RUNTIME)
    for name in ("context", "store", "server_info") if given else ():
        if getattr(request, name) is None:
            setattr(request, name, getattr(given, name))


def runtime_of(config: Mapping[str, Any]) -> Runtime[Any]:
    """In a task, its own runtime. Work in the background, as langmem's, brings one in its config."""
    given: Runtime[Any] | None = config.get(CONF, {}).get(CONFIG_KEY_RUNTIME)
    scope = CURRENT.get() if given else _scope_of(config)
    return scope.runtime() if scope else given or Runtime()


def running_scope(caller: str) -> Scope:
    scope: Scope | None = _scope_of(ensure_config())
    if scope is None:
        raise RuntimeError(f"{caller} was called outside a graph. Call it in a node or a tool.")
    return scope


def _scope_of(config: Mapping[str, Any]) -> Any:
    return CURRENT.get() or config.get(CONF, {}).get(SCOPE_KEY)


def patch_configurable(config: Mapping[str, Any] | None, patch: Mapping[str, Any]) -> dict[str, Any]:
    config = config or {}
    return {**config, CONF: {**config.get(CONF, {}), **patch}}


def ensure_config(*configs: Mapping[str, Any] | None) -> dict[str, Any]:
    """A config with every usual key: these, over the one that LangChain hands down."""
    variable = langchain_config()
    merged = merge_configs(variable.get() if variable else None, *configs)
    return {
        "tags": [],
        "metadata": {},
        "callbacks": None,
        "recursion_limit": recursion_limit(merged),
        **merged,
    }
