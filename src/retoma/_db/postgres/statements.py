"""Sending statements to Postgres, as many in one round trip as do not depend on each other's answers.

It goes straight through libpq, because a cursor costs several times what a short statement does.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import count
from typing import Any, NamedTuple

from psycopg import OperationalError, adapt, errors, generators
from psycopg.abc import Buffer, PQGen, Transformer
from psycopg.pq import DiagnosticField, ExecStatus, Format
from psycopg.pq.abc import PGconn, PGresult

from retoma._db.database import Statement
from retoma._db.postgres.connections import Connection, Prepared, prepared_on

Check = Callable[[list[Any]], None]
_MOST_KEPT_BACK = 100  # so that a long transaction is never silent for long enough to look frozen
_MOST_PREPARED = 200  # on one connection
PLAN_FOR_LARGE_TABLES = "set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true)"
"""For a transaction that keeps plans, since one made while the tables are small must suit them later."""
_numbers = count()
_ONLY_CHANGES = re.compile(r"\s*(INSERT|UPDATE|DELETE)\b(?!.*\bRETURNING\b)", re.DOTALL | re.IGNORECASE)


class Encoded(NamedTuple):
    """A statement as libpq takes it."""

    sql: bytes
    values: Sequence[Buffer | None] | None = None
    types: Sequence[int] | None = None
    formats: Sequence[int] | None = None

    @property
    def key(self) -> Hashable:
        return self.sql, self.types


@lru_cache(256)
def _gives_rows(sql: str) -> bool:
    """True also where that is not plain to see."""
    return not _ONLY_CHANGES.match(sql)


class Transaction:
    """It keeps back the statements that give no rows, and sends them with the next that does."""

    def __init__(self, conn: Connection, *, keeps_plans: bool) -> None:
        self._conn, self._keeps_plans = conn, keeps_plans
        self._unsent: list[tuple[Statement, Check | None]] = []

    def add(self, statement: Statement, check: Check | None = None) -> None:
        """A `check` is shown its rows before anything is committed, and may raise."""
        self._unsent.append((statement, check))

    def execute(self, sql: str, args: Sequence[Any]) -> list[Any]:
        self.add(Statement(sql, tuple(args)))
        return self._send()[-1] if _gives_rows(sql) or len(self._unsent) > _MOST_KEPT_BACK else []

    def commit(self, *last: Statement) -> list[Any]:
        """The `last` statements go with the commit, so their locks never wait for us. Returns their rows."""
        if [check for _, check in self._unsent if check]:
            self._send()
        first = len(self._unsent)
        for statement in (*last, Statement("COMMIT")):
            self.add(statement)
        return [row for rows in self._send()[first:] for row in rows]

    def _send(self) -> list[list[Any]]:
        statements, checks = zip(*self._unsent, strict=True)
        self._unsent = []
        answers = []
        for rows, check in zip(
            send(self._conn, statements, keeps_plans=self._keeps_plans), checks, strict=True
        ):
            if check:
                check(rows)
            answers.append(rows)
        return answers


def execute(conn: Connection, sql: str, args: Sequence[Any]) -> list[Any]:
    [rows] = send(conn, [Statement(sql, args)])
    return rows


def send(
    conn: Connection, statements: Sequence[Statement | Encoded], *, keeps_plans: bool = False
) -> Iterator[list[Any]]:
    """Make one round trip, and give the rows of each. One that failed raises when its turn comes."""
    adapter = adapt.Transformer(conn)
    # All are encoded first, so that a value which cannot be leaves nothing half sent.
    requests = [one if isinstance(one, Encoded) else _encoded(adapter, one) for one in statements]
    prepared = prepared_on(conn) if keeps_plans else None
    results = conn.wait(_exchange(conn.pgconn, requests, prepared))
    return map(partial(_rows, adapter), results)


def _encoded(adapter: Transformer, statement: Statement) -> Encoded:
    sql, args = statement
    if not args:
        return Encoded(sql.encode(adapter.encoding))
    values = adapter.dump_sequence(args, [adapt.PyFormat.AUTO] * len(args))
    return Encoded(_numbered(sql).encode(adapter.encoding), values, adapter.types, adapter.formats)


@lru_cache(256)
def _numbered(sql: str) -> str:
    numbers = count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


def _exchange(
    pgconn: PGconn, requests: Sequence[Encoded], prepared: Prepared | None
) -> PQGen[list[PGresult]]:
    """With `prepared`, a new statement is prepared just before it runs, and so under the same locks."""
    if len(requests) == 1 and (prepared is None or requests[0].key in prepared):
        _put(
            pgconn, requests[0], prepared or {}
        )  # a pipeline would keep the interpreter's lock as it is sent
        answers: list[PGresult] = yield from generators.execute(pgconn)
        return answers[:1]  # an error may be followed by another, which says that the server has hung up
    names = dict(prepared or {})
    preparing: list[Hashable | None] = []  # for each result that is to come
    pgconn.enter_pipeline_mode()
    for request in requests:
        if prepared is not None and request.key not in names and len(names) < _MOST_PREPARED:
            names[request.key] = b"retoma_%d" % next(_numbers)
            pgconn.send_prepare(names[request.key], request.sql, request.types)
            preparing.append(request.key)
        _put(pgconn, request, names)
        preparing.append(None)
    results = []
    for key, result in zip(preparing, (yield from _end_pipeline(pgconn)), strict=True):
        if key is None or result.status == ExecStatus.FATAL_ERROR:  # nobody reads past an error
            results.append(result)
        elif prepared is not None and result.status == ExecStatus.COMMAND_OK:
            prepared[key] = names[key]
    return results


def _put(pgconn: PGconn, request: Encoded, prepared: Prepared) -> None:
    if name := prepared.get(request.key):
        pgconn.send_query_prepared(name, request.values, request.formats, Format.BINARY)
    else:
        pgconn.send_query_params(*request, result_format=Format.BINARY)


def _end_pipeline(pgconn: PGconn) -> PQGen[list[PGresult]]:
    pgconn.pipeline_sync()
    yield from generators.send(pgconn)
    results: list[PGresult] = []
    while not (results and results[-1].status == ExecStatus.PIPELINE_SYNC):
        try:
            results += yield from generators.fetch_many(pgconn)
        except OperationalError:
            for result in results:  # a server that hangs up may have said why
                raise_if_failed(result)
            raise
    pgconn.exit_pipeline_mode()
    return results[:-1]


def _rows(adapter: Transformer, result: PGresult) -> list[Any]:
    raise_if_failed(result)
    if not result.ntuples:
        return []
    adapter.set_pgresult(result)
    return adapter.load_rows(0, result.ntuples, tuple)


def raise_if_failed(result: PGresult) -> None:
    if result.status != ExecStatus.FATAL_ERROR:
        return
    if result.error_field(DiagnosticField.SQLSTATE):
        raise errors.error_from_result(result)
    raise OperationalError(result.error_message.decode(errors="replace"))
