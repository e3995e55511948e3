"""One batch of operations: checked and encoded at once, then embedded by the caller, then run on a table."""

from __future__ import annotations

import heapq
import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime
from itertools import islice, takewhile
from numbers import Real
from typing import Any, NamedTuple

from retoma._journal import codec
from retoma.errors import RetomaWarning, SerializationError
from retoma.store import _vectors
from retoma.store._filters import Predicate, compile_filter
from retoma.store._table import Address, Namespace, Row, Table
from retoma.store.base import (
    GetOp,
    Item,
    ListNamespacesOp,
    MatchCondition,
    Op,
    PutOp,
    Result,
    SearchItem,
    SearchOp,
    get_text_at_path,
)
from retoma.store.base._namespaces import labels

_Read = Callable[[Table, float], Result]


class _Write(NamedTuple):
    value: bytes
    ttl: float
    texts: list[str]


class Batch:
    """Reads see the store as it was before the batch. Writes land together; an item's last one wins."""

    def __init__(self, ops: Iterable[Op], fields: Sequence[str] | None) -> None:
        """`fields` are the paths that are embedded by default, or `None` if the store has no embedder."""
        self._fields = fields
        self._writes: dict[Address, _Write | None] = {}
        self._refresh: set[Address] = set()
        self._text_vectors: dict[str, _vectors.Vector] = {}
        self._query_vectors: dict[str, _vectors.Vector] = {}
        self.queries: list[str] = []
        self._reads = [self._plan(op) for op in ops]
        texts = (text for write in self._writes.values() if write for text in write.texts)
        self.texts = list(dict.fromkeys(texts))

    def embedded(self, texts: Any, queries: Any) -> None:
        """Take the embedder's answers for `self.texts` and `self.queries`."""
        self._text_vectors = dict(zip(self.texts, _vectors.unit_vectors(texts, len(self.texts)), strict=True))
        self._query_vectors = dict(
            zip(self.queries, _vectors.unit_vectors(queries, len(self.queries)), strict=True)
        )

    def run(self, table: Table, now: float) -> list[Result]:
        results = [read(table, now) if read else None for read in self._reads]
        if self._writes or self._refresh:
            rows = {at: self._row(at, write, now) if write else None for at, write in self._writes.items()}
            table.write(rows, self._refresh, now)
        return results

    def _plan(self, op: Op) -> _Read | None:
        if isinstance(op, PutOp):
            address = (labels(op.namespace, allow_empty=op.value is None), str(op.key))
            self._writes[address] = None if op.value is None else self._plan_write(address, op)
            return None
        if isinstance(op, GetOp):
            address = (labels(op.namespace), str(op.key))
            return lambda table, now: self._get(table, now, address, op.refresh_ttl)
        if isinstance(op, SearchOp):
            return self._plan_search(op)
        if isinstance(op, ListNamespacesOp):
            return _plan_listing(op)
        raise TypeError(
            f"A batch holds GetOp, PutOp, SearchOp and ListNamespacesOp, not {type(op).__name__}."
        )

    def _plan_write(self, address: Address, op: PutOp) -> _Write:
        if not isinstance(op.value, Mapping):
            raise TypeError(
                f"The value for {_name(address)} must be a dict, not {type(op.value).__name__}. "
                "Wrap it, as in {'value': ...}."
            )
        try:
            value = codec.encode(op.value)
        except SerializationError as error:
            raise SerializationError(f"Cannot store {_name(address)}. {error}") from error
        if op.index and self._fields is None:
            _warn_unindexed("index= of a put")
        paths = [] if op.index is False or self._fields is None else field_paths(op.index, self._fields)
        texts = [text for path in paths for text in get_text_at_path(op.value, path)]
        return _Write(value, math.inf if op.ttl is None else seconds("ttl", op.ttl), texts)

    def _row(self, address: Address, write: _Write, now: float) -> Row:
        vectors = [self._text_vectors[text] for text in write.texts]
        dims = len(vectors[0]) if vectors else 0
        return Row(*address, now, now, now + write.ttl, write.ttl, write.value, dims, _vectors.pack(vectors))

    def _get(self, table: Table, now: float, address: Address, refresh: bool) -> Item | None:
        row = table.get(address, now)
        return None if row is None else Item(*self._hand_out(row, refresh))

    def _plan_search(self, op: SearchOp) -> _Read:
        _check_counts(limit=op.limit, offset=op.offset)
        if op.query is not None and not isinstance(op.query, str):
            raise TypeError(f"The query of a search is a string, not {type(op.query).__name__}.")
        if op.query and self._fields is None:
            _warn_unindexed("query= of a search")
            op = op._replace(query=None)
        if op.query and op.query not in self.queries:
            self.queries.append(op.query)
        prefix = labels(op.namespace_prefix)
        matches = compile_filter(op.filter) if op.filter else None
        return lambda table, now: self._search(table, now, prefix, matches, op)

    def _search(
        self, table: Table, now: float, prefix: Namespace, matches: Predicate | None, op: SearchOp
    ) -> list[SearchItem]:
        end = op.offset + op.limit
        if op.query:
            found = _closest(table, now, prefix, matches, self._query_vectors[op.query], end)
        else:
            limit = None if matches else end  # with a filter, any row may be the one
            with closing(table.scan(prefix, now, limit=limit, vectors=False)) as scan:
                found = [(row, None) for row in islice(_matching(scan, matches), end)]
        return [SearchItem(*self._hand_out(row, op.refresh_ttl), score) for row, score in found[op.offset :]]

    def _hand_out(self, row: Row, refresh: bool) -> tuple[Namespace, str, Any, datetime, datetime]:
        if refresh and row.ttl != math.inf:
            self._refresh.add((row.namespace, row.key))
        created, updated = (datetime.fromtimestamp(at, UTC) for at in (row.created_at, row.updated_at))
        return row.namespace, row.key, _decode(row), created, updated


def field_paths(paths: object, default: Sequence[str]) -> Sequence[str]:
    """The paths that a put or an index names, or `default` if it names none."""
    if paths is None or paths is True:
        return default
    if isinstance(paths, str):
        return [paths]
    if isinstance(paths, list | tuple) and all(isinstance(path, str) for path in paths):
        return paths
    raise TypeError(f"The fields to embed are a list of paths, such as ['text'], not {paths!r}.")


def seconds(name: str, minutes: object) -> float:
    if isinstance(minutes, bool) or not isinstance(minutes, Real) or not float(minutes) > 0:
        raise ValueError(f"{name} must be a positive number of minutes or None, not {minutes!r}.")
    return float(minutes) * 60


def _matching(rows: Iterable[Row], matches: Predicate | None) -> Iterator[Row]:
    return (row for row in rows if matches is None or matches(_decode(row)))


def _closest(
    table: Table, now: float, prefix: Namespace, matches: Predicate | None, query: _vectors.Vector, count: int
) -> list[tuple[Row, float | None]]:
    """The best that match, from ever longer shortlists, until no row that is left out could be among them."""

    def best_of(rows: Iterable[Row]) -> list[tuple[Row, float | None]]:
        return heapq.nlargest(count, _scored(_matching(rows, matches), query), key=_rank)

    length = 2 * count
    while count and (shortlist := table.nearest(prefix, now, query, length)):
        best = best_of(shortlist.rows)
        if shortlist.ceiling is None or (len(best) == count and _rank(best[-1]) > shortlist.ceiling):
            return best
        length *= 8
    with closing(table.scan(prefix, now, limit=None, vectors=True)) as scan:
        return best_of(scan)


def _scored(rows: Iterable[Row], query: _vectors.Vector) -> Iterator[tuple[Row, float | None]]:
    for row in rows:
        if row.dims not in (0, len(query)):
            raise ValueError(
                f"The query has {len(query)} dimensions, but {_name((row.namespace, row.key))} was embedded "
                f"with {row.dims}. Search with the embedder that wrote it, or put it again."
            )
        yield row, _vectors.best_score(query, row.vectors) if row.dims else None


def _rank(scored: tuple[Row, float | None]) -> float:
    return -math.inf if scored[1] is None else scored[1]


def _decode(row: Row) -> Any:
    try:
        return codec.decode(row.value)
    except SerializationError as error:
        raise SerializationError(f"Cannot read {_name((row.namespace, row.key))}. {error}") from error


def _plan_listing(op: ListNamespacesOp) -> _Read:
    _check_counts(limit=op.limit, offset=op.offset, max_depth=op.max_depth or 0)
    conditions = [MatchCondition(end, labels(path)) for end, path in op.match_conditions or ()]
    for end, _ in conditions:
        if end not in ("prefix", "suffix"):
            raise ValueError(f"A match_type is 'prefix' or 'suffix', not {end!r}.")
    prefix = next((path for end, path in conditions if end == "prefix"), ())
    fixed = tuple(takewhile(lambda label: label != "*", prefix))

    def read(table: Table, now: float) -> Result:
        found = (ns for ns in table.namespaces(fixed, now) if all(_meets(ns, c) for c in conditions))
        return sorted({namespace[: op.max_depth] for namespace in found})[op.offset : op.offset + op.limit]

    return read


def _meets(namespace: Namespace, condition: MatchCondition) -> bool:
    spare = len(namespace) - len(condition.path)
    end = namespace if condition.match_type == "prefix" else namespace[spare:]
    return spare >= 0 and all(
        wanted in ("*", label) for wanted, label in zip(condition.path, end, strict=False)
    )


def _check_counts(**counts: object) -> None:
    for name, count in counts.items():
        if not isinstance(count, int) or count < 0:
            raise ValueError(f"{name} must be a whole number, zero or more, not {count!r}.")


def _name(address: Address) -> str:
    return f"item {address[1]!r} of namespace {address[0]!r}"


def _warn_unindexed(what: str) -> None:
    message = f"The {what} is ignored, because the store has no embedder. Give it index={{'embed': ...}}."
    warnings.warn(message, RetomaWarning, stacklevel=1)
