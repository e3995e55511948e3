"""What every cache offers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

__all__ = ["BaseCache", "FullKey", "Namespace"]

ValueT = TypeVar("ValueT")
_T = TypeVar("_T")

Namespace = tuple[str, ...]
FullKey = tuple[Namespace, str]


class BaseCache(ABC, Generic[ValueT]):
    """Values under `(namespace, key)`. The async methods run the sync ones in a thread unless overridden."""

    def __init__(self, *, serde: object = None) -> None:
        if serde is not None:
            raise TypeError(
                f"{type(self).__name__} takes no serde=: values are stored by retoma's own codec. "
                "Teach it a type with retoma.register_type."
            )

    @abstractmethod
    def get(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        """The values of those keys that are present and have not expired."""

    @abstractmethod
    def set(self, pairs: Mapping[FullKey, tuple[ValueT, float | None]]) -> None:
        """Store each `(value, ttl)`. The ttl is in seconds; `None` never expires."""

    @abstractmethod
    def clear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        """Empty exactly these namespaces, or the whole cache when given `None`."""

    async def aget(self, keys: Sequence[FullKey]) -> dict[FullKey, ValueT]:
        return await self._offload(self.get, keys)

    async def aset(self, pairs: Mapping[FullKey, tuple[ValueT, float | None]]) -> None:
        await self._offload(self.set, pairs)

    async def aclear(self, namespaces: Sequence[Namespace] | None = None) -> None:
        await self._offload(self.clear, namespaces)

    async def _offload(self, method: Callable[[Any], _T], argument: object) -> _T:
        import asyncio

        return await asyncio.to_thread(method, argument)
