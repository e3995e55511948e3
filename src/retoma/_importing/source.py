"""A LangGraph database, read through LangGraph's own saver and never written."""

from __future__ import annotations

import re
import sqlite3
import sys
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote

import msgpack
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from retoma._common.secrets import redact
from retoma._importing.errors import Refusal, SourceError

_NAMESPACES = "SELECT DISTINCT thread_id, checkpoint_ns FROM checkpoints ORDER BY 1, 2"
_POSTGRES_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = ANY (current_schemas(false))"


@dataclass
class Source:
    saver: Any
    threads: dict[str, list[str]]
    """Each thread's namespaces."""
    tables: Collection[str]
    query: Callable[..., Iterable[Any]]
    """Takes a statement with `?` marks, and then their values."""
    release: Callable[[], object] = lambda: None
    """Ends the transaction that reading a thread began."""


@contextmanager
def open_source(where: str, script: ModuleType | None = None) -> Iterator[Source]:
    """`script` holds the classes that were stored while it ran as `__main__`."""
    with ExitStack() as stack:
        if script:
            stack.callback(sys.modules.__setitem__, "__main__", sys.modules["__main__"])
            sys.modules["__main__"] = script
        yield (
            _postgres(where, stack) if re.match(r"postgres(ql)?(\+\w+)?://", where) else _sqlite(where, stack)
        )


def hide_password(text: str, where: str) -> str:
    """A driver quotes the pieces of a URL that it misreads, as when a password holds an `@` or a `/`."""
    passwords = re.findall(r"://[^:]*:(.*)@", where) + re.findall(r"password=([^&\s]*)", where)
    forms = {form for password in passwords for form in (password, unquote(password))}
    pieces = {piece for form in forms for piece in re.split(r"[@/:?#&]", form) if len(piece) > 2}
    return redact(text, (forms | pieces) - {""})


def _sqlite(where: str, stack: ExitStack) -> Source:
    path = Path(where.removeprefix("sqlite:///")).expanduser()
    if not path.is_file():
        name = hide_password(where, where)
        raise SourceError(f"There is no file {name!r}. Give a SQLite file or a postgresql:// URL.")
    from langgraph.checkpoint.sqlite import SqliteSaver

    # The saver sets up its tables on first use, so it gets a private copy.
    copy = stack.enter_context(closing(sqlite3.connect("", check_same_thread=False)))

    def query(sql: str, *args: Any) -> Iterable[Any]:
        return copy.execute(sql, args)

    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as original:
            original.backup(copy)
        tables = {name for (name,) in query("SELECT name FROM sqlite_master")}
        threads = _threads(query, tables)
    except sqlite3.Error as error:
        raise SourceError(f"Cannot read {where} as a LangGraph database: {error}.") from None
    return Source(SqliteSaver(copy, serde=_ExactSerializer()), threads, tables, query)


def _postgres(where: str, stack: ExitStack) -> Source:
    saver = import_module("langgraph.checkpoint.postgres").PostgresSaver
    psycopg = import_module("psycopg")

    def query(sql: str, *args: Any) -> Any:
        return connection.execute(sql.replace("?", "%s"), args)

    try:
        connection = psycopg.connect(re.sub(r"^(\w+)\+\w+", r"\1", where), prepare_threshold=None)
        stack.callback(connection.close)
        connection.read_only, connection.isolation_level = True, psycopg.IsolationLevel.REPEATABLE_READ
        tables = {name for (name,) in query(_POSTGRES_TABLES)}
        threads = _threads(query, tables)
    except (psycopg.Error, UnicodeError) as error:
        reason = hide_password(str(error), where).strip().partition("\n")[0]
        raise SourceError(f"Cannot read the source as a LangGraph database: {reason}") from None
    return Source(saver(connection, serde=_ExactSerializer()), threads, tables, query, connection.rollback)


def _threads(query: Callable[..., Iterable[Any]], tables: Collection[str]) -> dict[str, list[str]]:
    threads: dict[str, list[str]] = {}
    if "store_migrations" in tables and "checkpoints" not in tables:  # a store with a database to itself
        return threads
    for thread, namespace in query(_NAMESPACES):
        threads.setdefault(thread, []).append(namespace)
    return threads


class _ExactSerializer(JsonPlusSerializer):
    """LangGraph gives a bare dict for an object whose class it cannot find. That must not be stored."""

    def __init__(self) -> None:
        super().__init__(allowed_msgpack_modules=None)

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if "+" in data[0]:
            data = self._decrypted(*data)
        if data[0] == "pickle":
            raise Refusal("It is stored as 'pickle': pickled values are not read.")
        classes = _classes_in(data[1]) if data[0] == "msgpack" else set()
        return JsonPlusSerializer(allowed_msgpack_modules=list(map(_loaded, classes))).loads_typed(data)

    @staticmethod
    def _decrypted(label: str, encrypted: bytes) -> tuple[str, bytes]:
        kind, _, cipher_name = label.partition("+")
        try:
            return kind, EncryptedSerializer.from_pycryptodome_aes().cipher.decrypt(cipher_name, encrypted)
        except (ImportError, ValueError, AssertionError) as error:
            raise Refusal(
                f"It is encrypted, as {label!r}, and could not be opened ({error}). Set LANGGRAPH_AES_KEY to "
                "the key that wrote it, and install pycryptodome."
            ) from None


def _classes_in(data: bytes) -> set[tuple[str, str]]:
    """An object is an extension whose payload starts with the module and the name of its class."""
    found: set[tuple[str, str]] = set()

    def scan(payload: bytes) -> Any:
        return msgpack.unpackb(payload, ext_hook=note, use_list=False, strict_map_key=False)

    def note(_: int, payload: bytes) -> None:
        match scan(payload):
            case (str(module), str(name), *_) if all(map(str.isidentifier, [*module.split("."), name])):
                found.add((module, name))

    scan(data)
    return found


def _loaded(reference: tuple[str, str]) -> tuple[str, str]:
    """A stored name must be a class, and gets no module imported but those of common value types."""
    module, name = reference
    if module.partition(".")[0] in _VALUE_PACKAGES:
        import_module(module)
    if reference != ("re", "compile") and not isinstance(getattr(sys.modules.get(module), name, None), type):
        raise Refusal(
            f"It holds a {module}.{name}, and that class is not loaded. "
            "Define or import it at the top level of the graph's module."
        )
    return reference


_VALUE_PACKAGES = frozenset(
    {"collections", "datetime", "decimal", "ipaddress", "pathlib", "uuid", "zoneinfo"}
    | {"langchain_core", "langgraph"}
)
