"""The tables of the queue and of a server's threads, which sit beside the journal in SQLite or Postgres."""

from __future__ import annotations

from collections.abc import Sequence

from retoma._db import Only, Schema, Table, trigger

# Conditions on a run's row. `queue.py` and `shelf.py` say what the statuses mean.
IN_HAND = "status IN ('pending', 'running')"
KEEPS_BUSY = "status IN ('pending', 'running', 'sleeping', 'behind')"
OPEN = "status IN ('pending', 'running', 'sleeping', 'behind', 'scheduled')"

_TABLES = (
    # A blank thread has been created, and has had neither a run nor an edit.
    """CREATE TABLE retoma_server_threads (
        id TEXT PRIMARY KEY, metadata TEXT NOT NULL, created BIGINT NOT NULL, blank INTEGER NOT NULL)""",
    "CREATE INDEX retoma_server_blank_threads ON retoma_server_threads (created) WHERE blank = 1",
    # A tag is the digest of one entry of a thread's metadata.
    "CREATE TABLE retoma_server_tags (tag TEXT NOT NULL, thread TEXT NOT NULL, PRIMARY KEY (tag, thread))",
    "CREATE INDEX retoma_server_tags_by_thread ON retoma_server_tags (thread)",
    """CREATE TABLE retoma_server_runs (
        number {serial}, id TEXT NOT NULL UNIQUE, thread TEXT NOT NULL, graph TEXT NOT NULL,
        status TEXT NOT NULL, owner TEXT NOT NULL, created BIGINT NOT NULL, updated BIGINT NOT NULL,
        settings TEXT NOT NULL, given TEXT, salt TEXT, seq BIGINT, error TEXT,
        cancelled INTEGER NOT NULL DEFAULT 0, strikes INTEGER NOT NULL DEFAULT 0)""",
    "CREATE INDEX retoma_server_runs_by_thread ON retoma_server_runs (thread, number)",
    f"CREATE INDEX retoma_server_active_runs ON retoma_server_runs (number) WHERE {IN_HAND}",
    """CREATE TABLE retoma_server_notices (
        id TEXT PRIMARY KEY, body TEXT NOT NULL, attempts INTEGER NOT NULL, due BIGINT NOT NULL)""",
    "CREATE INDEX retoma_server_notices_by_time ON retoma_server_notices (due)",
)

# A row learns of its submission only when its run ends. If a server dies and the thread is then deleted,
# nothing else would tell the run from one that never began, and it would be made again. So deleting a thread
# gives its running row a submission that no thread has.
_MARK_DELETED = """UPDATE retoma_server_runs SET salt = OLD.salt, seq = 0
    WHERE thread = OLD.id AND status = 'running' AND salt IS NULL"""
_ONE_QUEUE: Sequence[str | Only] = (
    "ALTER TABLE retoma_server_runs RENAME COLUMN owner TO server",
    "ALTER TABLE retoma_server_runs RENAME COLUMN strikes TO deaths",
    # It counted only the deaths on probation, which begins after two.
    "UPDATE retoma_server_runs SET deaths = deaths + 2 WHERE deaths > 0",
    *trigger("retoma_server_deleted", "DELETE ON retoma_threads", "OLD.seq > 0", _MARK_DELETED),
)

# If anyone resumes, cancels or deletes a sleeping thread from outside the server, its run's row must not wait
# for its time to learn of that.
_ROUSE = "UPDATE retoma_server_runs SET due = 0 WHERE thread = OLD.id AND status = 'sleeping'"
_DUE_TIMES: Sequence[str | Only] = (
    "ALTER TABLE retoma_server_runs ADD COLUMN due BIGINT",
    "CREATE INDEX retoma_server_due_runs ON retoma_server_runs (graph, due) WHERE due IS NOT NULL",
    *trigger(
        "retoma_server_moved_on", "UPDATE OF status ON retoma_threads", "OLD.status = 'sleeping'", _ROUSE
    ),
)

# The servers whose code was too old for a run's thread, and that must not take the run over again.
_LEFT_BY = ("ALTER TABLE retoma_server_runs ADD COLUMN left_by TEXT NOT NULL DEFAULT ''",)

# Until now a tag was of a whole entry. Metadata that is nested, or sealed, gets the one that says so.
_EXPIRIES_AND_NESTED_TAGS = (
    """CREATE TABLE retoma_server_expiries (
        thread TEXT PRIMARY KEY, strategy TEXT NOT NULL, minutes DOUBLE PRECISION NOT NULL,
        due BIGINT NOT NULL, pruned_at BIGINT NOT NULL)""",
    "CREATE INDEX retoma_server_expiries_by_time ON retoma_server_expiries (due)",
    """INSERT INTO retoma_server_tags SELECT 'unsplit', id FROM retoma_server_threads
        WHERE metadata LIKE '%": {%' OR metadata LIKE '%": [%'
        OR (metadata <> '' AND metadata NOT LIKE '{%')""",
)
# See `shares.py`.
_SHARES = ("ALTER TABLE retoma_server_runs ADD COLUMN share BIGINT",)

OWN_WEBHOOK = ".own"
"""A notice has the id of its run, followed by this if it is for that run's own webhook."""

# A run that has begun outlives its thread until its server has ended it, and so does the row that it locks.
_IS_IDLE = f"NOT EXISTS (SELECT 1 FROM retoma_server_runs WHERE thread = ? AND {OPEN})"
NOTICES = Table(
    "retoma_server_notices",
    key=("id",),
    sealed=("body",),
    bound_to=("id",),
    of_thread=f"""id IN (SELECT id FROM retoma_server_runs WHERE thread = ?
        UNION ALL SELECT id || '{OWN_WEBHOOK}' FROM retoma_server_runs WHERE thread = ?)""",
)
RUNS = Table(
    "retoma_server_runs",
    key=("number",),
    sealed=("settings", "given", "error"),
    bound_to=("thread", "id"),
    of_thread="thread = ? AND status NOT IN ('running', 'sleeping')",
)
TAGS = Table("retoma_server_tags", of_thread=f"thread = ? AND {_IS_IDLE}")
EXPIRIES = Table("retoma_server_expiries", of_thread=f"thread = ? AND {_IS_IDLE}")
THREADS = Table(
    "retoma_server_threads",
    key=("id",),
    sealed=("metadata",),
    bound_to=("id",),
    of_thread=f"id = ? AND {_IS_IDLE}",
)
SCHEMA = Schema(
    "server",
    [_TABLES, _ONE_QUEUE, _DUE_TIMES, _LEFT_BY, _EXPIRIES_AND_NESTED_TAGS, _SHARES],
    readable_from=1,
    tables=[NOTICES, RUNS, TAGS, EXPIRIES, THREADS],
    keeps_plans=True,
)
LEFT_OVER = [NOTICES, RUNS._replace(of_thread=f"thread = ? AND NOT ({OPEN})"), TAGS, EXPIRIES, THREADS]
"""What may remain of a thread that was deleted earlier. A run that waits by now is of its successor."""
