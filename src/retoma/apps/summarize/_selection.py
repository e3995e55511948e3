"""Which passages a summary may draw on, and which of them are the author's own summing-up.

Exercises, references, captions, footnotes and code are in a document without being what it says. The
markup tells some of them; the rest are known by the heading that they are under.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from retoma.apps._documents import Document, Passage
from retoma.apps._documents.plain import could_head

Part = Literal["abstract", "conclusion", "body", "aside"]


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.IGNORECASE)


_NUMBERING = re.compile(r"^(?:[\dIVX]+(?:\.\d+)*[.)]?|[A-Z][.)]) (?:[-–—] )?|^\W+|[\W\d]+$")
_NAMES: dict[Part, re.Pattern[str]] = {
    "abstract": _pattern(r"abstract|(executive )?summary|resumo( executivo)?|sumário executivo|tl;?dr"),
    "conclusion": _pattern(
        r"(\w+ (and|e) )?(conclusions?|conclusão|conclusões)( (and|e) .*)?|considerações finais|síntese"
        r"|(concluding|final) (remarks|thoughts)|(key )?takeaways|recap|(in|chapter) summary|resumindo"
    ),
    "aside": _pattern(
        r"(lista de )?exercícios|exercises|homework|quiz|gabarito|references|referências( bibliográficas)?"
        r"|bibliography|bibliografia|acknowledge?ments?|agradecimentos|(table of )?contents|sumário|index"
        r"|índice|see also|further reading|veja também|license|licença|keywords|palavras-chave"
    ),
}
# "Problems" or "Exercise and health" heads exercises only if tasks follow.
_MAY_SET_TASKS = _pattern(r"\b(exerc|problem|quest|activit|atividade|pr[aá][ct]+i|tarefa|desafio|challenge)")
_NUMBERED_TASK = _pattern(r"(exercise|exercício|questão|problema?|atividade) \d+(\.\d+)*([.:)]| [-–—(]|$)")
_ORDER = re.compile(
    r"(?:^|[.,:] )(?i:escreva|calcule|resolva|determine|explique|demonstre|prove|mostre|implemente|descreva"
    r"|justifique|responda|faça|write|calculate|compute|solve|explain|show that|implement|describe|find)\b"
)
_SETS_A_TASK = _pattern(
    r"(escreva|faça|implemente|write) (uma?|an?) (função|programa|algoritmo|function|program)\b"
    r"|(prove|show|mostre|demonstre) (that|que)\b|(calcule|resolva|justifique)\b"
)
_COMMENT = re.compile(r"(#|//|/\*|>>>|\$) ")  # code in a format that does not mark it
_NOTICE = _pattern(
    r"copyright (©|\(c\)|\d)|©|permission is (hereby )?granted|all rights reserved|todos os direitos"
)
_LABEL = re.compile(r"([^.:—–]{4,25}?) ?[.:—–] ?(?=\w)")
_BELOW_ALL_HEADINGS = 7


class Selected(NamedTuple):
    passage: Passage
    part: Part
    opens_section: bool = False


def select(document: Document) -> list[Selected]:
    """In order, with their headings. A document that is all asides, such as a worksheet, is kept whole."""
    found = list(_parts(document.passages))
    kept = [one for one in found if one.part != "aside"]
    if any(one.passage.kind != "heading" for one in kept):
        return kept
    return [Selected(one.passage, "body") for one in found]


def _parts(passages: Sequence[Passage]) -> Iterator[Selected]:
    sections: list[tuple[int, Part]] = []  # those that are open, each with its heading's level
    for index, passage in enumerate(passages):
        if _heads(passage):
            level = passage.level if passage.kind == "heading" and passage.level else _BELOW_ALL_HEADINGS
            sections = [section for section in sections if section[0] < level]
            part = _named(passage.text, passages[index + 1 : index + 9])
            outer = sections[-1][1] if sections else "body"
            sections.append((level, outer if part == "body" or outer == "aside" else part))
            yield Selected(replace(passage, kind="heading"), sections[-1][1])
        else:
            placed = _placed(passage, sections[-1][1] if sections else "body")
            yield placed._replace(opens_section=index == 0 or passages[index - 1].kind == "heading")


def _heads(passage: Passage) -> bool:
    """Where headings are only guessed, as in a PDF, a formula or the end of a line is not one."""
    if passage.kind == "heading":
        return bool(passage.level) or re.fullmatch(r"[\d. ]*[A-ZÀ-Ý][^=+<>]*", passage.text) is not None
    is_label = passage.kind == "prose" or (passage.kind == "item" and passage.marker != "-")
    return is_label and could_head(passage.text.rstrip(":")) and _named(passage.text, ()) != "body"


def _named(heading: str, following: Sequence[Passage]) -> Part:
    name = _NUMBERING.sub("", heading)
    if part := next((part for part, names in _NAMES.items() if names.fullmatch(name)), None):
        return part
    if _NUMBERED_TASK.fullmatch(heading):
        return "aside"
    if _MAY_SET_TASKS.search(name):
        texts = [passage.text for passage in following if passage.kind in ("prose", "item")][:4]
        tasks = [text for text in texts if text.endswith("?") or _ORDER.search(text)]
        if texts and 2 * len(tasks) >= len(texts):
            return "aside"
    return "body"


def _placed(passage: Passage, section: Part) -> Selected:
    text = passage.text
    if passage.kind == "code" or passage.role in ("caption", "footnote", "exercise"):
        return Selected(passage, "aside")
    if any(start.match(text) for start in (_NUMBERED_TASK, _SETS_A_TASK, _COMMENT, _NOTICE)):
        return Selected(passage, "aside")
    if (label := _LABEL.match(text)) and (part := _named(label[1], ())) != "body" and section != "aside":
        return Selected(replace(passage, text=text[label.end() :]), part)  # "Abstract. We show..."
    return Selected(passage, "abstract" if passage.role == "abstract" else section)
