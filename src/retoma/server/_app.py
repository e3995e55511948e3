"""The application: the API and the inspector, behind the guard."""

from __future__ import annotations

from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec

from fastapi import FastAPI
from starlette.middleware.cors import CORSMiddleware

from retoma.server import _errors
from retoma.server._context import Context
from retoma.server._safety import Guard, Safety


def create_app(context: Context, safety: Safety) -> FastAPI:
    # FastAPI's own documentation pages would load scripts from a CDN.
    app = FastAPI(title="retoma", version=version("retoma"), docs_url=None, redoc_url=None)
    _errors.install(app)

    @app.get("/ok", tags=["server"])
    def health() -> dict[str, bool]:
        """Whether the server is up and can read its database."""
        context.backend.threads(None, 1)
        return {"ok": True}

    if find_spec("retoma.server._inspector"):
        import_module("retoma.server._inspector").mount(app, context)
    app.add_middleware(Guard, safety=safety)
    if safety.origins:
        app.add_middleware(
            CORSMiddleware,
            allow_origins=safety.origins,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=["Location", "Content-Location", "X-Pagination-Next"],
        )
    return app
