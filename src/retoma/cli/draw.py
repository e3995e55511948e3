"""`retoma draw`."""

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from retoma.cli import _options as options
from retoma.cli import _output as out
from retoma.cli._errors import UsageError

if TYPE_CHECKING:
    from retoma.graph._drawing import Drawable


class Format(StrEnum):
    ASCII = "ascii"
    MERMAID = "mermaid"
    SVG = "svg"
    PNG = "png"


_BY_SUFFIX = {
    **dict.fromkeys(("", ".txt"), Format.ASCII),
    **dict.fromkeys((".mmd", ".mermaid"), Format.MERMAID),
    ".svg": Format.SVG,
    ".png": Format.PNG,
}


def draw(
    target: options.Target,
    format: Annotated[
        Format | None, typer.Option("--format", help="By default, what the file's name says, or ascii.")
    ] = None,
    xray: Annotated[bool, typer.Option("--xray", help="Show the nodes inside subgraphs.")] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the picture to a file.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Draw a graph, without running it.

    With --json, print its nodes and edges.
    """
    from retoma import _loading
    from retoma.graph._drawing import drawable

    graph = drawable(_loading.load(target), xray=xray)
    if output:
        if not (chosen := format or _BY_SUFFIX.get(output.suffix.lower())):
            raise UsageError(
                f"Cannot draw a {output.suffix} file. Name a .png, .svg, .mmd or .txt, or give --format."
            )
        output.expanduser().write_bytes(_render(graph, chosen))
        out.note(f"Wrote {output}.")
    elif format is Format.PNG and (json or sys.stdout.isatty()):
        raise UsageError("A PNG is no text. Name a file for it with --output.")
    elif not json:
        sys.stdout.flush()
        sys.stdout.buffer.write(_render(graph, format or Format.ASCII))
        sys.stdout.buffer.flush()
    if json:
        from retoma._threads.values import as_plain

        text = {"picture": _render(graph, format).decode()} if format and not output else {}
        out.result({**as_plain(graph.to_json()), **text})


def _render(graph: "Drawable", format: Format) -> bytes:
    texts = {Format.ASCII: graph.draw_ascii, Format.MERMAID: graph.draw_mermaid, Format.SVG: graph.draw_svg}
    try:
        return graph.draw_png() if format is Format.PNG else f"{texts[format]().rstrip()}\n".encode()
    except ImportError as error:
        raise UsageError(f"{error} For that, add --format mermaid.") from None
