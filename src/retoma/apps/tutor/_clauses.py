"""Cutting a message into its requests, and taking the courtesies off each."""

from __future__ import annotations

import re

from retoma.apps.tutor._text import fold, pattern

_GREETING = r"(?:oi+e?|ola|hi|hello|hey)"
_THEN = r"""(?:(?:depois|em seguida|entao|agora|ai|tambem|por fim|no final)(?: disso)?|then|next|now|also
    |finally|after that)"""
_OPENER = pattern(
    rf"""(?:o que|qua(?:l|is|nt[oa]s?|ndo)|quem|como|onde|por ?que|p[a]?ra que|what|whats|who|how|why
    |when
    |where|which|expli\w+|explain|defin[ae]|tell me
    |me (?:d[aei]|diga|fal[ae]|expli\w+|chamo|mostr[ae]|ajud[ae])
    |deriv[ae]|simplifi(?:ca|que)|simplify|fator[ae]|calcul\w+|compute|resolv\w+|solve|som[ae]|adicion[ae]|acrescent[ae]|aument[ae]|subtra\w+|tir[ae]|diminua
    |multipli(?:que|ca)|divid[ae]|elev[ae]|dobr[ae]|triplique|extraia|add|multiply|raise|take|double|halve
    |square (?:it|that)|increase|decrease|meu nome|my name|eu|i|tenho|estou|sou|nao (?:entend|sei|consigo)\w*
    |esquec[ae]|apag(?:ue|a)|forget|erase|mostr[ae]|show|obrigad[oa]|thanks|{_GREETING})\b"""
)
_JOINT = pattern(
    rf"""(?P<strong>(?:[?;\n]|(?<![0-9)])!|(?:(?<![0-9]\.\.)\.|!)(?= [a-z])|(?<=[0-9]),? (?=[b-h]\) ))
    [?!.\s]*(?:(?:e|and) )?(?:{_THEN}\b,? )?
    |,? (?:e|and) {_THEN}(?! d[aeo]s?\b)\b,? |, {_THEN}\b,? | then )
    |,? (?:e|and|mas|but) (?:{_THEN} )?|, | {_THEN} """
)
_SHARE = re.compile(r"quantos? ?(?:%|por ?cento)|quanto\W*$")  # after an "é" typed without its accent
_LEADING = pattern(
    rf"""(?:[\s,.:!?"“¿]*(?:{_THEN}(?! d[aeo]s?\b)|e|and|mas|but|ok|por favor|please)
    (?![\w'’-]| ?\^))*[\s,:!?"“]*"""
)
# The number or letter of an exercise, as in "3) 12+7", "b) 4*5" or "questão 4: 15*3". "2. 5+1" may be 2.5+1.
_NUMBERING = pattern(
    r"""(?:(?:ex\.?|exercicio|exercise|questao|question|item|letra) ?(?:[0-9]{1,2}|[a-h])(?:[):.]| -)
    |(?:[0-9]{1,2}|\(?[a-h])\)(?! [-+*/^÷x] ))[ ]"""
)
_TRAILING = re.compile(r"""(?:[ ,]+(?:por favor|please)|[?. ,;"”]|(?<![0-9)])!)$""")
_REPEATING = re.compile(r"[0-9][.,][0-9]+\.\.\.$")


def clauses(message: str) -> list[str]:
    """Cut at the end of a sentence, at "and then", and at an "and" or a comma before a new request."""
    text, found, start = fold(message), [], 0
    for joint in _JOINT.finditer(text):
        is_verb = "é" in message[joint.start() : joint.end()].lower() or _SHARE.match(text, joint.end())
        if not is_verb and (joint["strong"] or _OPENER.match(text, joint.end())):
            found.append(message[start : joint.start()])
            start = joint.end()
    return [clause for piece in (*found, message[start:]) if (clause := piece.strip())]


def bare(clause: str) -> str:
    """Without "please", "and now", an exercise's number or the closing punctuation."""
    numbering = _NUMBERING.match(fold(clause))
    clause = clause[numbering.end() if numbering else 0 :]
    leading = _LEADING.match(fold(clause))
    clause = clause[leading.end() if leading else 0 :]
    text = fold(clause)
    while trailing := _TRAILING.search(text, near_end := max(0, len(text) - 30)):
        if _REPEATING.search(text, near_end):  # 0,333... is not 0,333
            break
        text = text[: trailing.start()]
    return re.sub(r"^[.,] ", "", clause[: len(text)])
