"""--model and --base-url, for every command that can use a model."""

from __future__ import annotations

from typing import Annotated

import typer

from retoma.cli._errors import UsageError

Model = Annotated[
    str | None,
    typer.Option("--model", metavar="SPEC", help="openai:NAME or anthropic:NAME.", rich_help_panel="Model"),
]
BaseUrl = Annotated[
    str | None,
    typer.Option(
        "--base-url",
        metavar="URL",
        help="Another server, such as Ollama's http://localhost:11434/v1.",
        rich_help_panel="Model",
    ),
]


def choice(model: str | None, base_url: str | None) -> dict[str, str | None]:
    """`{"model": ..., "base_url": ...}`, known to load and safe to journal. It makes no request."""
    if model is None:
        if base_url is not None:
            raise UsageError("--base-url needs --model, such as --model openai:NAME.")
        return {"model": None, "base_url": None}
    if base_url and any(sign in base_url for sign in "@?"):
        raise UsageError(
            "--base-url is kept in the journal, so it cannot hold a password or a query. Put the key in "
            "OPENAI_API_KEY or ANTHROPIC_API_KEY, or the address in OPENAI_BASE_URL or ANTHROPIC_BASE_URL."
        )
    from retoma.models import load_model

    try:
        load_model(model, base_url=base_url)
    except (ValueError, ImportError) as error:
        raise UsageError(str(error)) from None
    return {"model": model, "base_url": base_url}
