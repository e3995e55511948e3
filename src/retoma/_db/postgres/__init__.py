"""How every part of retoma reaches Postgres. This module alone can be imported without psycopg."""

from __future__ import annotations

import re
from importlib import import_module

from retoma._common.reporting import install_hint
from retoma._common.secrets import MASK, redact
from retoma.errors import StorageError


def is_address(text: str) -> bool:
    """Whether this is a Postgres URL or a libpq `key=value` string, rather than the name of a file."""
    return bool(re.match(r"postgres(ql)?(\+\w+)?://|\s*(host|hostaddr|port|dbname|user|password) ?=", text))


def masked(address: str) -> str:
    """An address that is fit to print."""
    # First a password among the options, then one before the @, unless what follows the colon is a port.
    address = re.sub(r"(?<=[?&])((?:ssl)?password=)[^&]*", rf"\1{MASK}", address)
    return redact(re.sub(r"(?s)(://[^:/@\[]*:)(?!\d+/[^@]*\?).*@", rf"\1{MASK}@", address))


def require_psycopg() -> None:
    try:
        import_module("psycopg")
        import_module("psycopg_pool")
    except ImportError as error:
        raise StorageError(f"Postgres needs psycopg 3 and its pool. {install_hint('postgres')}") from error
