"""The state, the output and the updates of a graph, in the shapes that callers see.

The shapes are the same for the engine's live objects and for what a reader decodes.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from retoma._journal.codec import decode, decode_plain, to_plain
from retoma._journal.fold import Fold
from retoma._journal.frame import Frame
from retoma._journal.records import Write
from retoma.constants import END
from retoma.errors import SerializationError
from retoma.types import Overwrite

INTERRUPT = "__interrupt__"
WHOLE_STATE = ("__root__", END)  # the keys of a state that has no fields, and of an entrypoint's result

Keys: TypeAlias = str | Sequence[str]
"""The keys to show as a dict, or the one whose value stands alone."""
Decode: TypeAlias = Callable[[Any], Any]


def load(data: bytes | bytearray) -> Any:
    """A stored value. One whose class this process does not have is given as plain data."""
    try:
        return decode(data)
    except SerializationError:
        return decode_plain(data)


def as_plain(value: Any) -> Any:
    """A live value as the JSON data that a reader would make of it, had it been stored."""
    return to_plain(value)


def whole_key(keys: Collection[str]) -> str | None:
    """Without the graph: the key that holds a whole state, if one of these does."""
    return next((key for key in WHOLE_STATE if key in keys), None)


def select(values: Mapping[str, Any], keys: Keys | None = None) -> Any:
    """Some keys of a state, or all that it has."""
    if keys is None:
        keys = whole_key(values) or list(values)
    if isinstance(keys, str):
        return values.get(keys)
    return {key: values[key] for key in keys if key in values}


def output(values: Mapping[str, Any], keys: Keys | None) -> Any:
    """What `invoke` returns, questions aside. That is None where no output key has a value."""
    if keys is None:
        keys = whole_key(values) or list(values)
    shown = select(values, keys)
    return shown if isinstance(keys, str) else shown or None


def output_keys(fold: Fold) -> Keys | None:
    """None where the run did not record them."""
    if fold.run.outputs is None and fold.run.turn:  # only workers used to record them
        return fold.run.turn.outputs
    return fold.run.outputs


def with_questions(shown: Any, questions: Sequence[Any]) -> Any:
    """A state or an output as a paused run gives it. One that is no dict makes way for the questions."""
    if not questions:
        return shown
    return {**(shown if isinstance(shown, dict) else {}), INTERRUPT: questions}


def stored_state(frame: Frame, read: Decode, *, latest: bool) -> dict[str, Any]:
    """The values at a checkpoint. The `latest` also has the writes of the tasks that have finished since."""
    stored = frame.shown_values() if latest else frame.values
    return {key: read(data) for key, data in stored.items()}


def needs_reducers(frame: Frame) -> bool:
    """Whether tasks have finished, and no run has recorded what their writes make of the state."""
    return frame.shown is None and any(task.routed and task.writes for task in frame.tasks.values())


def stored_writes(frame: Frame, writes: Iterable[Write] | None, read: Decode) -> list[tuple[str, Any]]:
    """A write may be a patch on the frame's value, so read it before the step that changes that."""
    found = []
    for key, data, overwrites in writes or ():
        value = read(frame.resolve(key, data))
        found.append((key, Overwrite(value) if overwrites else value))
    return found


def update_of(writes: Sequence[tuple[str, Any]], whole: str | None) -> Any:
    """A task's part of an `updates` chunk: a dict, or a list of them if it wrote a key twice.

    Where one key is the `whole` state, its value takes the place of the dict.
    """
    if whole:
        parts = [value for key, value in writes if key == whole]
    elif len(dict(writes)) == len(writes):
        return dict(writes) or None
    else:
        parts = [{key: value} for key, value in writes]
    return parts[0] if len(parts) == 1 else parts or None


def result_of(writes: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """A task's writes as its `result` in a snapshot or a `tasks` chunk."""
    grouped: dict[str, list[Any]] = {}
    for key, value in writes:
        grouped.setdefault(key, []).append(value)
    return {key: values[0] if len(values) == 1 else {"$writes": values} for key, values in grouped.items()}
