"""A component's tables on Postgres: transactions, migrations, and waiting out what will pass.

An outage, a deadlock, a serialization failure and a lock timeout are all met in one way: the work is done
again, for up to a minute. So whatever is sent must be safe to repeat.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import psycopg

from retoma._db.database import Database, Execute, PassingError, Rider, Statement
from retoma._db.postgres.address import Address
from retoma._db.postgres.connections import GONE, Connection, Connections, Pool, Session
from retoma._db.postgres.statements import PLAN_FOR_LARGE_TABLES, Encoded, Transaction, execute, send
from retoma._db.schema import Dialect, Schema
from retoma._db.sealing import Keys
from retoma._io.drivers import Program
from retoma._io.requests import Blocking
from retoma.errors import StorageError

T = TypeVar("T")

PATIENCE_SECONDS = 60.0
"""How long an outage, or a lock that is in the way, is waited out."""
DURABLE = (
    "set_config('synchronous_commit', "
    "CASE current_setting('synchronous_commit') WHEN 'off' THEN 'on' "
    "ELSE current_setting('synchronous_commit') END, true)"
)
"""An expression that makes its transaction wait for the disk, whatever the server's default."""
POSTGRES = Dialect(
    "postgres",
    {
        "serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
        "key": "BIGINT PRIMARY KEY",
        "blob": "BYTEA",
    },
    find_table="SELECT 1 FROM pg_catalog.pg_tables WHERE schemaname = current_schema() AND tablename = ?",
)

_CONFLICTS = ("40001", "40P01", "55P03")  # a serialization failure, a deadlock, a lock timeout
_CONNECTIONS_BESIDE = 4  # for the writes of all other components together
# A migration takes this advisory lock alone, and writes share it. It ends with its transaction, so it works
# behind a pooler. Every release must use the same number.
_FORMAT_LOCK = int.from_bytes(b"retoma")
_SHARE_FORMAT_LOCK = f"pg_advisory_xact_lock_shared({_FORMAT_LOCK})"
_FORMAT = "SELECT max(version) FROM retoma_formats WHERE component = ?"
_BEGIN = Statement("BEGIN ISOLATION LEVEL READ COMMITTED")
# By a division by zero, which stops the rest of its round trip, so nobody has to look at an answer first.
_FAIL_UNLESS_FORMAT = "SELECT 1 / COUNT(*) FROM retoma_formats WHERE component = ? AND version = ?"
_WAIT_FOR_NO_LOCK = "set_config('lock_timeout', '10ms', true)"
_END_IF_FROZEN = "set_config('idle_in_transaction_session_timeout', '5s', true)"


class Unreachable(PassingError):
    """The database did not come back in time. What was last sent may or may not have been committed."""


class PostgresDatabase(Database):
    dialect = POSTGRES

    def __init__(self, connections: Connections, schema: Schema, *, is_guest: bool = False) -> None:
        """A guest leaves its connections for its host to close."""
        self.schema = schema
        self.keys = Keys()
        self._connections, self._is_guest = connections, is_guest
        self._for_guests = connections if is_guest else Pool(connections.address, _CONNECTIONS_BESIDE)
        self._format: int | None = None  # as we last saw it, once we have reached the database
        self._closed = False
        self._failing_since: float | None = None

    @property
    def name(self) -> str:
        return self._connections.address.name

    def open(self) -> None:
        self.run("open", lambda conn: None)

    def close(self) -> None:
        self._closed = True
        if not self._is_guest:
            self._connections.close()
            self._for_guests.close()

    def query(self, sql: str, args: Sequence[Any] = ()) -> list[Any]:
        return self.run("read", lambda conn: execute(conn, sql, args))

    def writing(self, work: Callable[[Execute], T], rider: Rider | None = None) -> Program[T]:
        result: T = yield Blocking(partial(self.write, work, rider))
        return result

    def write(self, work: Callable[[Execute], T], rider: Rider | None = None) -> T:
        def check_format(rows: list[Any]) -> None:
            self.schema.refuse_newer(rows[0][0] or 0, self.name)

        def in_todays_format(transaction: Transaction) -> T:
            transaction.add(Statement(_FORMAT, [self.schema.component]), check_format)
            return work(transaction.execute)

        def attempt(conn: Connection) -> T:
            self.upgrade(conn)
            transact = partial(_transact, conn, _SHARE_FORMAT_LOCK, keeps_plans=self.schema.keeps_plans)
            if rider:
                with _without_riders_if_it_fails():
                    return transact(in_todays_format, rider)
            return transact(in_todays_format)

        return self.run("write to", attempt)

    def migrate(self) -> None:
        self.run("set up", self.upgrade)

    def upgrade(self, conn: Connection) -> None:
        """Within `run`: migrate the tables, if they were older when we last looked."""
        if self._format == self.schema.format:
            return
        try:
            _transact(
                conn,
                f"pg_advisory_xact_lock({_FORMAT_LOCK})",
                lambda transaction: self.schema.migrate(transaction.execute, POSTGRES, self.name),
            )
        except psycopg.errors.InsufficientPrivilege as error:
            reason = _reason(error)
        else:
            self._format = self.schema.format
            return
        raise StorageError(
            f"The {self.schema.component} in {self.name} has to be brought to format {self.schema.format}, "
            f"which this role may not do: {reason}. Nothing was changed. Set it up once as a role that may "
            "create tables and owns those that are there."
        )

    def run(self, verb: str, work: Callable[[Connection], T], *, patient: bool = True) -> T:
        """Do `work`, again and again while it fails for a reason that will pass."""
        pause = 0.0
        while True:
            if self._closed:
                raise StorageError(
                    f"The connection to {self.name} is closed. "
                    "Use it inside its `with` block, or open it again."
                )
            try:
                result = self._connections.use(partial(self._once_readable, work))
            except psycopg.Error as error:
                kind = _kind_of(error)
                reason = self._connections.address.scrub(_reason(error))
            else:
                self._failing_since = None
                return result
            # A database that we have never reached is more likely misspelt than away.
            will_pass = kind is PassingError or (kind is Unreachable and self._format is not None)
            if not (will_pass and patient and self._may_wait()):
                # Raised out here, because psycopg's error holds the connection, and that the password.
                raise kind(f"Cannot {verb} {self.name}: {reason}.")
            time.sleep(pause)
            pause = min(0.5, pause * 2 + 0.01)

    def _once_readable(self, work: Callable[[Connection], T], conn: Connection) -> T:
        if self._format is None:
            found = self.schema.stored_format(partial(execute, conn), POSTGRES, self.name)
            if self.schema.can_read(found):
                self._format = found
            else:
                self.upgrade(conn)
        return work(conn)

    def _may_wait(self) -> bool:
        """Callers share one deadline, so that a queue of them does not wait for it one after another."""
        since = self._failing_since or time.monotonic()
        self._failing_since = since
        return time.monotonic() - since < PATIENCE_SECONDS

    def _with_schema(self, schema: Schema) -> Database:
        return PostgresDatabase(self._for_guests, schema, is_guest=True)


def has_table(address: str, table: str) -> bool:
    """Look without creating anything, since the database may be somebody else's."""
    with closing(PostgresDatabase(Session(Address(address)), Schema("nothing", migrations=[]))) as database:
        return bool(database.run("open", lambda conn: execute(conn, POSTGRES.find_table, [table])))


def commit_with_riders(conn: Connection, last: Encoded, riders: Sequence[Rider]) -> list[Any] | None:
    """Commit a statement and the riders in one round trip, and return its rows. None if nothing was done.

    That statement goes last, so the locks that it takes do not wait for anything more from this process.
    """
    parts = {rider: statements for rider in riders if (statements := rider.statements())}
    if not parts:
        return None
    formats = {(rider.schema.component, rider.schema.format) for rider in parts}
    keeps_plans = all(rider.schema.keeps_plans for rider in parts)
    opening = _opening(f"{_WAIT_FOR_NO_LOCK}, {_SHARE_FORMAT_LOCK}", keeps_plans)
    opening += [Statement(_FAIL_UNLESS_FORMAT, expected) for expected in formats]
    changes = [statement for statements in parts.values() for statement in statements]
    with _without_riders_if_it_fails():
        with _rolling_back(conn):
            *answers, rows, _ = send(
                conn, [*opening, *changes, last, Statement("COMMIT")], keeps_plans=keeps_plans
            )
        left = iter(answers[len(opening) :])
        for rider, statements in parts.items():
            rider.rows = [row for answer in islice(left, len(statements)) for row in answer]
        return rows
    return None


@contextmanager
def _without_riders_if_it_fails() -> Iterator[None]:
    """Go on after the block, to try again with none. If the error was not theirs, it will come again."""
    try:
        yield
    except psycopg.Error as error:
        if _kind_of(error) is Unreachable:
            raise


@contextmanager
def _rolling_back(conn: Connection) -> Iterator[None]:
    try:
        yield
    except Exception:  # after Ctrl-C the connection is closed, which rolls back too
        with suppress(psycopg.Error):
            execute(conn, "ROLLBACK", ())
        raise


def _opening(lock: str, keeps_plans: bool) -> list[Statement]:
    """That of a durable transaction that first takes `lock`. The server ends it if this process freezes."""
    settings = [DURABLE, _END_IF_FROZEN, *([PLAN_FOR_LARGE_TABLES] if keeps_plans else [])]
    return [_BEGIN, Statement(f"SELECT {', '.join(settings)}, {lock}")]


def _transact(
    conn: Connection,
    lock: str,
    work: Callable[[Transaction], T],
    rider: Rider | None = None,
    *,
    keeps_plans: bool = False,
) -> T:
    transaction = Transaction(conn, keeps_plans=keeps_plans)
    for statement in _opening(lock, keeps_plans):
        transaction.add(statement)
    with _rolling_back(conn):
        result = work(transaction)
        if rider:
            transaction.add(Statement(f"SELECT {_WAIT_FOR_NO_LOCK}"))
            rider.rows = transaction.commit(*rider.statements())
        else:
            transaction.commit()
    return result


def _reason(error: psycopg.Error) -> str:
    """Without the server's details, which may quote a row."""
    return (error.diag.message_primary or " ".join(str(error).split())).rstrip(".")


def _kind_of(error: psycopg.Error) -> type[StorageError]:
    if error.sqlstate is None:  # it did not come from a server
        return Unreachable if isinstance(error, psycopg.OperationalError) else StorageError
    if error.sqlstate.startswith(GONE):
        return Unreachable
    return PassingError if error.sqlstate in _CONFLICTS else StorageError
