"""The options that commands share, as annotations, and the reading of their values."""

from __future__ import annotations

import json
import math
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from retoma.cli import _output as output
from retoma.cli._errors import UsageError

DEFAULT_DB = ".retoma/runs.db"


class Durable(StrEnum):
    SYNC = "sync"
    ASYNC = "async"
    EXIT = "exit"


def _use_json(wanted: bool) -> bool:
    if wanted:
        output.use_json()
    return wanted


def check_thread(thread: str | None) -> str | None:
    if thread is not None and (not thread or thread != thread.encode(errors="replace").decode()):
        raise typer.BadParameter("a thread id is Unicode text, and cannot be empty.")
    return thread


def _check_limit(limit: float | None) -> float | None:
    if limit is not None and not 0 <= limit < 2**63:  # also refuses NaN
        raise typer.BadParameter(f"a limit is zero or more, and finite, not {limit}.")
    return limit


def _limit(flag: str, text: str) -> Any:
    return typer.Option(flag, metavar="N", help=text, callback=_check_limit, rich_help_panel="Budget")


Db = Annotated[
    str,
    typer.Option(
        "--db", envvar="RETOMA_DB", metavar="PATH|URL", help="The journal: a file, or a postgresql:// URL."
    ),
]
Json = Annotated[bool, typer.Option("--json", callback=_use_json, help="Print one JSON document.")]
Target = Annotated[
    str, typer.Argument(metavar="TARGET", help="The graph: file.py:name, module:name or a langgraph.json.")
]
ThreadArgument = Annotated[str, typer.Argument(metavar="THREAD", callback=check_thread, help="Its id.")]
Thread = Annotated[
    str | None,
    typer.Option("--thread", metavar="ID", callback=check_thread, help="The thread. By default, a new one."),
]
Input = Annotated[
    str, typer.Option("--input", metavar="JSON|@FILE", help="The graph's input. @- reads standard input.")
]
Context = Annotated[
    str | None,
    typer.Option("--context", metavar="JSON|@FILE", help="The runtime context, which is never stored."),
]
Limit = Annotated[
    int | None, typer.Option("--limit", metavar="N", min=1, max=2**31, help="Only the newest N.")
]
Checkpoint = Annotated[
    str | None, typer.Option("--checkpoint", metavar="ID", help="A checkpoint, as `history` lists it.")
]
Step = Annotated[int | None, typer.Option("--step", metavar="N", help="The latest checkpoint of this step.")]
Durability = Annotated[
    Durable,
    typer.Option("--durability", help="Commit each step before the next, beside it, or when the run ends."),
]
MaxModelCalls = Annotated[int | None, _limit("--max-model-calls", "Stop after this many model calls.")]
MaxTokens = Annotated[int | None, _limit("--max-tokens", "Stop once this many tokens are spent.")]
MaxUsd = Annotated[float | None, _limit("--max-usd", "Stop once this many dollars are spent.")]
MaxSeconds = Annotated[float | None, _limit("--max-seconds", "Stop after running for this many seconds.")]
MaxSteps = Annotated[int | None, _limit("--max-steps", "Stop after this many steps.")]


def limits(
    model_calls: int | None = None,
    tokens: int | None = None,
    usd: float | None = None,
    seconds: float | None = None,
    steps: int | None = None,
) -> dict[str, float]:
    """The budget flags that were given, by their names in a `Budget`."""
    flags = {"model_calls": model_calls, "tokens": tokens, "usd": usd, "seconds": seconds, "steps": steps}
    return {name: limit for name, limit in flags.items() if limit is not None}


def read_input(text: str) -> Any:
    """The value of --input."""
    if (value := read_json(text, "--input")) is None:
        raise UsageError("--input cannot be null. To continue a thread, use `retoma resume`.")
    return value


def read_context(text: str | None) -> Any:
    """The value of --context."""
    return None if text is None else read_json(text, "--context")


def read_json(text: str, flag: str) -> Any:
    """JSON from an option, or from the file that it names after an @, in UTF-8, UTF-16 or UTF-32."""
    from_file = text.startswith("@")
    what = f"{flag} {text}" if from_file else flag
    try:
        source = _read_bytes(text[1:]) if from_file else text.removeprefix("\ufeff")
        return json.loads(source, parse_constant=_finite, parse_float=_finite)
    except OSError as error:
        raise UsageError(f"Cannot read {what}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{what} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    except RecursionError:
        raise UsageError(f"{what} is nested too deeply.") from None
    except ValueError as error:
        advice = "" if from_file else _advice(text, flag)
        raise UsageError(f"{what} is not valid JSON: {error}.{advice}") from None


def _read_bytes(name: str) -> bytes:
    return sys.stdin.buffer.read() if name == "-" else Path(name).expanduser().read_bytes()


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


def _advice(text: str, flag: str) -> str:
    if text.endswith(".json"):
        return f" To read a file: {flag} {shlex.quote('@' + text)}"
    if text in ("True", "False", "None"):
        return " JSON has true, false and null."
    if text.lstrip().startswith(("{", "[", '"')) or len(text) > 200:
        return f""" Keys and text take double quotes: {flag} '{{"key": "text"}}'"""
    return f" Text takes double quotes: {flag} {shlex.quote(json.dumps(text, ensure_ascii=False))}"
