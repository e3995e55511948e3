"""What is public is kept for good, so a change to it must be deliberate.

After adding a name, a parameter or a flag, run `python tests/test_public_api.py` and read the diff.
"""

import dataclasses
import enum
import importlib
import inspect
import re
from pathlib import Path

import pytest
import typer

import retoma
from retoma.cli import _COMMANDS

PINNED = Path(__file__).with_name("public_api.txt")
REFERENCE = Path(__file__).parents[1] / "docs" / "api.md"
PROTOCOLS = {"__call__", "__enter__", "__aenter__", "__iter__", "__aiter__", "__await__", "__getitem__"}


def public_modules():
    """Every module with no underscore in its path. A command's module is public only as that command."""
    root = Path(retoma.__file__).parent
    paths = (path.relative_to(root.parent).with_suffix("") for path in root.rglob("*.py"))
    names = (".".join(path.parts).removesuffix(".__init__") for path in paths)
    return sorted(name for name in names if "._" not in name and not name.startswith("retoma.cli."))


def exports(name):
    return sorted(importlib.import_module(name).__all__)


def ours(value):
    return getattr(value, "__module__", "").partition(".")[0] == "retoma"


def literal(value):
    """A default, written in the same way by every version of Python. A sentinel or a function is `...`."""
    if value is None or type(value) in (bool, int, float, str, bytes):
        return repr(value)
    if type(value) is tuple:
        return f"({', '.join(map(literal, value))})"
    return "..."


class Verbatim(str):
    __repr__ = str.__str__


def parameters(function):
    """With `**more: Unpack[Keywords]` spelled out, since those keywords are public too."""
    for parameter in inspect.signature(function).parameters.values():
        if unpacked := re.fullmatch(r"Unpack\[(\w+)]", str(parameter.annotation)):
            keywords = function.__globals__[unpacked[1]].__annotations__
            yield from (inspect.Parameter(key, parameter.KEYWORD_ONLY, default=...) for key in keywords)
        elif parameter.name != "self" and parameter.annotation != "Never":
            yield parameter


def signature(function):
    def bare(parameter):
        default = parameter.default
        shown = default if default is parameter.empty else Verbatim(literal(default))
        return parameter.replace(annotation=parameter.empty, default=shown)

    return str(inspect.Signature([bare(parameter) for parameter in parameters(function)]))


def describe_function(name, function):
    is_async = inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)
    return f"{'async ' * is_async}{name}{signature(function)}"


def describe_class(name, cls):
    """Its bases, fields and methods, with those that it inherits from our private classes."""
    bases = [base.__name__ for base in cls.__mro__[1:-1] if base in HOMES or base.__module__ == "builtins"]
    bases = [base for base in bases if base != "BaseException"]
    yield f"class {name}" + (f" < {', '.join(bases)}" if bases else "")
    if issubclass(cls, enum.Enum):
        yield from (f"    {member.name} = {member.value!r}" for member in cls)
        return
    inherited = {base for parent in cls.__mro__[1:] if parent in HOMES for base in parent.__mro__}
    members = {}
    for base in reversed([base for base in cls.__mro__ if ours(base) and base not in inherited]):
        members |= dict.fromkeys(inspect.get_annotations(base)) | vars(base)
    if hasattr(cls, "_fields") or dataclasses.is_dataclass(cls):
        yield f"    __init__{signature(cls)}"
    elif inspect.isfunction(members.get("__init__")):
        yield f"    __init__{signature(cls.__init__)}"
    for key, member in sorted(members.items()):
        if (key.startswith("_") and key not in PROTOCOLS) or key in ("model_config", "model_post_init"):
            continue
        if inspect.isfunction(member) or isinstance(member, classmethod | staticmethod):
            yield "    " + describe_function(key, getattr(cls, key))
        else:
            yield f"    {key}"


def describe_module(name):
    yield f"\n[{name}]"
    for key in exports(name):
        value = getattr(importlib.import_module(name), key)
        if not is_definition(value):
            yield f"{key} = {value!r}" if type(value) is str else key
        elif HOMES[value] != name or is_alias(key, value, name):
            yield f"{key} is {HOMES[value]}.{value.__name__}"
        elif inspect.isclass(value):
            yield from describe_class(key, value)
        else:
            yield describe_function(key, value)


def is_alias(key, value, module):
    return key != value.__name__ and value.__name__ in exports(module)


def is_definition(value):
    return (inspect.isclass(value) or inspect.isfunction(value)) and ours(value)


def homes():
    """From each class and function to the last module, and so the most specific, that exports it."""
    values = (
        (getattr(module, key), module.__name__)
        for module in map(importlib.import_module, public_modules())
        for key in getattr(module, "__all__", ())
    )
    return {value: name for value, name in values if is_definition(value)}


HOMES = homes()


def describe_command(name):
    identifier = name.replace("-", "_")
    app = typer.Typer(add_completion=False)
    app.command(name)(getattr(importlib.import_module(f"retoma.cli.{identifier}"), identifier))
    yield f"\n[retoma {name}]"
    for parameter in typer.main.get_command(app).params:
        words = [", ".join(parameter.opts + parameter.secondary_opts)]
        if parameter.required:
            words.append("(required)")
        elif parameter.default is not None:
            words.append(f"= {literal(parameter.default)}")
        if parameter.envvar:
            words.append(f"${parameter.envvar}")
        yield " ".join(words)


def describe_all():
    lines = ["# Written by `python tests/test_public_api.py`. Add to it freely; change or remove nothing."]
    lines += [line for name in public_modules() for line in describe_module(name)]
    lines += [line for name in sorted(_COMMANDS) for line in describe_command(name)]
    return "\n".join(lines) + "\n"


def test_names_signatures_and_flags_are_as_pinned():
    pinned = PINNED.read_text().splitlines()
    assert describe_all().splitlines() == pinned, "if that is meant, run: python tests/test_public_api.py"


def test_each_public_module_lists_its_names():
    assert [name for name in public_modules() if not hasattr(importlib.import_module(name), "__all__")] == []


@pytest.mark.parametrize("name", public_modules())
def test_the_reference_has_each_public_name_under_its_module(name):
    sections = re.split(r"^## ", REFERENCE.read_text(), flags=re.MULTILINE)
    text = "".join(section for section in sections if f"`{name}`" in section)
    assert [key for key in exports(name) if not re.search(rf"`@?{key}[`(]", text)] == []


if __name__ == "__main__":
    PINNED.write_text(describe_all())
