"""The server's own tables, which sit beside the journal in SQLite or Postgres."""

from __future__ import annotations

from retoma._db import Schema

ACTIVE = "status IN ('pending', 'running')"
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
    f"CREATE INDEX retoma_server_active_runs ON retoma_server_runs (number) WHERE {ACTIVE}",
    """CREATE TABLE retoma_server_notices (
        id TEXT PRIMARY KEY, body TEXT NOT NULL, attempts INTEGER NOT NULL, due BIGINT NOT NULL)""",
    "CREATE INDEX retoma_server_notices_by_time ON retoma_server_notices (due)",
)
SCHEMA = Schema("server", [_TABLES])
