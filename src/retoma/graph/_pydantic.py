"""What is particular to a schema that is a pydantic model or a pydantic dataclass: its aliases."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Annotated, Any

from retoma._engine.aliases import Path


def is_model(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_validate") and hasattr(kind, "model_fields")


def fields_of(kind: Any) -> dict[str, Any]:
    """Pydantic's description of each field. Empty for a class that is not pydantic's."""
    if is_model(kind):
        # A field that names something defined after the model shows no reducer or alias until this is done.
        kind.model_rebuild(raise_errors=False, _parent_namespace_depth=0)
        return dict(kind.model_fields)
    # A plain dataclass inherits these from a pydantic one, but validates nothing.
    return dict(getattr(kind, "__dict__", {}).get("__pydantic_fields__", {}))


def takes(kind: Any, name: str, value: Any) -> bool:
    """Whether a value is of a field's type. Pydantic checks a value that is given, but not a default."""
    try:
        if check := _type_check(kind, name):
            check(value)
    except ValueError:
        return False
    return True


@lru_cache(maxsize=1024)
def _type_check(kind: Any, name: str) -> Callable[[Any], Any] | None:
    if (field := fields_of(kind).get(name)) is None:
        return None
    from pydantic import PydanticUserError, TypeAdapter

    hint: Any = Annotated[field.annotation, *field.metadata] if field.metadata else field.annotation
    try:
        adapter = TypeAdapter(hint)
        adapter.rebuild()
    except (PydanticUserError, NameError):  # a type that pydantic knows only through its model
        return None
    return adapter.validate_python


def aliases_of(kind: Any) -> dict[str, list[Path]]:
    """The paths at which pydantic looks for each field, for those that it does not take by name alone."""
    found = {}
    for name, field in fields_of(kind).items():
        alias = field.validation_alias or field.alias or name
        choices = getattr(alias, "choices", [alias])
        paths = [tuple(getattr(choice, "path", [choice])) for choice in choices]
        if paths != [(name,)]:
            found[name] = paths
    return found


def from_names(kind: Any) -> Callable[[dict[str, Any]], Any]:
    """How to build a class that has aliases from the state's values, which go by field name.

    Pydantic tries a field's alias before its name, which is wrong where that alias is another field's name.
    Aliases are turned off only then, since a dict that stands for a nested model may use its own.
    """
    aliases, fields = aliases_of(kind), fields_of(kind)
    borrowed = {
        (name, path[0])
        for name, paths in aliases.items()
        for path in paths
        if path[0] != name and path[0] in fields
    }

    def build(values: dict[str, Any]) -> Any:
        # A field with no value of its own may still be derived from a field that has no alias.
        misleading = any(other in values and (name in values or other in aliases) for name, other in borrowed)
        return validate(kind, values, by_alias=not misleading)

    return build


def validate(kind: Any, values: dict[str, Any], *, by_alias: bool = True) -> Any:
    """An instance of a model or a pydantic dataclass, from values given by name or by alias."""
    if is_model(kind):
        if kind.__pydantic_custom_init__ and not kind.model_config.get("validate_by_name"):
            return kind(**_by_alias(kind, values))  # a model's own `__init__` does not pass `by_name` on
        return kind.model_validate(values, by_name=True, by_alias=by_alias)
    from pydantic_core import ArgsKwargs

    instance = object.__new__(kind)  # as its `__init__` does, which takes no `by_name`
    kind.__pydantic_validator__.validate_python(
        ArgsKwargs((), values), self_instance=instance, by_name=True, by_alias=by_alias
    )
    return instance


def _by_alias(kind: Any, values: dict[str, Any]) -> dict[str, Any]:
    """The values, each at a path where pydantic looks for it."""
    aliases = aliases_of(kind)
    moved = {name: value for name, value in values.items() if name not in aliases}
    for name in aliases.keys() & values.keys():
        *parents, last = min(aliases[name], key=len)
        if parents and parents[0] in values:  # it is derived from another value, which is there
            continue
        holder: Any = moved
        for step in parents:
            holder = holder.setdefault(step, {})  # pydantic also looks an index up in a dict
        holder[last] = values[name]
    return moved
