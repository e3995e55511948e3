"""`retoma serve`."""

from __future__ import annotations

from typing import Annotated

import typer

from retoma.cli import _options as options
from retoma.cli import _output as output


def serve(
    targets: Annotated[list[str] | None, typer.Argument(metavar="[TARGET]...")] = None,
    port: int = 2024,
    db: options.Db = options.DEFAULT_DB,
) -> None:
    """Serve graphs over HTTP, with an inspector."""
    import os
    import socket

    import uvicorn

    from retoma.cli._database import Database
    from retoma.server import _graphs
    from retoma.server._app import create_app
    from retoma.server._context import Context
    from retoma.server._safety import Safety

    graphs = _graphs.load(targets or [])
    with Database(db, create=True) as database, socket.create_server(("127.0.0.1", port)) as listener:
        graphs = {
            n: s._replace(graph=s.graph.copy({"checkpointer": database.saver})) for n, s in graphs.items()
        }
        app = create_app(
            Context(database.saver, graphs, database.name), Safety(os.environ.get("RETOMA_TOKEN"))
        )
        output.note(f"Listening on http://127.0.0.1:{listener.getsockname()[1]}")
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
