"""Sums that are not written out: a change to the last one, and everyday problems with one reading."""

from __future__ import annotations

import re

from retoma.apps.tutor._numbers import LITERAL
from retoma.apps.tutor._spelled import to_digits
from retoma.apps.tutor._text import pattern
from retoma.apps.tutor._words import Words, mended

_AMOUNT = re.compile(rf"(?<![0-9.,])({LITERAL})( ?%)?")
# A number's place in a sum shows in the word or sign before it.
_PLACES = (r"\b(?:de|do|of)|% ×", r"\b(?:por|by)|[/÷*×x]")
_LONGEST_PROBLEM = 30  # words
_DOWN = re.compile(r"\b(?:descont|discount|off\b|promoc|abatim|baix(?:ou|ar)|caiu)")
_UP = re.compile(
    r"\b(?:aument|acrescimo|reajust|sub(?:iu|ir)|gorjeta|impost|increase|raise|up\b|tip\b|tax\b)"
)
_SHARE_ASKED = pattern(
    r"""\beconomiz|\bsave\b|\b(?:quanto|qual|how much|what'?s?)(?: \S+){,3}(?<!com o)(?<!com a)(?<!with the)
    [ ](?:desconto|aumento|gorjeta|discount|increase|tip|tax)$"""
)
_TOTAL_ASKED = pattern(
    r"""\b(?:quanto|qual|how much|what'?s?)(?: \S+){,4} (?:fica|ficou|da|agora|sai|pag|cust
    |preco|valor|total|final|novo|pay|cost|price|new|now|it\b)"""
)
# Each of these tells of a step more, or of a problem that runs backwards.
_NOT_SO_SIMPLE = pattern(
    r"""\b(?:origina|antes|before|sem|without|(?:paguei|paid) \S*[0-9]|split|divid|rach
    |era\b.*\bdesconto$|was\b(?! \$?[0-9])|metade|dobro|triplo
    |half|twice|double|cada|each|every|per\b
    |ao mes|ao ano|meses|anos|months|years|weeks?|rest|troco|change
    |(?:ficou|saiu|passou)(?: \w+){,2} (?:r\$ ?)?[0-9]|after|apos|depois d|ja com|including)"""
)
_SPLIT = re.compile(
    r"\b(?:divid|rach|repart|split|shar)\w* .*?\b(?:entre|por|em|pra|para|between|among|by) [0-9]+"
)
_AVERAGE = re.compile(rf"(?:{LITERAL}(?:, | e | and |, and | ))+{LITERAL}")


def _in_digits(text: str) -> str:
    text = re.sub(r"\b(?:por ?cento|per ?cent)\b", "%", mended(text))
    return to_digits(re.sub(r"\b(?:uma?|one)\b", "", text))


def varied(clause: str, asked: str) -> str | None:
    """The last sum or problem with the clause's numbers in place of its own: "and 20%?", "e por 6?"."""
    text, asked = _in_digits(clause), _in_digits(asked)
    instead = re.search(rf"(?:em vez d[eo]|ao inves d[eo]|no lugar d[eo]|instead of) ({LITERAL}) ?%?", text)
    text = text.replace(instead[0], "") if instead else text
    rest = re.sub(r"r?\$|\b(?:reais|dollars|desconto|discount)\b", "", _AMOUNT.sub(" ", text))
    new = list(_AMOUNT.finditer(text))
    if not new or Words(rest).unknown or re.search(r"[-+*/^=()]|\b(?:mais|some|over)\b", rest):
        return None
    for amount in new:
        places = list(_AMOUNT.finditer(asked))
        if instead:
            places = [old for old in places if old[1] == instead[1]]
        else:
            places = [old for old in places if bool(old[2]) == bool(amount[2])]
        for before in _PLACES:
            if re.search(rf"(?:{before}) ?$", text[: amount.start()]):
                places = [
                    old for old in places if re.search(rf"(?:{before}) ?$", asked[: old.start()])
                ] or places
        if not places or (len(new) > 1 and len(places) > 1):
            return None
        asked = asked[: places[-1].start(1)] + amount[1] + asked[places[-1].end(1) :]
    return asked


def everyday(problem: str) -> str | None:
    """The calculation for a discount, a rise, an equal split or an average, if nothing else is in play."""
    text = _in_digits(problem).strip("?!. ")
    amounts = list(_AMOUNT.finditer(text))
    shares, wholes = (
        [found[1] for found in amounts if bool(found[2]) == is_share] for is_share in (True, False)
    )
    if len(text.split()) > _LONGEST_PROBLEM or re.search(r"[0-9] ?[-+*/^=:] ?[0-9]", text):
        return None
    if len(shares) == len(wholes) == 1 and not _NOT_SO_SIMPLE.search(text):
        is_down, is_up = bool(_DOWN.search(text)), bool(_UP.search(text))
        if is_down != is_up and _SHARE_ASKED.search(text):
            return f"{shares[0]}% of {wholes[0]}"
        is_asked = _TOTAL_ASKED.search(text) or not Words(text).has("question")
        return (
            f"{wholes[0]} {'-' if is_down else '+'} {shares[0]}%" if is_down != is_up and is_asked else None
        )
    if shares or re.search(r"\b(?:metade|dobro|triplo|half|twice|double|sobr|rest|left|remain)", text):
        return None
    if len(wholes) == 2 and (split := _SPLIT.search(text)) and split.end() == amounts[1].end():
        return f"{wholes[0]} ÷ {wholes[1]}" if re.search(r"\b(?:cada|each|pessoa|person)\b", text) else None
    listed = _AVERAGE.search(text)
    if listed and len(_AMOUNT.findall(listed[0])) == len(wholes) > 1:
        asks = re.search(r"\b(?:qual|quanto|what|whats|calcul\w+)(?: \S+){,3} (?:media|average|mean)$", text)
        return f"({' + '.join(wholes)}) ÷ {len(wholes)}" if asks else None
    return None
