"""From a run's row to its submission, and to what this process adds when it makes the run itself."""

from __future__ import annotations

from typing import Any, NamedTuple

from retoma._engine.options import TARGET_KEY, merge_configs
from retoma._runs.dispatch import Dispatcher
from retoma._runs.submitting import Order
from retoma._secrets import secret_values
from retoma.server._context import Served, assistant_id
from retoma.server._run_table import Json, Run
from retoma.types import Command, Send

_ARGUMENTS = ("context", "interrupt_before", "interrupt_after")
_SECRETS_KEY = "__retoma_secrets"
"""Under `configurable`, where the engine looks for what to mask in stored errors: the context's secrets."""


class Workers(NamedTuple):
    dispatcher: Dispatcher
    queue: str | None
    names: dict[str, str]  # from a served graph's name to the one that workers know


def order(run: Run, given: Json, workers: Workers | None) -> Order:
    settings = run.settings
    return Order(
        run.thread,
        _as_input(given),
        workers.names.get(run.graph, run.graph) if workers else run.graph,
        workers.queue if workers else None,
        run.id,
        merge_configs(_config(run, settings["config"]), {"checkpoint_id": settings["checkpoint_id"]}),
        limits=settings["budget"],
        restart=True,
        arguments={name: settings[name] for name in _ARGUMENTS if settings[name] is not None},
    )


def local_config(run: Run, served: Served, private: Json | None) -> Json:
    """`private` has the request's whole config and context, if the stored ones lack a secret."""
    if private is None:
        return {"configurable": {TARGET_KEY: served.target}}
    own = {TARGET_KEY: served.target, _SECRETS_KEY: secret_values({"configurable": private["context"]})}
    return merge_configs(_config(run, private["config"]), own)


def _as_input(given: Json) -> Any:
    if not (command := given["command"]):
        return given["input"]
    goto = [
        to if isinstance(to, str) else Send(to["node"], to.get("input")) for to in command.get("goto", ())
    ]
    update = command.get("update")
    update = [tuple(pair) for pair in update] if isinstance(update, list) else update
    return Command(update=update, goto=goto, **{key: command[key] for key in command.keys() & {"resume"}})


def _config(run: Run, config: Json) -> Json:
    names = {"run_id": run.id, "graph_id": run.graph, "assistant_id": assistant_id(run.graph)}
    return merge_configs({"metadata": run.settings["metadata"]}, config, {"metadata": names})
