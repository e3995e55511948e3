"""A checkpoint in the terms that users see: configs, metadata and questions."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice
from typing import Any

from retoma._journal import ids
from retoma._journal.backend import Backend
from retoma._journal.codec import decode
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame
from retoma._journal.reader import Reader, View, unknown_checkpoint
from retoma._journal.records import Asked
from retoma.types import Interrupt

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def thread_id_of(config: Mapping[str, Any] | None) -> str:
    thread_id = ((config or {}).get("configurable") or {}).get("thread_id")
    if thread_id is None or thread_id == "":
        raise ValueError(
            "A graph with a checkpointer needs to know its thread: "
            'pass a config such as {"configurable": {"thread_id": "1"}}.'
        )
    text = str(thread_id)
    if not text.isprintable() and ("\0" in text or text != text.encode(errors="replace").decode()):
        raise ValueError(f"A thread id must be Unicode text with no NUL character, not {text!r}.")
    return text


def checkpoint_id_of(config: Mapping[str, Any] | None) -> str | None:
    checkpoint_id = ((config or {}).get("configurable") or {}).get("checkpoint_id")
    return str(checkpoint_id) if checkpoint_id else None


def namespace_of(config: Mapping[str, Any]) -> str:
    return str(config["configurable"].get("checkpoint_ns") or "")


def locate(backend: Backend, config: Mapping[str, Any]) -> View | None:
    """The checkpoint that a config names, or the head of its thread and namespace."""
    thread_id = thread_id_of(config)
    if checkpoint_id := checkpoint_id_of(config):
        return named(backend, thread_id, checkpoint_id)
    reader = Reader.open(backend, thread_id)
    return reader.head(namespace_of(config)) if reader else None


def named(backend: Backend, thread_id: str, checkpoint_id: str) -> View:
    reader = Reader.open(backend, thread_id)
    if reader is None:
        raise unknown_checkpoint(thread_id, checkpoint_id)
    return reader.view(checkpoint_id)


def history(
    backend: Backend,
    config: Mapping[str, Any],
    metadata: Mapping[str, Any] | None,
    before: Mapping[str, Any] | None,
    limit: int | None,
) -> Iterator[View]:
    """The checkpoints of a config's thread and namespace with this metadata, or the one that it names."""
    found: Iterable[View] = ()
    if checkpoint_id := checkpoint_id_of(config):
        found = [named(backend, thread_id_of(config), checkpoint_id)]
    elif reader := Reader.open(backend, thread_id_of(config)):
        found = reader.history(namespace_of(config), before=checkpoint_id_of(before), limit=limit)
    yield from matching(found, metadata, limit)


def matching(found: Iterable[View], wanted: Mapping[str, Any] | None, limit: int | None) -> Iterator[View]:
    return islice(filter(lambda view: _has_metadata(view, wanted), found), limit)


def timestamp(at: int) -> str:
    seconds, fraction = divmod(at, 1_000_000)
    return f"{_second(seconds)}.{fraction:06}+00:00" if fraction else f"{_second(seconds)}+00:00"


@lru_cache(16)  # a long thread has thousands of records in each
def _second(seconds: int) -> str:
    return (_EPOCH + timedelta(seconds=seconds)).isoformat().removesuffix("+00:00")


def parents(fold: Fold, frame: Frame) -> dict[str, str | None]:
    return {fold.namespace(parent): parent.checkpoint_id for parent in reversed([*fold.ancestors(frame)])}


def config_of(fold: Fold, frame: Frame, checkpoint_id: str | None = None) -> dict[str, Any]:
    namespace, checkpoint_id = fold.namespace(frame), checkpoint_id or frame.checkpoint_id
    where: dict[str, Any] = {
        "thread_id": fold.thread_id,
        "checkpoint_ns": namespace,
        "checkpoint_id": checkpoint_id,
    }
    if frame.parent:
        where["checkpoint_map"] = {**parents(fold, frame), namespace: checkpoint_id}
    return {"configurable": where}


def parent_config_of(fold: Fold, frame: Frame) -> dict[str, Any] | None:
    if frame.checkpoint is None or (parent := frame.checkpoint.parent) is None:
        return None
    return config_of(fold, frame, ids.checkpoint_id(parent[0], frame.id, parent[1]))


def metadata_of(fold: Fold, frame: Frame) -> dict[str, Any]:
    assert frame.checkpoint is not None
    own = {"source": frame.checkpoint.source, "step": frame.checkpoint.step, "parents": parents(fold, frame)}
    return {**own, **frame.checkpoint.metadata, **own}


def _has_metadata(view: View, wanted: Mapping[str, Any] | None) -> bool:
    if not wanted:
        return True
    metadata = metadata_of(view.fold, view.frame)
    return all(metadata.get(key) == value for key, value in wanted.items())


def as_interrupt(seed: str, question: Asked, read: Callable[[bytes], Any] = decode) -> Interrupt:
    key, value, schema = question
    return Interrupt(read(value), ids.public_id(seed, key), response_schema=read(schema))
