"""The plain values of a store: items, operations and settings."""

from __future__ import annotations

import builtins
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, NamedTuple, TypedDict


@dataclass(slots=True)
class Item:
    """A stored document, with its address and its times in UTC."""

    namespace: tuple[str, ...]
    key: str
    value: builtins.dict[str, Any]
    created_at: datetime
    updated_at: datetime

    def __post_init__(self) -> None:
        # So that `Item(**item.dict())` gives the item back.
        self.namespace = tuple(self.namespace)
        self.created_at, self.updated_at = _as_time(self.created_at), _as_time(self.updated_at)

    def __hash__(self) -> int:
        return hash((self.namespace, self.key))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Item):
            return NotImplemented
        return all(getattr(self, name) == getattr(other, name) for name in Item.__match_args__)

    def dict(self) -> builtins.dict[str, Any]:
        """The fields, with the namespace as a list and the times in ISO 8601."""
        return {
            "namespace": list(self.namespace),
            "key": self.key,
            "value": self.value,
            "created_at": self.created_at.isoformat(),
            "updated_at": self.updated_at.isoformat(),
        }


@dataclass(slots=True, eq=False)
class SearchItem(Item):
    """An item that a search found. `score` is its cosine similarity to the query, if it was ranked."""

    score: float | None = None

    def dict(self) -> builtins.dict[str, Any]:
        return {**Item.dict(self), "score": self.score}


def _as_time(value: datetime | str) -> datetime:
    return datetime.fromisoformat(value) if isinstance(value, str) else value


class GetOp(NamedTuple):
    """Read one item. Its result is an `Item` or `None`."""

    namespace: tuple[str, ...]
    key: str
    refresh_ttl: bool = True


class SearchOp(NamedTuple):
    """Find items under a prefix. Its result is a list of `SearchItem`."""

    namespace_prefix: tuple[str, ...]
    filter: dict[str, Any] | None = None
    limit: int = 10
    offset: int = 0
    query: str | None = None
    refresh_ttl: bool = True


class PutOp(NamedTuple):
    """Write an item, or delete it when `value` is `None`. `ttl` is in minutes. Its result is `None`."""

    namespace: tuple[str, ...]
    key: str
    value: dict[str, Any] | None
    index: Literal[False] | list[str] | None = None  # type: ignore[assignment]  # hides tuple.index
    ttl: float | None = None


NamespacePath = tuple[str, ...]
NamespaceMatchType = Literal["prefix", "suffix"]


class MatchCondition(NamedTuple):
    """How a namespace must start or end. The label `"*"` stands for any one label."""

    match_type: NamespaceMatchType
    path: NamespacePath


class ListNamespacesOp(NamedTuple):
    """List the namespaces that hold items. Its result is a sorted list of tuples."""

    match_conditions: tuple[MatchCondition, ...] | None = None
    max_depth: int | None = None
    limit: int = 100
    offset: int = 0


Op = GetOp | SearchOp | PutOp | ListNamespacesOp
Result = Item | list[Item] | list[SearchItem] | list[tuple[str, ...]] | None


class TTLConfig(TypedDict, total=False):
    """When items expire. Times are in minutes."""

    default_ttl: float | None
    refresh_on_read: bool
    sweep_interval_minutes: float | None
    omit_expired: bool  # for stores of your own: ours never return an expired item


class IndexConfig(TypedDict, total=False):
    """How items are embedded for semantic search. `fields` defaults to `["$"]`, the whole value."""

    embed: Any
    dims: int
    fields: list[str] | None
