"""The routes under /assistants. Each served graph has one of its own, and clients add others."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any
from uuid import uuid4

from fastapi import APIRouter, Response

from retoma._common.containment import contains
from retoma._common.reporting import listed
from retoma._runs.assistants import Assistant
from retoma._runs.live import off_loop
from retoma._runs.thread_table import Search
from retoma.graph import _json_schemas
from retoma.graph._compiled import CompiledGraph
from retoma.graph._factories import DESCRIBING
from retoma.graph._inside import state_schema, subgraphs_of
from retoma.server import _deleting as deleting
from retoma.server import _settings
from retoma.server import _shapes as shapes
from retoma.server._bodies import (
    AssistantFilter,
    AssistantPatch,
    AssistantSearch,
    NewAssistant,
    PathId,
    Version,
    VersionQuery,
)
from retoma.server._errors import Refusal
from retoma.server._service import Reading, Service, Writing
from retoma.server._users import rule

router = APIRouter(prefix="/assistants", tags=["assistants"])


@router.post("")
@rule("assistants", "create")
def create_assistant(service: Writing, body: NewAssistant) -> Response:
    """A graph with saved settings, which each of its runs starts from."""
    blank = Assistant(body.assistant_id or str(uuid4()), body.graph_id, "Untitled")
    if not service.assistants.create(_change(service, body)(blank)):
        taken = service.assistants.get(blank.id)
        if body.if_exists == "raise" or not (taken and service.sees_assistant(taken)):
            raise Refusal("conflict", f"Assistant {blank.id!r} exists already.")
    return get_assistant(service, blank.id)


@router.post("/search")
@rule("assistants", "search")
def search_assistants(service: Reading, body: AssistantSearch) -> Response:
    """The newest first, and last the graphs' own, in the order in which those were named."""
    found = [shapes.assistant(assistant) for assistant in _matching(service, body)]
    if field := body.sort_by:
        found.sort(key=lambda assistant: assistant[field], reverse=body.sort_order == "desc")
    end = body.offset + body.limit
    page = [shapes.selected(assistant, body.select) for assistant in found[body.offset : end]]
    return shapes.page(page, body.offset, has_more=end < len(found))


@router.post("/count")
@rule("assistants", "search")
def count_assistants(service: Reading, body: AssistantFilter) -> Response:
    return shapes.respond(len(_matching(service, body)))


@router.get("/{assistant_id}")
@rule("assistants", "read")
def get_assistant(service: Reading, assistant_id: PathId) -> Response:
    """By its id, or by its graph's name."""
    return shapes.respond(shapes.assistant(service.assistant(assistant_id)))


@router.patch("/{assistant_id}")
@rule("assistants", "update")
def update_assistant(service: Writing, assistant_id: PathId, body: AssistantPatch) -> Response:
    """Make a new version the current one. Metadata is merged, and a config or a context is replaced."""
    found = _to_change(service, assistant_id)
    if found.is_a_graphs_own and body.graph_id not in (None, found.graph):
        raise Refusal("invalid", f"This is the assistant of {found.graph!r}. Create one for another graph.")
    updated = service.assistants.update(found, _change(service, body))
    return shapes.respond(shapes.assistant(updated or service.assistant(assistant_id)))


@router.delete("/{assistant_id}", status_code=204)
@rule("assistants", "delete")
async def delete_assistant(service: Writing, assistant_id: PathId, delete_threads: bool = False) -> None:
    """With all its versions. Runs that were accepted already keep its settings."""
    found = await off_loop(_to_change, service, assistant_id)
    if found.is_a_graphs_own and found.graph in service.context.graphs:
        raise Refusal("conflict", f"The assistant of {found.graph!r} stays for as long as that is served.")
    if delete_threads:
        heads = await off_loop(service.threads.search, Search(metadata={"assistant_id": found.id}))
        await deleting.prune(service, [head.id for head in heads], "delete")
    await off_loop(service.assistants.delete, found)


@router.post("/{assistant_id}/versions")
@rule("assistants", "read")
def list_versions(service: Reading, assistant_id: PathId, body: VersionQuery | None = None) -> Response:
    """The newest first."""
    body = body or VersionQuery()
    versions = service.assistants.versions(service.assistant(assistant_id))
    found = [one for one in versions if contains(one.metadata, body.metadata)]
    page = found[body.offset : body.offset + body.limit]
    return shapes.respond([shapes.assistant(one._replace(created=one.updated)) for one in page])


@router.post("/{assistant_id}/latest")
@rule("assistants", "update")
def set_current_version(service: Writing, assistant_id: PathId, body: Version) -> Response:
    versions = service.assistants.versions(_to_change(service, assistant_id))
    chosen = next((one for one in versions if one.version == body.version), None)
    if chosen is None or not service.sees_assistant(chosen):
        raise Refusal("not_found", f"Assistant {assistant_id!r} has no version {body.version}.")
    service.assistants.make_current(chosen)
    return shapes.respond(shapes.assistant(chosen))


@router.get("/{assistant_id}/graph")
@rule("assistants", "read")
async def get_graph(service: Reading, assistant_id: PathId, xray: str = "false") -> Response:
    """Nodes and edges. `xray` opens subgraphs: `true` for all, or a number of levels."""
    depth = (
        int(xray) if xray.isdecimal() and len(xray) < 9 else {"true": True, "false": False}.get(xray.lower())
    )
    if depth is None:
        raise Refusal("invalid", "xray is true, false or a number of levels.")
    return await _describe(service, assistant_id, lambda _, graph: graph.get_graph(xray=depth).to_json())


@router.get("/{assistant_id}/schemas")
@rule("assistants", "read")
async def get_schemas(service: Reading, assistant_id: PathId) -> Response:
    """JSON schemas. One is null if its type has none."""
    return await _describe(service, assistant_id, _schemas)


@router.get("/{assistant_id}/subgraphs")
@rule("assistants", "read")
async def get_subgraphs(service: Reading, assistant_id: PathId, recurse: bool = False) -> Response:
    """The schemas of each, by its namespace."""
    return await get_subgraphs_at(service, assistant_id, "", recurse)


@router.get("/{assistant_id}/subgraphs/{namespace}")
@rule("assistants", "read")
async def get_subgraphs_at(
    service: Reading, assistant_id: PathId, namespace: PathId, recurse: bool = False
) -> Response:
    def describe(name: str, graph: CompiledGraph) -> dict[str, Any]:
        found = subgraphs_of(graph, namespace=namespace or None, recurse=recurse)
        return {path: _schemas(name, inner) for path, inner in found}

    return await _describe(service, assistant_id, describe)


def _matching(service: Service, wanted: AssistantFilter) -> list[Assistant]:
    return [
        assistant
        for assistant in service.assistants.all()
        if service.sees_assistant(assistant)
        and wanted.graph_id in (None, assistant.graph)
        and (wanted.name or "").lower() in assistant.name.lower()
        and contains(assistant.metadata, wanted.metadata)
        and (assistant.is_a_graphs_own or contains(assistant.metadata, service.access.searched({})))
    ]


def _to_change(service: Service, assistant_id: str) -> Assistant:
    found = service.assistant(assistant_id)
    if found.is_a_graphs_own and service.access.user is not None:
        raise Refusal("forbidden", f"All users share the assistant of {found.graph!r}. Create your own.")
    return found


def _change(service: Service, body: AssistantPatch) -> Callable[[Assistant], Assistant]:
    """Checked before anything is written."""
    if body.graph_id is not None and body.graph_id not in (graphs := service.context.graphs):
        raise Refusal("not_found", f"There is no graph {body.graph_id!r}. The graphs are: {listed(graphs)}.")
    config = body.config and body.config.model_dump(exclude_defaults=True)
    _settings.check_to_keep(config, body.context)
    given = {"graph": body.graph_id, "name": body.name, "description": body.description}
    given |= {"config": config, "context": body.context}  # type: ignore[dict-item]
    fields: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    metadata = _settings.masked(service.access.stamped(body.metadata))
    return lambda old: old._replace(**fields, metadata={**old.metadata, **metadata})


async def _describe(
    service: Service, assistant_id: str, describe: Callable[[str, CompiledGraph], Any]
) -> Response:
    assistant = await off_loop(service.assistant, assistant_id)
    async with service.graph_for(assistant.request(""), DESCRIBING) as graph:
        return shapes.respond(shapes.plain(await off_loop(describe, assistant.graph, graph)))


def _schemas(name: str, graph: CompiledGraph) -> dict[str, Any]:
    state = state_schema(graph)
    schemas = {
        "input_schema": graph.get_input_jsonschema,
        "output_schema": graph.get_output_jsonschema,
        "state_schema": lambda: _json_schemas.json_schema(f"{name}State", state),
        # Older clients build their forms from the first of these.
        "config_schema": graph.get_context_jsonschema,
        "context_schema": graph.get_context_jsonschema,
    }
    return {"graph_id": name, **{key: _or_none(make) for key, make in schemas.items()}}


def _or_none(make: Callable[[], Any]) -> Any:
    try:
        return make()
    except (TypeError, RuntimeError, NameError):  # pydantic's errors for a type that has no JSON form
        return None
