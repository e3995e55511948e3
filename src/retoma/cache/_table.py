"""The table of a cache in SQL. Namespaces and keys are JSON, which can spell any label without ambiguity."""

from retoma._db import Schema, Table

_TABLES = (
    "CREATE TABLE retoma_cache (namespace TEXT NOT NULL, key TEXT NOT NULL, expires_at REAL NOT NULL, "
    "value BLOB NOT NULL, PRIMARY KEY (namespace, key))",
    "CREATE INDEX retoma_cache_expiry ON retoma_cache (expires_at)",
)
ENTRIES = Table("retoma_cache", key=("namespace", "key"), sealed=("value",), bound_to=("namespace", "key"))
SCHEMA = Schema("cache", [_TABLES], tables=[ENTRIES])
