"""Looking into a database of either kind, and (as a script) a process that migrates one."""

import sqlite3
import sys
from contextlib import closing

from support import postgres
from support.killing import mark, wait_to_be_killed

from retoma._db import Only, Schema
from retoma._db.postgres import is_address
from retoma._db.sqlite import SqliteDatabase

# None of these can be done twice, or out of order, without it showing.
MIGRATIONS = [
    ["CREATE TABLE things (number {serial}, size INTEGER)", "INSERT INTO things (size) VALUES (1)"],
    ["ALTER TABLE things ADD data {blob}", "UPDATE things SET size = size * 10"],
    [
        Only("sqlite", "CREATE TABLE more (place {key}) WITHOUT ROWID"),
        Only("postgres", "CREATE UNLOGGED TABLE more (place {key})"),
        "UPDATE things SET size = size + 2",
    ],
]


def things(db, format=3, **more):
    schema = Schema("things", MIGRATIONS[:format], **more)
    if not is_address(db):
        return closing(SqliteDatabase(db, schema))
    from retoma._db.postgres.address import Address
    from retoma._db.postgres.connections import Pool
    from retoma._db.postgres.database import PostgresDatabase

    return closing(PostgresDatabase(Pool(Address(db), 2), schema))


def sql(db, statement):
    if is_address(db):
        return postgres.sql(db, statement)
    with closing(sqlite3.connect(db, isolation_level=None)) as conn:
        return conn.execute(statement).fetchall()


def formats(db):
    return dict(sql(db, "SELECT component, version FROM retoma_formats"))


def layout(db):
    """The definitions of the tables and of all that goes with them."""
    if not is_address(db):
        definitions = sql(db, "SELECT sql FROM sqlite_master WHERE sql IS NOT NULL")
    else:
        definitions = sql(
            db,
            """SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable)
                FROM information_schema.columns WHERE table_schema = 'public'
            UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
            UNION SELECT prosrc FROM pg_proc WHERE pronamespace = 'public'::regnamespace""",
        )
    return {" ".join(text.split()) for (text,) in definitions}


def contents(db):
    """Everything: the layout, and every row of every table."""
    if is_address(db):
        tables = sql(db, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
    else:
        tables = sql(db, "SELECT name FROM sqlite_master WHERE type = 'table'")
    return layout(db), {table: sorted(sql(db, f"SELECT * FROM {table}"), key=repr) for (table,) in tables}


def _migrate(db, what, stop_after="no statement"):
    """Wait for a line, and migrate. After the statement that has `stop_after`, wait for another."""
    migrate = Schema.migrate

    def watched(schema, execute, *rest):
        def execute_and_wait(statement, args):
            rows = execute(statement, args)
            if stop_after in statement:
                mark("midway")
                wait_to_be_killed()
            return rows

        migrate(schema, execute_and_wait, *rest)

    def can_read(schema, found):
        mark(f"found {found}")
        return schema_can_read(schema, found)

    schema_can_read = Schema.can_read
    Schema.migrate, Schema.can_read = watched, can_read
    if what == "journal":
        import retoma

        retoma.open_checkpointer(db).setup()
        return
    with things(db) as database:
        mark("ready")
        wait_to_be_killed()
        database.open()
        mark(f"size {database.query('SELECT size FROM things')}")


if __name__ == "__main__":
    _migrate(*sys.argv[1:])
