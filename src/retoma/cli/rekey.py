"""`retoma rekey`."""

from __future__ import annotations

from typing import Annotated

import typer

from retoma.cli import _options as options
from retoma.cli import _output as output
from retoma.cli._errors import Code

_MOST_DAMAGE_SHOWN = 10


def rekey(
    no_vacuum: Annotated[
        bool,
        typer.Option(
            "--no-vacuum",
            help="Do not rewrite a SQLite file, which writers wait for. Old values may stay in it.",
        ),
    ] = False,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> int:
    """Encrypt all stored data with the first key of RETOMA_ENCRYPTION_KEYS.

    List the old keys after the new one. Clear data is encrypted too. Runs may go on meanwhile, and if this is
    interrupted, run it again.
    """
    from retoma._runs import rekeying

    done = rekeying.rekey(db, vacuum=not no_vacuum)
    summary = f"Encrypted {output.count(done.sealed, 'value')} with the first key (id {done.key_id})."
    output.result(done._asdict(), lambda: output.out(summary))
    for message in done.damaged[:_MOST_DAMAGE_SHOWN]:
        output.note(message)
    if done.damaged:
        output.note(f"Left {output.count(len(done.damaged), 'damaged value')} unchanged.")
    if done.left:
        output.note(
            f"Meanwhile another process wrote {output.count(done.left, 'value')} with another key, or with "
            "none. Keep the old keys, restart it with the new one first, and run this again."
        )
    if done.damaged or done.left:
        return Code.FAILED
    output.note("This database needs no other key now. Its older backups still do.")
    return Code.DONE
