"""Refusals, and the one shape in which every error is answered: `{"code": ..., "detail": ...}`."""

from __future__ import annotations

import logging
from collections.abc import Mapping
from typing import Any

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse

from retoma import errors
from retoma._common.secrets import redact
from retoma._runs.admission import NoSuchThread

logger = logging.getLogger("retoma.server")

_STATUSES = {
    "bad_request": 400,
    "unauthorized": 401,
    "forbidden": 403,
    "read_only": 403,
    "not_found": 404,
    "busy": 409,
    "conflict": 409,
    "too_large": 413,
    "invalid": 422,
    "not_supported": 422,
    "damaged": 500,
    "unavailable": 503,
}
_CODES = (
    (NoSuchThread, "not_found"),
    (errors.ThreadBusyError, "busy"),
    (errors.ResumeError, "conflict"),
    (errors.CorruptJournalError, "damaged"),
    (errors.StorageError, "unavailable"),
    (errors.RetomaError, "invalid"),
)


class Problem(BaseModel):
    code: str
    detail: str


RESPONSES: dict[int | str, dict[str, Any]] = {"4XX": {"model": Problem, "description": "Refused"}}


class Refusal(Exception):
    """The request was not carried out, and changed nothing."""

    def __init__(self, code: str, detail: str, *, status: int | None = None) -> None:
        super().__init__(detail)
        self.code, self.detail, self.status = code, detail, status or _STATUSES[code]
        self.headers = {"WWW-Authenticate": "Bearer"} if self.status == 401 else {}

    @classmethod
    def of(cls, status: int, detail: str, headers: Mapping[str, str] | None = None) -> Refusal:
        code = next((code for code, known in _STATUSES.items() if known == status), "bad_request")
        refusal = cls(code, detail, status=status)
        refusal.headers.update(headers or {})
        return refusal

    def response(self) -> JSONResponse:
        detail = self.detail.encode(errors="backslashreplace").decode()
        return JSONResponse({"code": self.code, "detail": detail}, self.status, self.headers)


def not_supported(what: str, advice: str = "") -> Refusal:
    return Refusal("not_supported", f"{what} is not supported by retoma serve. {advice}".rstrip())


def install(app: FastAPI) -> None:
    for kind in (Refusal, errors.RetomaError, RequestValidationError, HTTPException):
        app.add_exception_handler(kind, _answer)


async def _answer(request: Request, error: Exception) -> JSONResponse:
    refusal = _as_refusal(request, error)
    if refusal.status >= 500:
        logger.error("%s", refusal.detail)
    return refusal.response()


def as_refusal(error: Exception) -> Refusal:
    """For a refusal, or one of retoma's own errors."""
    if isinstance(error, Refusal):
        return error
    return Refusal(next(code for kind, code in _CODES if isinstance(error, kind)), redact(str(error)))


def _as_refusal(request: Request, error: Exception) -> Refusal:
    if isinstance(error, RequestValidationError):
        return invalid(error)
    if not isinstance(error, HTTPException):
        return as_refusal(error)
    if error.status_code == 405 or (error.status_code == 404 and error.detail == "Not Found"):
        route = f"{request.method} {request.scope['path']}"
        detail = not_supported(route, "/openapi.json lists what is.").detail
        return Refusal("not_supported", detail, status=error.status_code)
    return Refusal.of(error.status_code, str(error.detail), error.headers)


def invalid(error: RequestValidationError) -> Refusal:
    """Names the fields, and never repeats their values, which may be secret."""
    problems = []
    for problem in error.errors():
        field = ".".join(map(str, problem["loc"][1:])) or "The body"
        if problem["type"] == "extra_forbidden":
            return not_supported(f"`{field}`")
        problems.append(f"{field}: {problem['msg'].removeprefix('Value error, ')}")
    return Refusal("invalid", "; ".join(problems[:5]))
