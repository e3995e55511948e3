"""Programs that lose SQLite's locks in the ways that users do: LOCKS NAME PATH [ARGUMENT...].

LOCKS is "lasting", or "process" to do without Linux's description locks, as other systems must.
Each program marks what was acknowledged, and exits without closing anything, as a crash would.
"""

import os
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

from support.driving import config
from support.killing import mark, wait_to_be_killed
from support.small_graphs import chain, says

import retoma
from retoma._db import Schema
from retoma._db.sqlite import SqliteDatabase, locks
from retoma.checkpoint.sqlite import SqliteSaver
from retoma.errors import StorageError


def things(path):
    database = SqliteDatabase(
        str(path), Schema("things", [["CREATE TABLE things (name TEXT PRIMARY KEY, filler BLOB)"]])
    )
    database.open()
    return database


def add(conn, name):
    conn.execute("INSERT INTO things VALUES (?, randomblob(9000))", (name,))


def read_folder(path):
    for file in Path(path).parent.iterdir():
        with suppress(FileNotFoundError):
            file.read_bytes()


def stranger(path, sql="SELECT count(*) FROM sqlite_master"):
    """Another program opens the file, runs a script and closes it. Returns whether it was let in."""
    code = "import sqlite3, sys; c = sqlite3.connect(sys.argv[1], 0); c.executescript(sys.argv[2]); c.close()"
    done = subprocess.run([sys.executable, "-S", "-c", code, path, sql], capture_output=True, text=True)
    assert done.returncode == 0 or "locked" in done.stderr, done.stderr
    return done.returncode == 0


def run(saver, thread, node=None):
    try:
        chain(a=node or says("a")).compile(saver).invoke({}, config(thread))
    except StorageError as error:
        mark(f"refused: {error}")
    else:
        mark(thread)


def search_the_folder(path):
    def search(state):
        read_folder(path)
        stranger(path)

    saver = retoma.open_checkpointer(path)
    run(saver, "before")
    run(saver, "during", search)
    run(saver, "after")


def hold_after_a_search(path):
    def node(state):
        read_folder(path)
        mark("holding")
        wait_to_be_killed()

    run(retoma.open_checkpointer(path), "t", node)


def hold_in_the_next_step(path):
    app = chain(a=lambda state: read_folder(path), b=lambda state: mark("holding") or wait_to_be_killed())
    app.compile(retoma.open_checkpointer(path)).invoke({}, config())


def close_in_a_commit(path):
    def work(conn):
        add(conn, "ours")
        read_folder(path)
        if stranger(path, "INSERT INTO things VALUES ('theirs', NULL)"):
            mark("theirs")

    try:
        things(path).transact(work)
    except StorageError as error:
        mark(f"refused: {error}")
    else:
        mark("ours")


def fork_and_close(path, uses, given):
    """The parent closes all that it has, and only then does the child go on."""
    conn = sqlite3.connect(path)
    saver = SqliteSaver(conn if given == "connection" else path)
    run(saver, "parent")
    if given == "connection":
        conn.execute("SELECT * FROM retoma_threads").fetchall()
    started, closed = os.pipe(), os.pipe()
    if not (pid := os.fork()):
        saver = saver if uses == "inherited" else retoma.open_checkpointer(path)
        run(saver, "early")
        os.write(started[1], b".")
        os.read(closed[0], 1)
        stranger(path)
        run(saver, "late")
        os._exit(0)
    os.read(started[0], 1)
    run(saver, "parent again")
    saver.close()
    conn.close()
    os.write(closed[1], b".")
    os.waitpid(pid, 0)


def fork_in_a_commit(path):
    database, writing, forking = things(path), threading.Event(), threading.Event()
    os.register_at_fork(before=forking.set)  # the last to be registered is the first to be called

    def work(conn):
        add(conn, "parent")
        writing.set()
        forking.wait()

    (writer := threading.Thread(target=database.transact, args=[work])).start()
    writing.wait()
    if not (pid := os.fork()):
        database.transact(lambda conn: add(conn, "inherited"))
        things(path).transact(lambda conn: add(conn, "own"))
        os._exit(0)
    writer.join()
    os.waitpid(pid, 0)


def stop_in_a_commit_beside_a_child(path):
    database = things(path)
    if not os.fork():
        os.close(1)
        wait_to_be_killed()
        os._exit(0)
    database.transact(lambda conn: mark("writing") or wait_to_be_killed())


def hammer(path, name, commits):
    """Commit, read, compact, reopen and fork, while a thread reads and closes the files without pause."""

    def search():
        while True:
            read_folder(path)

    threading.Thread(target=search, daemon=True).start()
    database = things(path)
    for number in range(int(commits)):
        key = f"{name}-{number}"
        database.transact(lambda conn, key=key: add(conn, key))
        mark(key)
        assert database.query("SELECT count(*) FROM things WHERE name LIKE ?", [f"{name}-%"]) == [
            (number + 1,)
        ]
        if number % 20 == 5:
            database.compact()
        if number % 20 == 10:
            database.close()
            database = things(path)
        if number % 20 == 15:
            os.waitpid(os.fork() or os._exit(0), 0)


def come_and_go(path):
    """Write as a program that is not retoma does, until standard input is closed."""
    ending = threading.Thread(target=wait_to_be_killed)
    ending.start()
    for number in count():
        with closing(sqlite3.connect(path, timeout=30)) as conn, conn:
            add(conn, f"stranger-{number}")
        mark(f"stranger-{number}")
        ending.join(0.01)
        if not ending.is_alive():
            return


if __name__ == "__main__":
    if sys.argv[1] == "process":
        locks.DESCRIPTION_LOCKS = False
    globals()[sys.argv[2]](*sys.argv[3:])
    os._exit(0)
