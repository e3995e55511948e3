"""A graph's input, output and context schemas, for pydantic."""

from __future__ import annotations

from typing import Annotated, Any, get_args, get_origin, is_typeddict

from retoma._common.annotations import with_stand_ins
from retoma.graph._pydantic import is_model
from retoma.graph._schema import field_hints, has_fields, unwrap


def as_model(name: str, schema: Any) -> Any:
    """`schema` as a pydantic model class."""
    from pydantic import ConfigDict, RootModel, create_model

    if is_model(schema):
        return schema
    if not has_fields(schema):
        return create_model(name, __base__=RootModel[schema])
    if not (is_typeddict(schema) or issubclass(schema, dict)):
        return create_model(schema.__name__, __base__=RootModel[schema])
    # Before Python 3.12, pydantic refuses the standard library's TypedDict, so go by its fields.
    fields: dict[str, Any] = {
        key: (unwrap(hint)[0], ... if _is_required(schema, key, hint) else None)
        for key, hint in field_hints(schema).items()
    }
    return create_model(schema.__name__, __config__=ConfigDict(arbitrary_types_allowed=True), **fields)


def _is_required(schema: Any, key: str, hint: Any) -> bool:
    """`__required_keys__` misses a qualifier that is inside `Annotated` or in a string annotation."""
    while get_origin(hint) is Annotated:
        hint = get_args(hint)[0]
    qualifier = getattr(get_origin(hint), "_name", "")
    return qualifier == "Required" or (qualifier != "NotRequired" and key in schema.__required_keys__)


def json_schema(name: str, schema: Any) -> dict[str, Any]:
    from pydantic import TypeAdapter

    whole = has_fields(schema) and not issubclass(schema, dict)
    adapter = TypeAdapter(schema if whole else as_model(name, schema))
    with_stand_ins(lambda names: adapter.rebuild(_types_namespace=names))  # does nothing if it is complete
    return adapter.json_schema()
