"""The application: the API and the inspector, behind the guard."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.metadata import version
from typing import Any

from fastapi import Depends, FastAPI, Response
from starlette.types import ASGIApp

from retoma._running.hooks import EVERYWHERE
from retoma._runs.metrics import MEDIA_TYPE, Metrics
from retoma.checkpoint._inside import backend_of
from retoma.server import (
    _assistant_routes,
    _cron_routes,
    _errors,
    _event_routes,
    _inspector,
    _run_routes,
    _store_routes,
    _stream_routes,
    _thread_routes,
)
from retoma.server._direct_route import DirectRoute
from retoma.server._entrance import entrance
from retoma.server._project import Protection
from retoma.server._safety import Safety
from retoma.server._service import Service
from retoma.server._users import for_any_user, for_anyone, for_operator, rules

_BUSIEST = (
    _run_routes.create_run,
    _run_routes.wait_for_run,
    _run_routes.stream_run,
    _thread_routes.create_thread,
)


def create_app(service: Service, safety: Safety, protection: Protection) -> ASGIApp:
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
        if not protection.http.disable_meta:
            service.context.threads.count_paused(1)
        return {"ok": True}

    @app.get("/info", tags=["server"])
    @for_any_user
    def info() -> dict[str, Any]:
        """What clients ask before they use a newer part of the protocol."""
        flags = dict.fromkeys(("assistants", "crons", "strict_resume", "stream_lifecycle"), True)
        return {"server": "retoma", "version": app.version, "flags": {**flags, "langsmith": False}}

    metrics = Metrics(backend_of(service.context.saver), service.runs, service.context.graphs)
    EVERYWHERE.append(metrics)
    service.dispatcher.on_end = metrics.run_ended

    @app.get("/metrics", tags=["server"])
    @for_operator
    def get_metrics() -> Response:
        """In Prometheus's text format."""
        return Response(metrics.text(), media_type=MEDIA_TYPE)

    modules = (
        _run_routes,
        _thread_routes,
        _stream_routes,
        _assistant_routes,
        _event_routes,
        _store_routes,
        _cron_routes,
    )
    _add_routes(app, [route for module in modules for route in module.router.routes])
    _inspector.mount(app, service.context)
    app.state.protection = protection
    return entrance(app, safety, protection)


def _add_routes(app: FastAPI, routes: Sequence[Any]) -> None:
    """A request is matched against one route after another, and with `include_router` it would be twice."""
    for route in sorted(routes, key=lambda route: route.endpoint not in _BUSIEST):
        app.router.add_api_route(
            route.path,
            route.endpoint,
            methods=route.methods,
            status_code=route.status_code,
            dependencies=route.dependencies,
            tags=route.tags,
            responses=_errors.RESPONSES,
            route_class_override=DirectRoute if route.endpoint in _BUSIEST else None,
        )


class _Api(FastAPI):
    def openapi(self) -> dict[str, Any]:
        document = super().openapi()
        document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        document["security"] = [{"token": []}, {}]
        protection: Protection = self.state.protection
        if stated := protection.openapi:
            document["components"]["securitySchemes"] |= stated.get("securitySchemes", {})
            document["security"] = [*stated.get("security", ()), {"token": []}]
        if isinstance(protection.custom_app, FastAPI):
            custom = protection.custom_app.openapi()
            for path, methods in custom["paths"].items():
                document["paths"].setdefault(path, {}).update(methods)
            schemas = custom.get("components", {}).get("schemas", {})
            document["components"]["schemas"] = schemas | document["components"]["schemas"]
        return document
