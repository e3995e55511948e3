"""From an update that came as JSON to the types that the state declares.

Containers are walked here, so that what a person left as it was shown stays the very value that it was, and
a TypedDict keeps its other keys. Pydantic converts the rest. A key with no useful type takes JSON as it is.
"""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from importlib.util import find_spec
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from retoma._common.empty import EMPTY
from retoma._common.reporting import nearest
from retoma._engine.aliases import by_name
from retoma._engine.plan import Key, Plan
from retoma._threads.values import as_plain
from retoma.errors import InvalidUpdateError
from retoma.graph._pydantic import aliases_of, is_model
from retoma.graph._schema import field_hints, has_fields, unwrap
from retoma.graph.message import _as_messages
from retoma.types import Command

_TYPE = "__type__"  # how an object is marked where it is shown as JSON
_OVERWRITE = "__overwrite__"
_JSON = (dict, list, str, int, float, bool)


class _OtherJson(ValueError):
    """One of JSON's own types is declared, so there was nothing to convert, but another was given."""


def typed_update(plan: Plan, update: Any, state: Mapping[str, Any], *, exact: bool = False) -> Any:
    """Raises `InvalidUpdateError` for a value that cannot be converted to its type.

    Programs may write a number to a `str` key, as a node may. That is refused only if `exact`.
    """
    if isinstance(update, Command):
        return dataclasses.replace(update, update=typed_update(plan, update.update, state, exact=exact))
    if update is None or not find_spec("pydantic"):  # a worker may do without it
        return update
    if plan.root:
        return _write(plan.keys[plan.root], update, state, exact)
    if isinstance(update, dict):
        return dict(typed_update(plan, [*update.items()], state, exact=exact) or ())
    if not (isinstance(update, list) and all(isinstance(pair, tuple) for pair in update)):
        return update
    pairs = by_name(update, plan.aliases, plan.keys)
    return [(n, _write(plan.keys[n], given, state, exact) if n in plan.keys else given) for n, given in pairs]


def _write(key: Key, given: Any, state: Mapping[str, Any], exact: bool) -> Any:
    old = state.get(key.name, EMPTY)
    try:
        if isinstance(given, dict) and given.keys() == {_OVERWRITE}:
            return {_OVERWRITE: _typed(given[_OVERWRITE], key.hint, old, key.name)}
        if key.rules.is_plain:
            return _typed(given, key.hint, old, key.name)
        if key.concatenates and isinstance(given, list):
            return _typed(given, key.hint, EMPTY, key.name)
    except ValueError as error:
        if isinstance(error, _OtherJson) and not exact:
            return given
        raise InvalidUpdateError(f"The edit was not made. {error}") from None
    if key.appends:  # the reducer of messages reads JSON itself
        return given
    # Any other reducer may take a whole value, one item, or something of its own.
    for hint in (key.hint, *get_args(key.hint)[-1:]):
        with suppress(ValueError):
            return _typed(given, hint, EMPTY, key.name)
    return given


def _typed(given: Any, hint: Any, old: Any, path: str) -> Any:
    if old is not EMPTY and _is_same(given, as_plain(old)):
        return old
    if type(given) not in _JSON:  # None clears a key of any type
        return given
    base, extras = unwrap(hint)
    options = [option for option in get_args(base) if option is not NoneType]
    if get_origin(base) in (Union, UnionType) and len(options) == 1:
        base, extras = unwrap(Annotated[options[0], *extras] if extras else options[0])
    kind, parts = get_origin(base) or base, get_args(base)
    if kind in (Any, object):
        is_object = isinstance(given, dict) and str(given.get(_TYPE)).endswith(type(old).__name__)
        kind = base = type(old) if is_object else type(given)

    if isinstance(given, list) and kind in (list, Sequence):
        olds = dict(enumerate(old)) if isinstance(old, list) else {}
        item = parts[0] if parts else Any
        return [_typed(one, item, olds.get(n, EMPTY), f"{path}[{n}]") for n, one in enumerate(given)]
    is_record = has_fields(kind) and issubclass(kind, dict)
    if isinstance(given, dict) and (is_record or (kind in (dict, Mapping) and parts[:1] in ((), (str,)))):
        hints, other = (field_hints(kind), Any) if is_record else ({}, parts[1] if parts else Any)
        held = old if isinstance(old, dict) else {}
        return {
            n: _typed(v, hints.get(n, other), held.get(n, EMPTY), f"{path}.{n}") for n, v in given.items()
        }
    classes = list(_classes(base))
    if classes and all(one.__module__.startswith("langchain_core.messages") for one in classes):
        return _as_messages([_unmarked(given)])[0]
    return _validated(_unmarked(given), base, extras, path)


def _validated(given: Any, base: Any, extras: list[Any], path: str) -> Any:
    from pydantic import PydanticUserError, TypeAdapter, ValidationError

    _refuse_unknown_fields(given, base, path)
    limits = [extra for extra in extras if type(extra).__module__.startswith(("annotated_types", "pydantic"))]
    try:
        adapter: Any = TypeAdapter(Annotated[base, *limits] if limits else base)
        return adapter.validate_json(json.dumps(given), by_name=True)
    except ValidationError as error:
        problem = error.errors()[0]
        where = ".".join([path, *map(str, problem["loc"])])
        is_json = all(kind in _JSON for kind in _classes(base))
        raise (_OtherJson if is_json else ValueError)(
            f"`{where}` does not fit its type: {problem['msg']}."
        ) from None
    except (PydanticUserError, NameError, TypeError):
        if isinstance(base, type) and not isinstance(given, base) and base.__module__ != "typing":
            raise ValueError(f"`{path}` is a {base.__name__}, which cannot be made from JSON.") from None
        return given


def _refuse_unknown_fields(given: Any, kind: Any, path: str) -> None:
    """Pydantic would drop a misspelt one in silence."""
    if not (isinstance(given, dict) and (is_model(kind) or dataclasses.is_dataclass(kind))):
        return
    model: Any = kind
    if is_model(model) and (model.model_config.get("extra") or model.__pydantic_root_model__):
        return
    hints = field_hints(model)
    aliases = {alias[0] for paths in aliases_of(model).values() for alias in paths}
    for name, value in given.items():
        if name in hints:
            _refuse_unknown_fields(value, unwrap(hints[name])[0], f"{path}.{name}")
        elif name not in aliases:
            raise ValueError(f"`{path}` has no field {name!r}.{nearest(name, hints)}")


def _classes(hint: Any) -> Iterator[type]:
    """Those of a union."""
    base = unwrap(hint)[0]
    if get_origin(base) in (Union, UnionType):
        yield from (one for option in get_args(base) if option is not NoneType for one in _classes(option))
    elif isinstance(base, type):
        yield base


def _unmarked(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: _unmarked(item) for name, item in given.items() if name != _TYPE}
    return [_unmarked(item) for item in given] if isinstance(given, list) else given


def _is_same(given: Any, shown: Any) -> bool:
    """As text, since 1 == 1.0 == True."""
    return json.dumps(given, default=repr) == json.dumps(shown)
