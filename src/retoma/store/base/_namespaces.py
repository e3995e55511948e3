"""What a namespace may look like."""

from __future__ import annotations

from collections.abc import Sequence

from retoma.store.base._values import ListNamespacesOp, Op, PutOp, SearchOp


class InvalidNamespaceError(ValueError):
    """A namespace is not a tuple of non-empty strings without dots."""


def labels(namespace: Sequence[str], *, allow_empty: bool = True) -> tuple[str, ...]:
    """The checked namespace as a tuple. A string is one label, since `("users")` is easily written."""
    if isinstance(namespace, str):
        namespace = (namespace,)
    if not isinstance(namespace, tuple | list):
        raise InvalidNamespaceError(f"A namespace is a tuple of strings, not {namespace!r}.")
    if not namespace and not allow_empty:
        raise InvalidNamespaceError("The namespace of an item cannot be empty. Give it at least one label.")
    for label in namespace:
        if not isinstance(label, str) or not label or "." in label:
            raise InvalidNamespaceError(
                f"Invalid namespace label {label!r} in {namespace!r}. "
                "Labels must be strings, cannot be empty and cannot contain periods."
            )
    return tuple(namespace)


def validate_op_namespace(op: Op) -> None:
    """Raise `InvalidNamespaceError` if a namespace in `op` is malformed."""
    if isinstance(op, ListNamespacesOp):
        for condition in op.match_conditions or ():
            labels(condition.path)
    elif isinstance(op, SearchOp):
        labels(op.namespace_prefix)
    else:
        labels(op.namespace, allow_empty=not isinstance(op, PutOp) or op.value is None)
