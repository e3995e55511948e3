"""The running node's config, store and stream writer, from anywhere inside it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from retoma._common.current import CURRENT, SCOPE_KEY, current, langchain_config
from retoma._common.left_out import missing_name
from retoma.runtime import get_runtime

if TYPE_CHECKING:
    from retoma.store.base import BaseStore
    from retoma.types import StreamWriter

__all__ = ["get_config", "get_store", "get_stream_writer"]


def get_config() -> Any:
    """The config of the running node, or of the LangChain runnable that runs inside it."""
    variable, scope = langchain_config(), CURRENT.get()
    if variable and (config := variable.get()):
        owner = config.get("configurable", {}).get(SCOPE_KEY)
        if scope is None or (owner and owner.task is scope.task):
            return config
    return current("get_config()").config()


def get_store() -> BaseStore:
    """The store given to `compile`, which is None if there was none."""
    return get_runtime().store  # type: ignore[return-value]


def get_stream_writer() -> StreamWriter:
    """A function that sends its argument to the `custom` stream."""
    return current("get_stream_writer()").write  # type: ignore[no-any-return]


if not TYPE_CHECKING:
    __getattr__ = missing_name(__name__)
