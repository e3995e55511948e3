"""The config and the context that a server's run is given: its own, over those of its assistant.

A graph that was written for LangGraph's server may look for a setting in `configurable` or in the context,
whichever the client has used. So for such a graph each is filled from the other.
"""

from __future__ import annotations

from retoma._engine.options import PLACE, merge_configs
from retoma._runs.graphs import Served
from retoma._runs.request import Secrets, WorkRequest
from retoma.graph._factories import declared, is_made_per_run

_NOT_MIRRORED = ("__", "langgraph_auth")


def settings_of(request: WorkRequest, served: Served, secrets: Secrets | None = None) -> Secrets:
    """With the `secrets` that the stored request lacks, if they are given."""
    saved, whole = request.assistant or {}, secrets or Secrets()
    layers = [
        Secrets(saved.get("config"), saved.get("context") or None),
        Secrets(whole.config or request.config, whole.context or request.context),
    ]
    if served.langgraph_defaults:
        layers = [_mirrored(layer) for layer in layers]
    labels = {"run_id": request.key, **request.labels}
    own = {"metadata": labels, "configurable": labels if served.langgraph_defaults else None}
    given = (layer.config for layer in layers)
    config = merge_configs({"metadata": request.metadata}, *given, request.caller, whole.caller, own)
    contexts = [layer.context for layer in layers if layer.context is not None]
    if not contexts:
        return Secrets(config)
    context = {name: value for context in contexts for name, value in context.items()}
    if served.langgraph_defaults and not is_made_per_run(served.graph):
        context = declared(context, served.graph)  # the rest is in `configurable`
    return Secrets(config, context)


def _mirrored(given: Secrets) -> Secrets:
    shared = {
        name: value
        for name, value in (given.context or {}).items()
        if name not in PLACE and name != "thread_id" and not name.startswith(_NOT_MIRRORED)
    }
    config = merge_configs({"configurable": shared}, given.config)
    return Secrets(config, {**config["configurable"], **(given.context or {})} or given.context)
