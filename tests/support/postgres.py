"""A Postgres server and a PgBouncer of the tests' own, on free loopback ports.

`shared()` is one server for the whole test process, and `shared().new_database()` the URL of an empty
database on it. A test that stops or restarts a server uses `with Postgres() as server`.
"""

import atexit
import functools
import itertools
import os
import pwd
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

USER, PASSWORD = "retoma", "hunter2-of-the-tests"
_numbers = itertools.count()


class Missing(Exception):
    """A program that is needed is not installed."""


def missing(what, package):
    """Skip the running test, or fail it where servers are required."""
    message = f"{what} is not installed. On Debian: apt-get install {package}"
    if "PYTEST_CURRENT_TEST" not in os.environ:
        raise Missing(message)
    import pytest

    if os.environ.get("RETOMA_REQUIRE_SERVERS") == "1":
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def sql(url, statement, args=None):
    """Run one statement on a connection of its own, and return its rows."""
    import psycopg

    with psycopg.connect(url, autocommit=True) as conn:
        cursor = conn.execute(statement, args)
        return cursor.fetchall() if cursor.description else []


def find(name):
    """The path of a server program, or None. Debian keeps them off the PATH."""
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda path: float(path.parent.name))
    places = [*map(str, reversed(debian)), os.environ.get("PATH", ""), "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(places))


def _program(name, package):
    return find(name) or missing(name, package)


class _Server:
    """A child process with a directory of its own. Neither program agrees to run as root."""

    def __init__(self):
        self.port, self.process, self._pid = free_port(), None, os.getpid()
        self.directory = Path(tempfile.mkdtemp(prefix="retoma-postgres-"))
        self._as = {"cwd": self.directory}
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
            self._as |= {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        atexit.register(self.close)

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def start(self):
        import psycopg

        log, command = self.directory / "log", self._command
        if shutil.which("setpriv") and threading.current_thread() is threading.main_thread():
            command = ["setpriv", "--pdeathsig", self._STOP.name, *command]  # in case the tests are killed
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                command, stdout=output, stderr=output, start_new_session=True, **self._as
            )
        deadline = time.monotonic() + 60
        while True:
            try:
                return sql(self.url(), "SELECT 1")
            except psycopg.OperationalError:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"The server did not start:\n{log.read_text()}") from None
                time.sleep(0.02)

    def stop(self):
        """Stop with no goodbye and no checkpoint, as a crash would."""
        if self.process:
            self.process.send_signal(self._STOP)
            self.process.wait()
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        if os.getpid() == self._pid:
            self.stop()
            shutil.rmtree(self.directory, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()


class Postgres(_Server):
    """Without `fsync` it still keeps its commits across `restart`, since the machine stays up."""

    _STOP = signal.SIGQUIT

    def __init__(self, *, fsync=False, programs=None, **settings):
        initdb, postgres = (
            Path(programs, name) if programs else _program(name, "postgresql")
            for name in ("initdb", "postgres")
        )
        super().__init__()
        (self.directory / "password").write_text(PASSWORD)
        (self.directory / "password").chmod(0o644)
        # md5, because a SCRAM handshake takes several times as long as the rest of a connection.
        options = f"-D data -U {USER} --pwfile password -A md5 -E UTF8 --no-locale --no-sync"
        subprocess.run([initdb, *options.split()], check=True, capture_output=True, **self._as)
        settings = {
            "port": self.port,
            "listen_addresses": "127.0.0.1",
            "unix_socket_directories": "",
            "fsync": "on" if fsync else "off",
            "autovacuum": "off",  # it would keep visiting every database that a test has left behind
            **settings,
        }
        self._command = [postgres, "-D", "data", *(f"--{name}={value}" for name, value in settings.items())]
        self.start()

    def new_database(self):
        name = f"test_{next(_numbers)}"
        sql(self.url(), f"CREATE DATABASE {name} {self._cheapest_copy}")
        return self.url(name)

    @functools.cached_property
    def _cheapest_copy(self):
        """Since version 15 the default is to copy through the log, at twice the cost."""
        [(version,)] = sql(self.url(), "SHOW server_version_num")
        return "STRATEGY file_copy" if int(version) >= 150000 else ""

    @functools.cached_property
    def _reused(self):
        import psycopg

        url = self.new_database()
        conn = psycopg.connect(url, autocommit=True)
        atexit.register(conn.close)
        return url, conn

    def emptied_database(self):
        """The same database each time, with its tables kept and emptied: far cheaper than a new one."""
        url, conn = self._reused
        conn.execute(
            """DO $$ DECLARE name text; BEGIN
            FOR name IN SELECT tablename FROM pg_tables
                WHERE schemaname = 'public' AND tablename <> 'retoma_formats'
            LOOP EXECUTE format('DELETE FROM %I', name); END LOOP; END $$"""
        )
        return url


class PgBouncer(_Server):
    """Pools by transaction in front of `server`, and hands out its server connections in turn."""

    _STOP = signal.SIGKILL

    def __init__(self, server, *, size=3):
        pgbouncer = _program("pgbouncer", "pgbouncer")
        super().__init__()
        files = {
            "users": f'"{USER}" "{PASSWORD}"\n',
            "pgbouncer.ini": (
                f"[databases]\n* = host=127.0.0.1 port={server.port}\n[pgbouncer]\n"
                f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
                "auth_type = md5\nauth_file = users\npool_mode = transaction\nserver_round_robin = 1\n"
                f"default_pool_size = {size}\nserver_login_retry = 1\n"
            ),
        }
        for name, text in files.items():
            (self.directory / name).write_text(text)
            (self.directory / name).chmod(0o644)
        self._command = [pgbouncer, "pgbouncer.ini"]
        self.start()

    def in_front_of(self, url):
        return self.url(url.rpartition("/")[2])


@functools.cache
def shared():
    return Postgres()


@functools.cache
def with_pgvector():
    """A server on which the extension is available: the shared one, or that of RETOMA_PGVECTOR_BIN."""
    if programs := os.environ.get("RETOMA_PGVECTOR_BIN"):
        return Postgres(programs=programs)
    if not sql(shared().url(), "SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
        missing("pgvector", "postgresql-NN-pgvector, or set RETOMA_PGVECTOR_BIN as .ci/run does")
    return shared()
