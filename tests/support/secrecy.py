"""Keys for tests, and what someone who steals a database would get."""

import base64
import subprocess
from pathlib import Path

from support import postgres

from retoma._db.postgres import is_address

OLD, NEW, WRONG = (base64.b64encode(bytes([n]) * 32).decode() for n in (1, 2, 251))
VARIABLE = "RETOMA_ENCRYPTION_KEYS"
PLANTED = "planted"


def stolen(db):
    """All of a SQLite database's files, or a dump of a Postgres one."""
    if is_address(db):
        return subprocess.check_output([postgres.find("pg_dump"), db])
    # By another process, since closing the file here would drop SQLite's locks on it.
    return subprocess.check_output(["cat", *Path(db).parent.glob(f"{Path(db).name}*")])


def shows(db, text=PLANTED):
    data = stolen(db)
    return text.encode() in data or text.encode().hex().encode() in data  # a dump spells bytes in hex
