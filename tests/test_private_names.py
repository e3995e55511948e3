"""Packages share private modules, but no package reaches for another's private attributes or names."""

import ast
from collections import defaultdict
from pathlib import Path

import retoma

ROOT = Path(retoma.__file__).parent
OF_OTHER_LIBRARIES = {
    ("prebuilt", "_run"),  # LangChain's BaseTool has one too
    ("_journal", "_fields"),  # and so has every NamedTuple
}


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def package_of(path):
    return path.relative_to(ROOT).parts[0].removesuffix(".py")


def is_own(node):
    """Whether an attribute is read from `self`, `cls` or `super()`."""
    owner = node.value.func if isinstance(node.value, ast.Call) else node.value
    return isinstance(owner, ast.Name) and owner.id in ("self", "cls", "super")


def defined_in(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and is_own(node):
            yield node.attr


def is_module(module, name):
    path = ROOT.parent.joinpath(*module.split("."), name)
    return path.is_dir() or path.with_suffix(".py").exists()


def trespasses(package, tree, owners):
    for node in ast.walk(tree):
        if isinstance(node, ast.Attribute) and is_private(node.attr) and not is_own(node):
            if (
                owners[node.attr]
                and package not in owners[node.attr]
                and (package, node.attr) not in OF_OTHER_LIBRARIES
            ):
                yield node.lineno, node.attr
        elif isinstance(node, ast.ImportFrom) and (node.module or "").startswith("retoma."):
            for name in (alias.name for alias in node.names):
                if (
                    is_private(name)
                    and node.module.split(".")[1] != package
                    and not is_module(node.module, name)
                ):
                    yield node.lineno, name


def test_no_package_uses_anothers_private_attributes():
    trees = {path: ast.parse(path.read_text()) for path in sorted(ROOT.rglob("*.py"))}
    owners = defaultdict(set)
    for path, tree in trees.items():
        for name in defined_in(tree):
            owners[name].add(package_of(path))
    found = [
        f"{path.relative_to(ROOT)}:{line} {name}"
        for path, tree in trees.items()
        for line, name in trespasses(package_of(path), tree, owners)
    ]
    assert not found, "\n".join(found)
