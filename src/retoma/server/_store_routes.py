"""The routes for the store, which is the one that the served graphs are given."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from pydantic import Field

from retoma._common.secrets import redact
from retoma.errors import RetomaError
from retoma.server import _shapes as shapes
from retoma.server._bodies import Body, Json, Limit, Offset, Positive
from retoma.server._errors import Refusal
from retoma.server._service import Service, Writing
from retoma.server._users import rule
from retoma.store.base import NOT_PROVIDED, BaseStore, Item

router = APIRouter(prefix="/store", tags=["store"])

_LONGEST_PLACE = 2000  # bytes of a namespace and a key; Postgres can index little more


class Place(Body):
    namespace: list[str]
    key: str


class NewItem(Place):
    value: Json
    index: Literal[False] | list[str] | None = Field(default=None, description="The fields to embed.")
    ttl: Annotated[float, Field(gt=0, strict=True)] | None = Field(default=None, description="In minutes.")


class ItemSearch(Body):
    namespace_prefix: tuple[str, ...] = ()
    filter: Json | None = None
    query: str | None = None
    limit: Limit = 10
    offset: Offset = 0
    refresh_ttl: bool | None = None


class NamespaceSearch(Body):
    prefix: tuple[str, ...] = ()
    suffix: tuple[str, ...] = ()
    max_depth: Positive | None = None
    limit: Limit = 100
    offset: Offset = 0


@router.put("/items", status_code=204)
@rule("store", "put")
async def put_item(service: Writing, body: NewItem) -> None:
    """Write or replace it. It is in the database before the reply."""
    namespace = service.access.namespace(body.namespace)
    if len(".".join([*map(str, namespace), body.key]).encode(errors="replace")) > _LONGEST_PLACE:
        raise Refusal("invalid", f"A namespace and a key take at most {_LONGEST_PLACE:,} bytes together.")
    ttl = NOT_PROVIDED if body.ttl is None else body.ttl
    with _store_of(service) as store:
        await store.aput(namespace, body.key, body.value, body.index, ttl=ttl)


@router.get("/items")
@rule("store", "get")
async def get_item(
    service: Writing, key: str, namespace: str = "", refresh_ttl: bool | None = None
) -> Response:
    """The item, or null. The labels of `namespace` are joined by dots."""
    labels = service.access.namespace(namespace.split(".") if namespace else ())
    with _store_of(service) as store:
        item = await store.aget(labels, key, refresh_ttl=refresh_ttl)
    return shapes.respond(None if item is None else _shown(item))


@router.delete("/items", status_code=204)
@rule("store", "delete")
async def delete_item(service: Writing, body: Place) -> None:
    with _store_of(service) as store:
        await store.adelete(service.access.namespace(body.namespace), body.key)


@router.post("/items/search")
@rule("store", "search")
async def search_items(service: Writing, body: ItemSearch) -> Response:
    """Those at or below a prefix: the newest first or, with a `query`, the closest in meaning."""
    with _store_of(service) as store:
        items = await store.asearch(
            service.access.namespace(body.namespace_prefix),
            query=body.query,
            filter=body.filter,
            limit=body.limit,
            offset=body.offset,
            refresh_ttl=body.refresh_ttl,
        )
    return shapes.respond({"items": [_shown(item) | {"score": item.score} for item in items]})


@router.post("/namespaces")
@rule("store", "list_namespaces")
async def list_namespaces(service: Writing, body: NamespaceSearch) -> Response:
    with _store_of(service) as store:
        found = await store.alist_namespaces(
            prefix=service.access.namespace(body.prefix),
            suffix=body.suffix,
            max_depth=body.max_depth,
            limit=body.limit,
            offset=body.offset,
        )
    return shapes.respond({"namespaces": found})


@contextmanager
def _store_of(service: Service) -> Iterator[BaseStore]:
    """The store checks its own arguments, and what it raises in the block becomes a refusal."""
    assert service.context.store is not None  # only a read-only server has none
    try:
        yield service.context.store
    except (RetomaError, Refusal):
        raise
    except (ValueError, TypeError, NotImplementedError) as error:
        raise Refusal("invalid", redact(str(error))) from None
    except Exception as error:
        why = redact(f"{type(error).__name__}: {error}")
        raise Refusal("unavailable", f"The store or its embedder failed. {why}") from None


def _shown(item: Item) -> dict[str, Any]:
    return {
        "namespace": item.namespace,
        "key": item.key,
        "value": shapes.plain(item.value),
        "created_at": item.created_at.isoformat(),
        "updated_at": item.updated_at.isoformat(),
    }
