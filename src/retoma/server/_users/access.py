"""What the handlers have granted one caller, and how that narrows what a route finds and stores.

The operator, who is also every caller of a server without `auth`, has a grant that narrows nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from retoma.server import _settings
from retoma.server._errors import Refusal

if TYPE_CHECKING:
    from retoma._runs.thread_table import Head
    from retoma._runs.user import User
    from retoma.server._users.handlers import Handlers

Json = dict[str, Any]


@dataclass(frozen=True)
class Filter:
    """A handler's conditions on metadata. All must hold."""

    equal: Json = field(default_factory=dict)
    contains: dict[str, list[Any]] = field(default_factory=dict)

    @classmethod
    def parse(cls, conditions: Mapping[str, Any]) -> Filter:
        found = cls()
        for name, condition in conditions.items():
            has_operator = isinstance(condition, Mapping) and any(key.startswith("$") for key in condition)
            for operator, operand in condition.items() if has_operator else [("$eq", condition)]:
                if operator == "$eq" and not name.startswith("$"):
                    found.equal[name] = operand
                elif operator == "$contains":
                    found.contains[name] = operand if isinstance(operand, list) else [operand]
                else:
                    raise ValueError(f"The filter on {name!r} is unknown. A filter has $eq and $contains.")
        return found

    def __bool__(self) -> bool:
        return bool(self.equal or self.contains)

    def matches(self, metadata: Mapping[str, Any]) -> bool:
        return all(metadata.get(name, ...) == value for name, value in self.equal.items()) and all(
            isinstance(held := metadata.get(name), list) and all(item in held for item in items)
            for name, items in self.contains.items()
        )


@dataclass(frozen=True)
class Access:
    user: User | None = None
    handlers: Handlers | None = None
    resource: str | None = None
    """The kind of thing that was asked about. A user is shown nothing of another kind."""
    filter: Filter = field(default_factory=Filter)
    value: Json = field(default_factory=dict)
    """What the handler was shown, as it left it."""
    reading: Filter = field(default_factory=Filter)
    """The filter for reading, where a request to create may turn out to read."""
    headers: Mapping[str, str] = field(default_factory=dict)
    """The request's headers that the project passes on to runs."""
    is_header: Callable[[str], bool] = lambda _: False

    async def ask(self, resource: str, action: str, value: Json) -> Access:
        """The same caller's grant for one more thing. Raises if the handler refuses."""
        if self.user is None:
            return self
        assert self.handlers
        value, conditions = await self.handlers.authorize(self.user, resource, action, value)
        return replace(
            self, resource=resource, filter=Filter.parse(conditions), value=value, reading=Filter()
        )

    def stored_user(self) -> Json | None:
        """The user without its secrets, for work that is done for it later."""
        if self.user is None:
            return None
        stored: Json = _settings.without_secrets(self.user.without_credentials(), "user", [])
        return stored

    def sees(self, resource: str, metadata: Mapping[str, Any]) -> bool:
        return self.user is None or (
            resource == self.resource and self.filter.matches(metadata) and self.reading.matches(metadata)
        )

    def sees_thread(self, head: Head) -> bool:
        """One that was made outside is nobody's, until the operator gives it an owner in its metadata."""
        return self.user is None or (
            self.sees("threads", head.metadata) and (head.is_served or bool(self.filter))
        )

    def stamped(self, given: Json) -> Json:
        """The metadata to store or merge, as the handler left it. It cannot name another owner."""
        if self.user is None:
            return given
        metadata = {**self.filter.equal, **self.value["metadata"]}
        for name, value in self.filter.equal.items():
            if metadata[name] != value:
                raise Refusal("forbidden", f"You may not set `{name}` in the metadata to that value.")
        return metadata

    def searched(self, given: Json) -> Json:
        """The metadata to search by, which lets an index narrow the search. Each find must still be seen."""
        return given if self.user is None else {**self.filter.equal, **self.value["metadata"]}

    def namespace(self, given: Sequence[str] | None) -> tuple[str, ...]:
        """The store's namespace or prefix, as the handler left it."""
        if self.user is None:
            return tuple(given or ())
        namespace = tuple(self.value["namespace"] or ())
        # An item has no metadata. A handler that filters means to keep users apart, so it is not ignored.
        if self.filter and namespace[:1] != (self.user.identity,):
            raise Refusal(
                "forbidden",
                "The namespace must begin with your identity. An `@auth.on.store` handler can allow others.",
            )
        return namespace


OPERATOR = Access()
