"""The journal's tables on Postgres, and the procedure that makes a group of changes in one round trip.

The procedure commits before it answers, so no lock ever waits on a client, frozen or not. Every change can
be sent twice, which is how a commit of unknown outcome is settled.
"""

from __future__ import annotations

import json
import struct
from collections.abc import Sequence
from typing import Any

from psycopg import generators

from retoma._db import Execute, Rider
from retoma._db.postgres.connections import Connection
from retoma._db.postgres.database import DURABLE, commit_with_riders
from retoma._db.postgres.statements import Encoded, raise_if_failed
from retoma.checkpoint import _sql as sql

LEASE_SECONDS = 10
_FORMATS = (0, 0, 1)  # of the arguments: only the blobs are binary
_BYTEA = 17  # its oid
_to_json = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), check_circular=False).encode

# A lease ends when it is released, when it is not renewed in time, or when the advisory lock that its owner
# holds for as long as it lives is gone. A restart drops every lock, so it gives owners time to come back.
OWNED = f"""(
    renewed IS NOT NULL
    AND greatest(renewed, pg_postmaster_start_time()) > clock_timestamp() - interval '{LEASE_SECONDS} s'
    AND (owner IS NULL OR renewed < pg_postmaster_start_time() OR EXISTS (
        SELECT FROM pg_locks WHERE locktype = 'advisory' AND objsubid = 1
        AND (classid::bigint << 32 | objid::bigint) = owner)))"""


def _with(statement: str, *expressions: str) -> str:
    """A statement that is shared with SQLite, with PL/pgSQL in the places of its parameters."""
    return statement.replace("?", "{}").format(*expressions)


# Format 1 sends no `format`, and never looks at the database's again once it is connected.
_ACQUIRE = f"""
    IF coalesce(change.format, 1) < (SELECT version FROM retoma_formats WHERE component = 'journal') THEN
        RAISE '{sql.UPGRADED}';
    END IF;
    IF NOT EXISTS (SELECT FROM retoma_threads WHERE id = change.thread) THEN
        {_with(sql.ADD_THREAD, "change.thread", "change.salt", "micros", "micros")} ON CONFLICT DO NOTHING;
    END IF;
    UPDATE retoma_threads SET epoch = change.epoch, owner = lock_key, renewed = clock_timestamp()
        WHERE id = change.thread AND (epoch = change.epoch OR NOT {OWNED})
        RETURNING json_build_array({sql.THREAD}) INTO answer;
    answer := coalesce(answer, '"busy"');"""

_RENEW = """
    UPDATE retoma_threads SET owner = lock_key, renewed = clock_timestamp()
        WHERE id = change.thread AND epoch = change.epoch AND renewed IS NOT NULL;
    IF NOT FOUND THEN answer := '"fenced"'; END IF;"""

# The row lock keeps a takeover out until the commit, and waits for an earlier attempt that is still going.
_HOLD = f"""
    SELECT number, number << {sql.SEQ_BITS}, epoch = change.epoch INTO held, base, ours
        FROM retoma_threads WHERE id = change.thread FOR NO KEY UPDATE;"""

_SNAPSHOT = (
    "base + change.snapshots[i][1]",
    "change.snapshots[i][2]",
    "blobs[change.blob + change.count + i]",
)
# If the batch's last row is there already, this is a repeat of a commit whose answer was lost, and it stands
# even if the thread has since been taken. If the row before its first is missing, a failover has lost it.
_APPEND = f"""{_HOLD}
    last := change.first + change.count - 1;
    SELECT max(place) - base INTO stored FROM retoma_records WHERE place BETWEEN base AND base + {sql.LAST};
    IF stored >= last THEN
        CONTINUE WHEN blobs[change.blob + change.count]
            = (SELECT data FROM retoma_records WHERE place = base + last);
    END IF;
    IF ours IS NOT TRUE THEN
        answer := '"fenced"';
    ELSIF coalesce(stored <> change.first - 1, change.follows) THEN
        answer := '"gap"';
    ELSE
        IF change.prune THEN
            {_with(sql.DROP_RECORDS, "base", "base + change.first - 1")};
            {_with(sql.DROP_SNAPSHOTS, "base", "base + change.first - 1")};
        END IF;
        FOR i IN 1 .. change.count LOOP
            {_with(sql.ADD_RECORD, "base + change.first + i - 1", "blobs[change.blob + i]")};
        END LOOP;
        IF change.snapshots IS NOT NULL THEN
            {_with(sql.DROP_PASSING_SNAPSHOTS, "base", f"base + {sql.LAST}")};
            FOR i IN 1 .. array_length(change.snapshots, 1) LOOP
                {_with(sql.ADD_SNAPSHOT, *_SNAPSHOT)};
            END LOOP;
        END IF;
        IF change.status IS NOT NULL THEN
            {_with(sql.SET_STATUS, "change.status", "last", "micros", "held")};
        END IF;
    END IF;"""

_RELEASE = f"""
    UPDATE retoma_threads SET owner = NULL, renewed = NULL WHERE id = change.thread AND epoch = change.epoch
        RETURNING number INTO held;
    {_with(sql.DROP_EMPTY_THREAD, "held", "change.epoch")};"""

_DELETE = f"""{_HOLD}
    IF ours THEN
        {_with(sql.DROP_RECORDS, "base", f"base + {sql.LAST}")};
        {_with(sql.DROP_SNAPSHOTS, "base", f"base + {sql.LAST}")};
        {_with(sql.MARK_DELETED, "held")};
        {_with(sql.DROP_THREAD, "held")};
    ELSIF NOT ours THEN
        answer := '"fenced"';
    END IF;"""

_MAKE_CHANGES = f"""
DECLARE
    micros bigint := extract(epoch FROM clock_timestamp()) * 1000000;
    change record; answer json; noted json[] := '{{}}';
    held bigint; base bigint; last bigint; stored bigint; ours boolean;
BEGIN
    -- Plans are kept, so one made while the tables were small must suit them when they are large.
    PERFORM {DURABLE},
        set_config('enable_seqscan', 'off', true), set_config('plan_cache_mode', 'force_generic_plan', true);
    FOR change IN SELECT * FROM json_to_recordset(changes) AS (
        kind text, thread text, epoch bigint, format int, salt text, first bigint, count int,
        blob int, follows boolean, prune boolean, status text, snapshots bigint[])
    LOOP
        answer := NULL;
        CASE change.kind
        WHEN 'append' THEN {_APPEND}
        WHEN 'acquire' THEN {_ACQUIRE}
        WHEN 'renew' THEN {_RENEW}
        WHEN 'release' THEN {_RELEASE}
        WHEN 'delete' THEN {_DELETE}
        END CASE;
        IF answer IS NOT NULL THEN noted := noted || json_build_array(change.epoch, answer); END IF;
    END LOOP;
    answers := to_json(noted);"""

_PARAMETERS = "lock_key bigint, changes json, blobs bytea[], INOUT answers json"
_PROCEDURE = f"""
CREATE OR REPLACE PROCEDURE retoma_commit({_PARAMETERS}) LANGUAGE plpgsql AS $${_MAKE_CHANGES}
    COMMIT;
END $$"""
# The same within a transaction that has riders. They count on the records, so a refusal must undo them.
_FUNCTION = f"""
CREATE OR REPLACE FUNCTION retoma_change({_PARAMETERS}) LANGUAGE plpgsql AS $${_MAKE_CHANGES}
    IF EXISTS (SELECT FROM unnest(noted) AS pair WHERE pair ->> 1 IN ('fenced', 'gap')) THEN
        RAISE 'a change was refused';
    END IF;
END $$"""

_LEASE_COLUMNS = "ALTER TABLE retoma_threads ADD owner BIGINT, ADD renewed TIMESTAMPTZ, SET (fillfactor = 70)"
# The procedure holds no data, so only its latest text is kept. A change to it needs a new format, and it
# moves to that format's migration.
SCHEMA = sql.journal_schema([*sql.TABLES, _LEASE_COLUMNS], [_PROCEDURE, _FUNCTION])


def call(
    conn: Connection,
    lock_key: int | None,
    changes: list[Any],
    blobs: Sequence[bytes],
    riders: Sequence[Rider],
) -> Any:
    """Commit, and return pairs of an epoch and either the thread that it took or why it was refused.

    It goes straight through libpq, because a cursor would cost more than the rest of a step.
    """
    arguments = [b"%d" % lock_key if lock_key else None, _to_json(changes).encode(), _as_array(blobs)]
    if riders:
        change = Encoded(b"SELECT retoma_change($1, $2, $3, NULL)", arguments, formats=_FORMATS)
        if rows := commit_with_riders(conn, change, riders):
            return rows[0][0]
    conn.pgconn.send_query_params(b"CALL retoma_commit($1, $2, $3, NULL)", arguments, None, _FORMATS)
    results = conn.wait(generators.execute(conn.pgconn))
    for result in results:
        raise_if_failed(result)
    answers = results[0].get_value(0, 0) or b"[]"
    return () if answers == b"[]" else json.loads(answers)


def call_within(execute: Execute, lock_key: int | None, changes: list[Any]) -> None:
    """The same in another's transaction, for changes that have no records. Its one row has the answers."""
    execute("SELECT retoma_change(?, ?, '{}', NULL)", [lock_key, _to_json(changes)])


def _as_array(blobs: Sequence[bytes]) -> bytes:
    """A `bytea[]` in binary: dimensions, a flag for nulls, the element type, the length, the first index."""
    parts = [struct.pack("!5i", 1, 0, _BYTEA, len(blobs), 1)]
    for blob in blobs:
        parts += (len(blob).to_bytes(4), blob)
    return b"".join(parts)
