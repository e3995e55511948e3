"""The routes under /assistants. Each served graph is one assistant."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from fastapi import APIRouter, Response

from retoma._runs.graphs import Served
from retoma._threads import configs
from retoma.graph import _json_schemas
from retoma.graph._inside import state_schema
from retoma.server import _shapes as shapes
from retoma.server._bodies import AssistantSearch, PathId
from retoma.server._errors import Refusal
from retoma.server._service import Reading, Service

router = APIRouter(prefix="/assistants", tags=["assistants"])


@router.post("/search")
def search_assistants(service: Reading, body: AssistantSearch) -> Response:
    """The served graphs, in the order in which they were named."""
    found = [
        assistant
        for assistant in (_assistant(service, served) for served in service.context.graphs.values())
        if body.graph_id in (None, assistant["graph_id"])
        and (body.name or "").lower() in assistant["name"].lower()
        and all(assistant["metadata"].get(name) == value for name, value in body.metadata.items())
    ]
    if field := body.sort_by:
        found.sort(key=lambda assistant: assistant[field], reverse=body.sort_order == "desc")
    end = body.offset + body.limit
    page = [shapes.selected(assistant, body.select) for assistant in found[body.offset : end]]
    return shapes.respond(page, {"X-Pagination-Next": str(end)} if end < len(found) else None)


@router.get("/{assistant_id}")
def get_assistant(service: Reading, assistant_id: PathId) -> Response:
    """By its id, or by its graph's name."""
    return shapes.respond(_assistant(service, service.graph(assistant_id)))


@router.get("/{assistant_id}/graph")
def get_graph(service: Reading, assistant_id: PathId, xray: str = "false") -> Response:
    """Nodes and edges. `xray` opens subgraphs: `true` for all, or a number of levels."""
    depth = (
        int(xray) if xray.isdecimal() and len(xray) < 9 else {"true": True, "false": False}.get(xray.lower())
    )
    if depth is None:
        raise Refusal("invalid", "xray is true, false or a number of levels.")
    return shapes.respond(shapes.plain(service.graph(assistant_id).graph.get_graph(xray=depth).to_json()))


@router.get("/{assistant_id}/schemas")
def get_schemas(service: Reading, assistant_id: PathId) -> Response:
    """JSON schemas. One is null if its type has none."""
    served = service.graph(assistant_id)
    name, graph = served.name, served.graph
    state = state_schema(graph)
    schemas = {
        "input_schema": graph.get_input_jsonschema,
        "output_schema": graph.get_output_jsonschema,
        "state_schema": lambda: _json_schemas.json_schema(f"{name}State", state),
        "context_schema": graph.get_context_jsonschema,
    }
    made = {key: _or_none(make) for key, make in schemas.items()}
    return shapes.respond({"graph_id": name, "config_schema": None, **made})


def _or_none(make: Callable[[], Any]) -> Any:
    try:
        return shapes.plain(make())
    except (TypeError, RuntimeError, NameError):  # pydantic's errors for a type that has no JSON form
        return None


def _assistant(service: Service, served: Served) -> dict[str, Any]:
    return {
        "assistant_id": served.assistant_id,
        "graph_id": served.name,
        "name": served.name,
        "description": None,
        "config": {},
        "context": {},
        "metadata": {"created_by": "system"},
        "version": 1,
        "created_at": configs.timestamp(service.started),
        "updated_at": configs.timestamp(service.started),
    }
