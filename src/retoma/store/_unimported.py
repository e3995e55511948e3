"""The items of LangGraph's store in a database that retoma's store now uses: they must not look forgotten."""

from __future__ import annotations

from retoma._common.reporting import warn
from retoma._db import Database
from retoma._journal.unimported import has_column, how_to_import, is_settled, settle
from retoma.errors import StorageError


def check_imported(database: Database) -> None:
    """To be called before the first read."""
    if not has_column(database, "store", "prefix") or not has_column(database, "store", "ttl_minutes"):
        return
    if not database.query("SELECT 1 FROM store LIMIT 1") or is_settled(database, "store", ""):
        return
    message = (
        f"{database.name} holds the items of a LangGraph store, which have not been imported, "
        f"so this store cannot see them. {how_to_import(database, database)}"
    )
    if not database.query("SELECT 1 FROM retoma_store LIMIT 1"):
        raise StorageError(message)
    warn(message)  # a store that is in use goes on working: its owner may have moved the items by hand


def note_imported(database: Database) -> None:
    settle(database, "store", "")
