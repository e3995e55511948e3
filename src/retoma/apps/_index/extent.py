"""How much of an excerpt an answer takes. No I/O.

The piece that best matches the question is only an anchor: the answer is often next to it. A lead-in brings
its list or its code, a row its header, and a term its definition. Pieces are named by their positions.
"""

from __future__ import annotations

from collections import Counter
from itertools import takewhile

from retoma.apps._index import analysis, evidence, ranking
from retoma.apps._index.analysis import Piece
from retoma.apps._index.cutting import is_block
from retoma.apps._index.model import Hit
from retoma.apps._index.question import Question


def around(question: Question, hit: Hit, at: int) -> list[int]:
    """The positions of the pieces that go with the anchor, itself included."""
    pieces = analysis.pieces(hit)
    anchor = pieces[at].passage
    if anchor.kind == "heading":
        return [at]
    has_every_word = question.words[hit.language].keys() <= set(pieces[at].terms)
    opens = question.asks_meaning and has_every_word and at == first_of_body(pieces)
    if (opens or ranking.defines(question, pieces[at], hit.language)) and not is_block(anchor):
        return _with_blocks(pieces, at)
    body = _between_questions(pieces, at)
    given = introduction(hit, at)
    own = [ranking.support(question, piece, hit.language, given) for piece in pieces]
    # In a hit that was found by its meaning, the few words in common do not tell where the answer is.
    is_singled_out = own[at] > 0 and hit.coverage >= evidence.ENOUGH
    if anchor.block and is_singled_out:
        as_good = [
            n for n, piece in enumerate(pieces) if piece.passage.block == anchor.block and own[n] >= own[at]
        ]
        return sorted({n for entry in as_good for n in _entry(pieces, entry)})
    if question.asks_how or not is_singled_out:
        return body  # a way of doing something needs its steps and its example
    if is_block(anchor):
        start = max((n for n in body[: body.index(at)] if not is_block(pieces[n].passage)), default=body[0])
        return [*range(start, at), *_with_blocks(pieces, at)]
    term = [n for n in range(at) if pieces[n].passage.role == "term"][-1:]
    if term and pieces[at - 1].passage in (anchor, pieces[term[0]].passage):
        return [*range(term[0], at), *_with_blocks(pieces, at)]  # an entry of a reference, from its start
    if _is_in_section(hit) and not has_every_word:
        # The sentence has only a part of the question, and a section's paragraph keeps to one subject.
        paragraph = [n for n in body if pieces[n].passage is anchor]
        return sorted({*paragraph, *_with_blocks(pieces, at)})
    return _with_blocks(pieces, at)


def _between_questions(pieces: list[Piece], at: int) -> list[int]:
    """The excerpt without its headings. In a list of questions and answers, only this answer."""
    alone = Counter(id(piece.passage) for piece in pieces)
    breaks = [n for n, piece in enumerate(pieces) if piece.asks and alone[id(piece.passage)] == 1]
    start = max((n + 1 for n in breaks if n < at), default=0)
    end = min((n for n in breaks if n > at), default=len(pieces))
    return [n for n in range(start, end) if pieces[n].passage.kind != "heading" and not pieces[n].asks]


def first_of_body(pieces: list[Piece]) -> int:
    return next((n for n, piece in enumerate(pieces) if piece.passage.kind != "heading"), 0)


def _is_in_section(hit: Hit) -> bool:
    return bool(hit.heading) or hit.passages[0].kind == "heading"


def introduction(hit: Hit, at: int) -> list[str]:
    """The terms that hold for the anchor's neighbours as much as for it."""
    pieces = analysis.pieces(hit)
    lead_in = [piece for piece in pieces[:at] if not is_block(piece.passage)][-1:]
    is_led_in = lead_in and is_block(pieces[at].passage) and lead_in[0].text.endswith(":")
    header = [found for piece in pieces[:at] if piece.passage.role == "header" for found in piece.terms]
    title = analysis.title(hit) if _is_in_section(hit) else []
    return title + header + (lead_in[0].terms if is_led_in else [])


def _entry(pieces: list[Piece], at: int) -> list[int]:
    """One row with its header, or one item with all that is inside it."""
    anchor = pieces[at].passage
    block = [n for n, piece in enumerate(pieces) if piece.passage.block == anchor.block]
    if anchor.kind == "row":
        return [*(n for n in block if pieces[n].passage.role == "header"), at]

    def starts_item(n: int) -> bool:
        passage = pieces[n].passage
        is_first = n == 0 or pieces[n - 1].passage is not passage
        return is_first and passage.kind == "item" and passage.level <= anchor.level

    start = max((n for n in block if n <= at and starts_item(n)), default=block[0])
    return [*range(start, at + 1), *takewhile(lambda n: not starts_item(n), (n for n in block if n > at))]


def _with_blocks(pieces: list[Piece], at: int) -> list[int]:
    """The anchor; and if its paragraph introduces something, all up to the end of that."""
    anchor = pieces[at].passage
    end = at + 1
    while end < len(pieces) and pieces[end].passage is anchor:
        end += 1
    if end < len(pieces) and (anchor.role == "term" or anchor.text.endswith(":")):
        introduced = pieces[end].passage
        if introduced.role == "term" and anchor.role != "term":
            return list(range(at, len(pieces)))  # a list of definitions
        end = max(n for n, piece in enumerate(pieces) if piece.passage is introduced) + 1
    elif end == len(pieces) or not is_block(pieces[end].passage):
        return [at]
    while end < len(pieces) and is_block(pieces[end].passage):
        end += 1
    return list(range(at, end))
