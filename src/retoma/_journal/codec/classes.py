"""How a class is named in a stored value, and how that name finds a class that is already loaded."""

from __future__ import annotations

import importlib
import os.path
import sys
import types
import typing
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

from retoma._common.annotations import annotations_of, class_hints, is_named_type, meaning_of
from retoma.errors import SerializationError

T = TypeVar("T")

Reference = str | list[Any]
"""A name, "module:qualname" unless another was registered; or `[origin, *arguments]` for `Box[int]`."""

_IMPORTABLE = frozenset(
    {"retoma.types", "pydantic.networks", "pydantic.root_model", "langchain_core.documents.base"}
    | {
        f"langchain_core.messages.{name}"
        for name in ("ai", "base", "chat", "function", "human", "modifier", "system", "tool")
    }
)


class Registration(NamedTuple):
    cls: type
    name: str
    encode: Callable[[Any], Any] | None
    decode: Callable[[Any], Any] | None


class _Sighting(NamedTuple):
    cls: weakref.ref[type]
    importable: bool
    """Whether its module held it under its name. If so, a later definition there replaces it."""


registered_classes: dict[type, Registration] = {}
registered_names: dict[str, Registration] = {}
_seen: dict[str, _Sighting] = {}


class ClassCache(dict[int, T]):
    """Facts by `id` of class: as quick as a dict, and a class made inside a function can still be freed."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def of(self, cls: type) -> T:
        found = self.get(id(cls))
        if found is None:
            found = self[id(cls)] = self._compute(cls)
            weakref.finalize(cls, self.pop, id(cls), None).atexit = False
        return found


def name_of(thing: Any) -> str:
    """The name of a class or function, in which a script goes by the name it would be imported under."""
    module = str(thing.__module__)
    if module in ("__main__", "__mp_main__"):
        script = sys.modules.get(module)
        if spec := getattr(script, "__spec__", None):
            module = spec.name
        elif path := _path_of(script):
            module = path[-1]
    return f"{module}:{thing.__qualname__}"


def short_name(reference: Reference) -> str:
    """The bare name of the class, to show."""
    if isinstance(reference, list):
        return short_name(reference[0])
    return reference.rpartition(":")[2].rpartition("<locals>.")[2]


def is_model(cls: type) -> bool:
    pydantic = sys.modules.get("pydantic.main")
    return pydantic is not None and issubclass(cls, getattr(pydantic, "BaseModel", ()))


def inherits(cls: type, package: str, *names: str) -> bool:
    """Whether `cls` descends from one of a package's classes. Asking does not import the package."""
    return any(
        base.__name__ in names and str(base.__module__).partition(".")[0] == package for base in cls.__mro__
    )


def _namer(cls: type) -> Callable[[], Reference]:
    reference = _reference_to(cls)
    key = str(reference)
    sighting = _sight(key, cls)

    def name() -> Reference:
        _seen[key] = sighting
        return reference

    return name


namers = ClassCache(_namer)
"""For each class, a function that gives its reference and makes it the class that the reference finds."""


def _sight(key: str, cls: type) -> _Sighting:
    def forget(dead: weakref.ref[type], seen: dict[str, _Sighting] = _seen) -> None:
        latest = seen.get(key)
        if latest and latest.cls is dead:
            seen.pop(key, None)

    return _Sighting(weakref.ref(cls, forget), _in_module(cls.__module__, cls.__qualname__) is cls)


def _reference_to(annotation: Any) -> Reference:
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        return _reference_to(arguments[0])
    if origin is typing.Literal and all(type(value) in (str, int, bool) for value in arguments):
        return ["Literal", *arguments]
    if origin in (typing.Union, types.UnionType):
        return ["Union", *map(_reference_to, arguments)]
    if isinstance(origin, type):
        return [_reference_to(origin), *map(_reference_to, arguments)]
    if annotation is None or annotation is types.NoneType:
        return "None"
    if annotation is ...:
        return "..."
    if not isinstance(annotation, type):
        return "typing:Any"
    if annotation in registered_classes:
        return registered_classes[annotation].name
    generic = getattr(annotation, "__pydantic_generic_metadata__", None)
    if generic and generic["origin"]:
        return [_reference_to(generic["origin"]), *map(_reference_to, generic["args"])]
    return name_of(annotation)


def resolve(reference: Reference) -> Any:
    """The class that a stored reference means today."""
    key = str(reference)
    if key in registered_names:
        return registered_names[key].cls
    sighting = _seen.get(key)
    if sighting and (cls := sighting.cls()):
        return (sighting.importable and _in_module(cls.__module__, cls.__qualname__)) or cls
    found = _find(reference) if isinstance(reference, str) else _parametrize(*reference)
    if isinstance(found, type):
        _seen[key] = _sight(key, found)
    return found


def _parametrize(origin: Reference, *references: Any) -> Any:
    forms: Any = typing
    if origin == "Literal":
        return forms.Literal[references]
    arguments = tuple(None if it == "None" else ... if it == "..." else resolve(it) for it in references)
    if origin == "Union":
        return forms.Union[arguments]
    cls = resolve(origin)
    if not arguments:
        return cls
    return cls[arguments] if is_model(cls) else types.GenericAlias(cls, arguments)


def _find(name: str) -> type:
    module, _, qualname = name.partition(":")
    if module in _IMPORTABLE:
        importlib.import_module(module)
    found = _in_module(module, qualname) or _search(module, qualname)
    if found is None:
        raise SerializationError(
            f"Cannot rebuild a stored {short_name(name)}: the class {name!r} is not loaded. Import or define "
            f"it before reading the thread. If it was moved or renamed, call "
            f"`retoma.register_type(NewClass, name={name!r})`."
        )
    return found


def _in_module(module: str, qualname: str) -> type | None:
    """Reads `__dict__`, because a module's `__getattr__` may import or run anything."""
    found: Any = sys.modules.get(module)
    for name in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(name)
    return found if isinstance(found, type) else None


def _search(module: str, qualname: str) -> type | None:
    """Among all live classes: one made inside a function, or one whose file is loaded under another name."""
    namesakes = [cls for cls in _live_classes() if cls.__qualname__ == qualname]
    matches = [cls for cls in namesakes if name_of(cls) == f"{module}:{qualname}"]
    if not matches:
        parts = module.split(".")
        matches = [
            cls for cls in namesakes if _path_of(sys.modules.get(cls.__module__))[-len(parts) :] == parts
        ]
        if len({cls.__module__ for cls in matches}) != 1:
            return None
    return _in_module(matches[-1].__module__, qualname) or matches[-1]


def _live_classes() -> list[type]:
    """Every class, with those that share a base from the oldest to the newest."""
    classes: list[type] = [object]
    known = set()
    for cls in classes:
        children: list[type] = type.__subclasses__(cls)
        for child in children:
            if id(child) not in known:
                known.add(id(child))
                classes.append(child)
    return classes


def _path_of(module: object) -> list[str]:
    file = getattr(module, "__dict__", {}).get("__file__")
    if not isinstance(file, str) or file.startswith("<"):
        return []
    return os.path.splitext(file)[0].split(os.sep)  # noqa: PTH122, PTH206 (pathlib is slow to import)


def note_types(annotation: Any) -> None:
    """Make the classes that an annotation reaches the ones that their names find."""
    pending, visited = [annotation], {}
    while pending:
        item = pending.pop()
        if id(item) in visited:
            continue
        visited[id(item)] = item
        if not isinstance(item, type):
            pending.extend(_parts_of_form(item))
        elif str(item.__module__).partition(".")[0] not in ("builtins", "typing", "langchain_core"):
            namers.of(item)()
            pending.extend(_annotations_of(item))


def _parts_of_form(form: Any) -> Iterator[Any]:
    origin, arguments = typing.get_origin(form), typing.get_args(form)
    if origin is typing.Annotated:
        yield arguments[0]
    elif origin is typing.Literal:
        yield from map(type, arguments)
    elif origin is not None:
        yield from (origin, *arguments)
    elif is_named_type(form):
        try:
            yield meaning_of(form)
        except NameError:  # it names something that is imported only for type checkers
            return


def _annotations_of(cls: Any) -> list[Any]:
    if is_model(cls):
        return [field.annotation for field in cls.model_fields.values()]
    try:
        return list(class_hints(cls).values())
    except Exception:  # an annotation in quotes can raise anything; `_search` finds what it would have named
        return [hint for base in cls.__mro__ for hint in annotations_of(base).values()]
