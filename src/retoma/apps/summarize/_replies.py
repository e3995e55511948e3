"""From a model's reply, in whatever shape it came, to a summary whose places are the document's own."""

from __future__ import annotations

import re
from collections.abc import Sequence

from retoma.apps._chat import Reply
from retoma.apps._documents import Unreadable
from retoma.apps._documents.cleaning import clean
from retoma.apps._documents.language import Language, sentences, stems
from retoma.apps.summarize._summary import KEY_POINTS, KeyPoint, Summary

_BULLET = re.compile(r"([-*•–]|\d{1,2}[.)]) ")
_HEADING = re.compile(
    r"^#+ .*|^```.*|^[-_*]{3,}$|^(summary|resumo|key points|pontos[- ](chave|principais))(: ?|$)",
    re.IGNORECASE,
)
_LABEL = re.compile(
    r" ?[\[(](?:line|page|paragraph|cell|linha|página|parágrafo|célula)s? (\d+)[^\])]{0,40}[\])]", re.I
)


def parse(reply: Reply, shown: Sequence[KeyPoint], language: Language) -> Summary:
    """`shown` is what the model was given. A reply with no list has its sentences for key points."""
    lines = [_plain(line) for line in reply.text.splitlines()]
    lines = [line for line in lines if re.search(r"\w", _LABEL.sub("", line))]
    if not lines:
        raise Unreadable("no summary: the model's reply was empty")
    if reply.was_cut:
        lines[-1] += "…"
    listed = [line[bullet.end() :] for line in lines if (bullet := _BULLET.match(line))]
    prose = [line for line in lines if not _BULLET.match(line) and not line.endswith(":")]
    points = dict.fromkeys(listed or (sentence for line in lines for sentence in sentences(line)))
    return Summary(
        language=language,
        summary=_LABEL.sub("", " ".join(prose or listed[:1] or lines)).strip(),
        key_points=[_placed(point, shown, language) for point in list(points)[:KEY_POINTS]],
    )


def _plain(line: str) -> str:
    return _HEADING.sub("", clean(line).replace("**", ""))


def _placed(point: str, shown: Sequence[KeyPoint], language: Language) -> KeyPoint:
    """The place that it cites, if the model was shown that; or else the one that shares most of its words."""
    numbers, text = _LABEL.findall(point), _LABEL.sub("", point).strip()
    places = [item for item in shown if item["place"]]
    cited = [item for item in places if item["place"].split()[-1] in numbers]
    wanted = set(stems(text, language))
    best = max(cited or places, key=lambda item: len(wanted.intersection(stems(item["text"], language))))
    return KeyPoint(text=text, place=best["place"])
