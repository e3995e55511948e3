"""Any embedder behind the four methods of LangChain's `Embeddings`, for sync and async callers alike."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable, Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from retoma.store.base._paths import get_text_at_path, tokenize_path

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

__all__ = ["AEmbeddingsFunc", "EmbeddingsFunc", "ensure_embeddings", "get_text_at_path", "tokenize_path"]

EmbeddingsFunc = Callable[[list[str]], Sequence[Sequence[float]]]
AEmbeddingsFunc = Callable[[list[str]], Awaitable[Sequence[Sequence[float]]]]

_METHODS = ("embed_documents", "embed_query", "aembed_documents", "aembed_query")


def ensure_embeddings(embed: Any) -> Any:
    """Adapt a sync or async function of a list of texts, or a `"provider:model"` name, to `Embeddings`."""
    if isinstance(embed, str):
        return _by_name(embed)
    if all(hasattr(embed, method) for method in _METHODS):
        return embed
    if hasattr(embed, "embed_documents"):
        return _Adapter(embed.embed_documents, getattr(embed, "embed_query", None))
    if callable(embed):
        return _Adapter(embed)
    raise TypeError(
        f"The index needs 'embed': LangChain Embeddings, or a function from a list of texts to a list of "
        f"vectors. Got {type(embed).__name__}."
    )


class _Adapter:
    def __init__(self, documents: Callable[[list[str]], Any], query: Callable[[str], Any] | None = None):
        self._documents, self._query = documents, query

    def embed_documents(self, texts: list[str]) -> Any:
        return _call(self._documents, texts)

    def embed_query(self, text: str) -> Any:
        return _call(self._query, text) if self._query else self.embed_documents([text])[0]

    async def aembed_documents(self, texts: list[str]) -> Any:
        return await _acall(self._documents, texts)

    async def aembed_query(self, text: str) -> Any:
        return await _acall(self._query, text) if self._query else (await self.aembed_documents([text]))[0]


def _call(function: Callable[[Any], Any], argument: object) -> Any:
    result = function(argument)
    if not isinstance(result, Awaitable):
        return result
    import asyncio

    return asyncio.run_coroutine_threadsafe(_settle(result), _background_loop(os.getpid())).result()


async def _acall(function: Callable[[Any], Any], argument: object) -> Any:
    import asyncio
    import inspect

    if inspect.iscoroutinefunction(function):
        return await function(argument)
    return await _settle(await asyncio.to_thread(function, argument))


async def _settle(result: Any) -> Any:
    return await result if isinstance(result, Awaitable) else result


@cache
def _background_loop(pid: int) -> AbstractEventLoop:
    """One loop for each process: an async HTTP client breaks when the loop of its last call has closed."""
    import asyncio
    import threading

    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="retoma-embed", daemon=True).start()
    return loop


def _by_name(name: str) -> Any:
    try:
        embeddings = import_module("langchain.embeddings")
    except ImportError as error:
        raise ImportError(
            f"Naming the embedder ({name!r}) needs the `langchain` package and the provider's. "
            "Install them, or pass an Embeddings object or a function."
        ) from error
    return embeddings.init_embeddings(name)
