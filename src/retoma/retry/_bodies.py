"""Finds what a provider said of a failure, wherever its SDK has put that.

OpenAI, Anthropic, Google and the servers that imitate them all send an object with a `message`, and a
`code`, `type` or `status`, usually under the key `error`. `said` gives that object for any SDK's error.
"""

from __future__ import annotations

import re
from traceback import walk_tb
from typing import Any

from retoma.retry._reading import attribute, class_names, entry

_LONGEST_BODY = 65536
# These raise the error in a body of status 200 as `ValueError(that error)`.
_PASSING_ON = ("langchain_openai.", "langchain_openrouter.", "retoma.models._anthropic")
# At times they keep only a text: "CODE: message", "message (code: CODE)", or the error's repr.
_CODE_IN_TEXT = re.compile(r"^(\w+): |\(code: (\w+)\)$|\bcode'?[=:] ?'(\w+)'")


def said(error: BaseException) -> dict[str, Any]:
    """The provider's error object, which is empty if there is none."""
    body = _body(error)
    if isinstance(body, list) and body:  # Gemini's OpenAI-compatible address wraps it in a list
        body = body[0]
    inner = entry(body, "error") or body
    return inner if isinstance(inner, dict) else {}


def details(error: BaseException, kind: str) -> list[dict[str, Any]]:
    """The details of a Google error that are of a kind, such as "RetryInfo"."""
    found = said(error).get("details")
    wanted = f"type.googleapis.com/google.rpc.{kind}"
    return [detail for detail in found if entry(detail, "@type") == wanted] if isinstance(found, list) else []


def _body(error: BaseException) -> object:
    if (body := attribute(error, "body")) is not None:
        return body
    if "google.APIError" in class_names(error):
        return attribute(error, "details")
    if isinstance(error, ValueError) and error.args and _is_passed_on(error):
        return _passed_on(error.args[0])
    # httpx and requests keep a body that has arrived here. Their public accessors may read the network.
    content = attribute(error, "response", "_content")
    if not isinstance(content, bytes) or len(content) > _LONGEST_BODY:
        return None
    import json

    try:
        return json.loads(content)
    except (ValueError, RecursionError):
        return None


def _is_passed_on(error: ValueError) -> bool:
    """It goes by the module that raised the error, since a user's own ValueError must stay a bug."""
    modules = [str(frame.f_globals.get("__name__")) for frame, _ in walk_tb(error.__traceback__)]
    return bool(modules) and modules[-1].startswith(_PASSING_ON)


def _passed_on(value: object) -> object:
    if isinstance(value, dict):
        return value
    if isinstance(value, str):
        found = _CODE_IN_TEXT.search(value)
        return found and {"code": found[1] or found[2] or found[3], "message": value}
    return {"code": attribute(value, "code"), "message": attribute(value, "message")}
