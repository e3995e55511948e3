"""Setting pieces of an excerpt as text, in the room that an answer has. What is left out shows as "…"."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import groupby

from retoma.apps._index import analysis
from retoma.apps._index.analysis import Piece
from retoma.apps._index.cutting import is_block
from retoma.apps._index.model import Excerpt
from retoma.apps._index.terms import inner_terms, terms

FENCE = "```"
_GAP = "…"
_LEAST_CODE = 120  # characters


def fit(
    excerpt: Excerpt, wanted: Sequence[int], anchor: int, room: int, asked: Collection[str]
) -> tuple[str, list[Piece]]:
    """The text, and the pieces in it. The anchor always is; then what follows, then what precedes."""
    pieces = list(analysis.pieces(excerpt))
    at = wanted.index(anchor)
    headers = [n for n in wanted[:at] if pieces[n].passage.role == "header"]
    lead_in = wanted[:at][-1:] if is_block(pieces[anchor].passage) else []
    kept: set[int] = set()
    for side in (headers, [anchor], lead_in, wanted[at + 1 :], wanted[:at][::-1]):
        for n in side:
            left = room - len(_text(excerpt, pieces, sorted(kept | {n}), wanted)) + len(pieces[n].text)
            if len(pieces[n].text) > left and n not in kept:
                if pieces[n].passage.kind == "code" and (left >= _LEAST_CODE or n == anchor):
                    pieces[n] = pieces[n]._replace(text=_shortened(pieces[n].text, left, asked, excerpt))
                elif n != anchor:
                    break
            kept.add(n)
    shown = sorted(kept)
    return _text(excerpt, pieces, shown, wanted), [pieces[n] for n in shown if n not in headers]


def _text(excerpt: Excerpt, pieces: list[Piece], shown: list[int], wanted: Sequence[int]) -> str:
    first, last = pieces[shown[0]].passage, pieces[shown[-1]].passage
    lines = [p.text for p in excerpt.context if p.role == "header" and p.block == first.block]
    runs = [list(run) for _, run in groupby((pieces[n] for n in shown), lambda piece: id(piece.passage))]
    for run in runs:
        passage, text = run[0].passage, " ".join(piece.text for piece in run)
        if passage.kind == "code":
            text = f"{FENCE}\n{text}\n{FENCE}"
        elif passage.kind == "item" and len(runs) > 1:
            text = f"{'  ' * (passage.level - max(1, first.level))}{passage.marker or '-'} {text}"
        lines.append(text)
    following = pieces[shown[-1] + 1].passage if shown[-1] < wanted[-1] else None
    is_whole_block = len(runs) > 1 and shown[-1] == len(pieces) - 1 and last.kind != "row"
    if last.block and (following.block == last.block if following else excerpt.is_cut and is_whole_block):
        lines.append(_GAP)
    return "\n".join(lines)


def _shortened(code: str, room: int, asked: Collection[str], excerpt: Excerpt) -> str:
    """The lines around the one with most of the question's words."""
    lines, language = code.split("\n"), excerpt.language
    matches = [len(set(asked) & {*terms(line, language), *inner_terms(line, language)}) for line in lines]
    start = matches.index(max(matches))
    end = start + 1
    room -= len(lines[start]) + 2 * len(f"{_GAP}\n")
    while True:
        goes_back = start > 0 and len(lines[start - 1]) < room
        if goes_back:
            start -= 1
            room -= len(lines[start]) + 1
        if end < len(lines) and len(lines[end]) < room:
            room -= len(lines[end]) + 1
            end += 1
        elif not goes_back:
            return "\n".join([_GAP] * (start > 0) + lines[start:end] + [_GAP] * (end < len(lines)))
