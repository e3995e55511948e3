"""The application: the API and the inspector, behind the guard."""

from __future__ import annotations

from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI
from starlette.middleware.cors import CORSMiddleware

from retoma.server import (
    _assistant_routes,
    _errors,
    _event_routes,
    _inspector,
    _run_routes,
    _store_routes,
    _stream_routes,
    _thread_routes,
)
from retoma.server._safety import Guard, Safety
from retoma.server._service import Service
from retoma.server._users import for_any_user, for_anyone, rules


def create_app(service: Service, safety: Safety) -> FastAPI:
    # FastAPI's own documentation pages would load scripts from a CDN.
    app = _Api(
        title="retoma",
        version=version("retoma"),
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        dependencies=[Depends(rules.check)],
    )
    app.state.service = service
    _errors.install(app)

    @app.get("/ok", tags=["server"])
    @for_anyone
    def health() -> dict[str, bool]:
        """Whether the server is up and can read its database. This needs no token."""
        service.context.threads.count_paused(1)
        return {"ok": True}

    @app.get("/info", tags=["server"])
    @for_any_user
    def info() -> dict[str, Any]:
        """What clients ask before they use a newer part of the protocol."""
        flags = dict.fromkeys(("assistants", "crons", "strict_resume", "stream_lifecycle"), True)
        return {"server": "retoma", "version": app.version, "flags": {**flags, "langsmith": False}}

    for routes in (
        _assistant_routes,
        _thread_routes,
        _stream_routes,
        _run_routes,
        _event_routes,
        _store_routes,
    ):
        app.include_router(routes.router, responses=_errors.RESPONSES)
    _inspector.mount(app, service.context)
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


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}, {}]
        return document
