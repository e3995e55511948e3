"""What every checkpointer offers: read-only views of threads, and their upkeep."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Self, TypeAlias

from retoma._db.keys import of_serializer
from retoma._io.drivers import Emit, Program, aiterate, arun, iterate, run
from retoma._journal import ids
from retoma._journal.backend import Backend
from retoma._journal.codec import decode
from retoma._journal.log import Log, holding
from retoma._journal.reader import Reader, View
from retoma._journal.travel import source_reader
from retoma._threads import configs
from retoma.checkpoint.serde.encrypted import EncryptedSerializer

__all__ = ["BaseCheckpointSaver", "Checkpoint", "CheckpointMetadata", "CheckpointTuple"]

Checkpoint: TypeAlias = dict[str, Any]
"""With the keys `v`, `id`, `ts` and `channel_values`."""
CheckpointMetadata: TypeAlias = dict[str, Any]
"""With the keys `source`, `step` and `parents`, and the run's own scalar metadata."""
_Config: TypeAlias = Mapping[str, Any]
_Strategy: TypeAlias = Literal["keep_latest", "delete"]


class CheckpointTuple(NamedTuple):
    config: Any
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    parent_config: Any = None
    pending_writes: list[tuple[str, str, Any]] | None = None


class BaseCheckpointSaver:
    """The base of retoma's checkpointers. Each serves sync and async runs alike.

    It is not an extension point: a saver has to fence out stale writers and store deltas, which
    LangGraph's `put` interface cannot express.
    """

    _backend: Backend

    def __init__(self, *, serde: EncryptedSerializer | None = None) -> None:
        self._key = of_serializer(serde)
        if serde is not None and self._key is None:
            raise TypeError(
                "retoma has one storage format, so serde= takes only an EncryptedSerializer. "
                "Teach it a class of your own with retoma.register_type."
            )

    def __class_getitem__(cls, item: Any) -> type[Self]:
        return cls

    def get(self, config: _Config) -> Checkpoint | None:
        found = self.get_tuple(config)
        return found.checkpoint if found else None

    async def aget(self, config: _Config) -> Checkpoint | None:
        found = await self.aget_tuple(config)
        return found.checkpoint if found else None

    def get_tuple(self, config: _Config) -> CheckpointTuple | None:
        """The checkpoint that `config` names, or its thread's latest."""
        return run(self._get(config))

    async def aget_tuple(self, config: _Config) -> CheckpointTuple | None:
        return await arun(self._get(config))

    def list(
        self,
        config: _Config | None,
        *,
        filter: _Config | None = None,
        before: _Config | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        """Checkpoints, newest first: of one namespace, of one thread, or with no config of all."""
        return iterate(self._list(config, filter, before, limit))

    def alist(
        self,
        config: _Config | None,
        *,
        filter: _Config | None = None,
        before: _Config | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        return aiterate(self._list(config, filter, before, limit))

    def delete_thread(self, thread_id: str) -> None:
        """Remove a thread, unless it is running."""
        run(self._prune([thread_id], "delete"))

    async def adelete_thread(self, thread_id: str) -> None:
        await arun(self._prune([thread_id], "delete"))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        """Copy a thread, recorded effects included, to a new id."""
        run(self._copy(source_thread_id, target_thread_id))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await arun(self._copy(source_thread_id, target_thread_id))

    def prune(self, thread_ids: Sequence[str], *, strategy: _Strategy = "keep_latest") -> None:
        """Drop the threads' history and keep all that a resume needs; or with "delete", the threads."""
        run(self._prune(thread_ids, strategy))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: _Strategy = "keep_latest") -> None:
        await arun(self._prune(thread_ids, strategy))

    def close(self) -> None:
        self._backend.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await arun(self._backend.read(self.close))

    def _get(self, config: _Config) -> Program[CheckpointTuple | None]:
        view = yield from self._backend.read(lambda: configs.locate(self._backend, config))
        return _as_tuple(view) if view else None

    def _list(
        self, config: _Config | None, wanted: _Config | None, before: _Config | None, limit: int | None
    ) -> Program[None]:
        found = self._views(config, wanted, before, limit)
        while view := (yield from self._backend.read(lambda: next(found, None))):
            yield Emit(_as_tuple(view))

    def _views(
        self, config: _Config | None, wanted: _Config | None, before: _Config | None, limit: int | None
    ) -> Iterator[View]:
        if config and ("checkpoint_ns" in config.get("configurable", {}) or configs.checkpoint_id_of(config)):
            return configs.history(self._backend, config, wanted, before, limit)
        return configs.matching(self._in_all_namespaces(config, before), wanted, limit)

    def _in_all_namespaces(self, config: _Config | None, before: _Config | None) -> Iterator[View]:
        older_than = configs.checkpoint_id_of(before)
        if config is None:
            for thread in self._backend.all_threads():
                yield from Reader(self._backend, thread).history_of_all(before=older_than)
        elif reader := Reader.open(self._backend, configs.thread_id_of(config)):
            yield from reader.history_of_all(before=older_than)

    def _copy(self, source: str, target: str) -> Program[None]:
        def copy(log: Log) -> Program[None]:
            return self._backend.read(lambda: log.copy_from(source_reader(self._backend, str(source)), None))

        return holding(self._backend, str(target), copy)

    def _prune(self, thread_ids: Sequence[str], strategy: _Strategy) -> Program[None]:
        if strategy not in ("keep_latest", "delete"):
            raise ValueError(f"strategy must be 'keep_latest' or 'delete', not {strategy!r}.")
        if isinstance(thread_ids, str):
            raise TypeError(f"prune takes a list of thread ids, such as [{thread_ids!r}].")
        delete = strategy == "delete"
        for thread_id in thread_ids:
            yield from holding(self._backend, str(thread_id), _forget_past, load=not delete, delete=delete)
            if delete and (unimported := self._backend.unimported) and unimported.are_possible:
                yield from self._backend.read(partial(unimported.give_up, str(thread_id)))
        yield from self._backend.read(self._backend.compact)


def _forget_past(log: Log) -> Program[None]:
    if log.fold.seq:
        log.forget_past()
    yield from ()


def _as_tuple(view: View) -> CheckpointTuple:
    fold, frame, _ = view
    assert frame.checkpoint is not None
    checkpoint = {
        "v": 1,
        "id": frame.checkpoint_id,
        "ts": configs.timestamp(frame.checkpoint.at),
        "channel_values": {key: decode(value) for key, value in frame.values.items()},
    }
    writes = [
        (ids.task_id(fold.seed, frame.task_key(number)), key, decode(frame.resolve(key, value)))
        for number, task in frame.tasks.items()
        for key, value, _ in task.writes or ()
    ]
    config, parent = configs.config_of(fold, frame), configs.parent_config_of(fold, frame)
    return CheckpointTuple(config, checkpoint, configs.metadata_of(fold, frame), parent, writes)
