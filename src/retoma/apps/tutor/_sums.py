"""Telling a calculation from a question that merely has numbers, and from a problem beyond the rules."""

from __future__ import annotations

import re
from itertools import takewhile
from typing import NamedTuple

from retoma.apps.tutor._notation import NUMBER_WORDS
from retoma.apps.tutor._numbers import LITERAL, Refusal
from retoma.apps.tutor._parser import parse
from retoma.apps.tutor._spelled import to_digits
from retoma.apps.tutor._text import fold, pattern
from retoma.apps.tutor._words import Word, Words, mended

# A result that the student wants checked, as in "7 x 8 é 54?". It is matched with its accents.
_CLAIM = re.compile(
    r"(?:(?:verdade que|true that) )?(.+?)(?: ?= ?| (?:é|dá|são|is|equals?)(?: igual a)? )"
    rf"(-?{LITERAL}(?:/[0-9]+)?)",
    re.IGNORECASE,
)
_LINKS = frozenset(("a", "as", "com", "da", "de", "do", "em", "in", "na", "no", "o", "of", "the", "to"))
_MOST_ASIDE = 12  # words, on either side of a calculation
_NAMES_AN_OPERATION = pattern(
    r"(?:[oa] |the )?(?:raiz(?: \w+a)?|(?:\w+ )?root|sqrt|metade|dobro|triplo|half|double|square|cube)"
)
_YEAR = r"(?:1[0-9]|20)[0-9]{2}"
_DATE = pattern(
    rf"""(?:0?[1-9]|[12][0-9]|3[01])([-/.])(?:0?[1-9]|[12][0-9]|3[01])\1(?:{_YEAR}|(?<=/)[0-9]{{2}})
    |{_YEAR}([-/.])[01]?[0-9]\2[0-3]?[0-9]|[01]?[0-9]/{_YEAR}|9/11"""
)
# A time, a zero-padded code, a telephone number, a tax number, a section or a law.
_LABEL = pattern(
    rf"""[0-2]?[0-9]:[0-5][0-9](?::[0-5][0-9])?|(?:.*[-/])?0[0-9]+(?:[-/].*)?|9[0-9]{{4}}-[0-9]{{4}}
    |(?:[0-9]{{3}}\.){{2}}[0-9]{{3}}-[0-9]{{2}}|[0-9]{{1,2}}\.[0-9]{{3}}/(?:{_YEAR}|[0-9]{{2}})"""
)
_TIME = re.compile(r"\b[0-2]?[0-9]:[0-5][0-9]\b")
_SPAN = re.compile(rf"({_YEAR}) ?[-/] ?([0-9]{{4}}|[0-9]{{2}})")
_SYMBOLIC = pattern(
    r"""\b[0-9]*[xyz] ?[-+*/^=²³<>]|[-+*/^=] ?[0-9]*[xyz]\b
    |\b(?:derivada|derivative|integral) (?:de|of) (?:[a-z]+[ (])?[0-9]*[xyz]\b
    |\b(?:log[0-9]*|ln|sen|seno|sin|cos|tan|mmc|mdc|lcm|gcd|divisores|factors|tabuada|modulo(?= de))
    (?: d[eo]| of| entre)?[ (]+-?[0-9]|^arredond[ae]|^round (?:it|that|to|[0-9]+[.,])|\|-?[0-9.,]+\|
    |[0-9] ?[<>] ?-?[0-9]|\b(?:maior|menor|bigger|greater|larger|smaller)\b.*[0-9] (?:ou|or) -?[0-9]
    |[0-9][.,][0-9]+(?:\.\.\.|…)"""
)
_CONCEPTUAL = re.compile(r"(?:o que|por ?que|quem|quando|expli|why|who|when|explain|what does .* mean)")
_QUANTITY = pattern(
    r"""\b(?:quant[oa]s?|how (?:much|many|long|far|fast|old)|calcul(?:e|a|ar|ate)|resolv(?:a|e|er)|solve
    |convert[ae]?r?|(?:qual|what|find)\b.*\b(?:area|perimetro|perimeter|volume|total|troco|change|preco|price
    |cost|velocidade|speed|probabilidade|probability|juros|interest|media|average|hipotenusa|hypotenuse))\b"""
)
_NEEDS_ONE_AMOUNT = pattern(
    r"^(?:quanto (?:e|da)|how much is|calcul|resolv|solve|convert)|\b(?:raio|radius|lado|side)\b"
)
_OPERATION = pattern(
    r"""[0-9)] ?(?:[+*^÷]|x ?[0-9]|(?:vezes|times|plus|minus|dividido|divided|elevado|squared)\b)
    |[0-9] [-/] [0-9]
    |[0-9] ?[a-z]+ ?[+*] ?[0-9]|[0-9] (?:less|more) than [0-9]
    |[0-9] (?:mais|menos) [0-9]|% (?:de|of) [0-9]|\b(?:raiz|root)(?: \w+){0,2} [0-9]
    |^(?:som[ae]|add|sum of|subtra\w+|multipl\w+|divid\w+|tir[ae]|aument[ae]|diminua|increase|decrease
    |desconto de|(?:media de|average of)(?= [0-9])) .*(?:[0-9]|terco|quarto|metade|third|quarter|half)"""
)


class Sum(NamedTuple):
    expression: str
    claimed: str | None = None
    """The result that the student gave, to have it checked."""


def sums_in(words: Words, *, has_last: bool) -> list[Sum]:
    """The calculations that the clause consists of, once the words around them are set aside."""
    if words.has("pointer") and words.has("ask", "hard", "understand") and not re.search("[0-9]", words.text):
        return []  # "explain it" is not the last result
    if words.has("pointer") and words.says(r"^(?:how (?!much)|como|why|por ?que)\D*$"):
        return []  # nor is "how do you reduce it?"
    if words.has("derive", "integrate", "factor") or (
        words.has("simplify") and words.says("√|raiz|sqrt|root")
    ):
        return []  # algebra, even with no letter
    if words.says(r"(?<![\w'])[b-df-np-wyz] ?[-+*/^]|\b[ae][*/^]"):
        return []  # the t of t^3 is a variable, not a word
    for candidate in _cores(words):
        if _is_a_name(fold(candidate)) and not _is_asked(words):
            return []
        if _TIME.search(candidate) and not _TIME.fullmatch(candidate):  # 10:30 - 9:15 is not two divisions
            return []
        if found := _read(candidate, words, has_last):
            return found
    return []


def _cores(words: Words) -> list[str]:
    """The clause without more and more of its first and last words, the longest first."""

    def aside(ordered: list[Word]) -> list[Word]:
        """The words after which a calculation may start, going inwards."""
        plain = list(takewhile(_is_plain, ordered))[:_MOST_ASIDE]
        known = list(takewhile(lambda word: word.is_known, plain))
        if not (words.has("compute", "question") and _OPERATION.search(to_digits(words.text))):
            return known
        # A strange word next to a sum, or linked to it, may be a unit or a function: "2+2 in binary".
        beyond = plain[len(known) :]
        return known + [word for word in beyond if word.is_known and word.text not in _LINKS]

    # Only a word with nothing but spaces and punctuation beyond it can go, so that no sign is lost.
    starts = [0, *(w.end for w in aside(words.all) if not re.search(r"[^\w\s,:?!'\"]", words.text[: w.end]))]
    ends = [
        w.start for w in aside(words.all[::-1]) if not re.search(r"[^\w\s,:?!'\"]", words.text[w.start :])
    ]
    cores = (words.clause[start:end].strip(' :?"') for start in starts for end in (None, *ends))
    cores = (re.sub(r"^, |,$| ?=[ ?]*$", "", core) for core in cores)
    return sorted(dict.fromkeys(filter(None, cores)), key=len, reverse=True)


def _is_plain(word: Word) -> bool:
    is_a_number = word.text in NUMBER_WORDS and not word.is_known
    return word.text.isalpha() and word.text != "x" and "sign" not in word.senses and not is_a_number


def _is_asked(words: Words) -> bool:
    """Whether it says to calculate, unlike "explain 1939-1945"."""
    return (
        words.has("compute")
        or re.search(r"=[ ?]*$|(?:em|as an?|to|in) (?:decimal|frac)", words.text) is not None
    )


def _read(core: str, words: Words, has_last: bool) -> list[Sum]:
    text = mended(core)
    if text != fold(core) and not _is_arithmetic(core):
        core = text
    is_alone = len(core) == len(words.clause)
    if _NAMES_AN_OPERATION.fullmatch(text):
        is_defining = words.is_defining or words.has("ask", "hard") or wants_steps(words)
        return [Sum(core)] if has_last and not is_defining and _is_arithmetic(f"{core} ans") else []
    if has_last and is_alone and re.fullmatch(rf"(?:[-+x]|x ){LITERAL}%?", text):
        return [Sum(f"ans {core[0]} {core[1:]}")]
    if has_last and is_alone and core.startswith("+") and _is_arithmetic(core):
        return [Sum(f"ans {core}")]
    has_digits = re.search("[0-9]", text) is not None
    if not has_digits and (words.has("ask") and not words.has("compute")):  # "explain a quarter"
        return []
    if _is_arithmetic(
        core, or_a_number=_is_asked(words) and (has_digits or not Words(core).has("stop", "filler"))
    ):
        return [Sum(core)]
    claim = _CLAIM.fullmatch(core)
    if claim and _is_a_whole_calculation(claim[1]) and not re.search(r"x[0-9] ?[-+]", text):  # 2x2 + 3 = 11
        return [Sum(claim[1], claim[2])]
    parts = re.split(r",? (?:e|and) |, ", core)
    if len(parts) > 1 and all(map(_is_a_whole_calculation, parts)):
        return [Sum(part) for part in parts]
    is_mistyped = re.fullmatch(r"[-+*/^÷()%√0-9., ]+", text) and re.search(r"[-+*/^÷(√%]", text)
    return [Sum(core)] if is_mistyped and has_digits else []


def wants_steps(words: Words) -> bool:
    return (
        words.has("steps")
        or re.search(r"\b(?:como (?!fra|dec)|expli|explain|how (?:do|to))", words.text) is not None
    )


def uses_last(expression: str) -> bool:
    try:
        return "ans" in parse(expression).leaves()
    except Refusal:
        return False


def is_conceptual(text: str) -> bool:
    return _CONCEPTUAL.match(fold(text)) is not None


def is_symbolic(text: str) -> bool:
    """Whether it has a formula or a function, even one that no tool can read."""
    return bool(_SYMBOLIC.search(fold(text))) and not is_conceptual(text)


def is_a_problem(text: str) -> bool:
    """Whether it asks for a number to be worked out of others."""
    text = to_digits(re.sub(r"\b(?:uma?|one)\b", "", fold(text)))
    text = re.sub(rf"\b{_YEAR}(?: ?[-/] ?[0-9]+)?\b(?! ?[+*])", "", text)
    amounts = len(re.findall(rf"(?<![\w-]){LITERAL}(?![ºª°]|st|nd|rd|th)", text))
    amounts += len(re.findall(r"\b(?:metade|dobro|triplo|half|twice|double)\b", text))
    if _CONCEPTUAL.match(text) and not _QUANTITY.search(text):
        return False
    return bool(
        _OPERATION.search(text)
        or (_QUANTITY.search(text) and amounts >= (1 if _NEEDS_ONE_AMOUNT.search(text) else 2))
    )


def _is_arithmetic(text: str, *, or_a_number: bool = False) -> bool:
    try:
        tree = parse(text)
    except Refusal as refusal:
        return refusal.reason == "ambiguous_order"
    is_a_word = re.fullmatch(r"(?:an?|um|meio) ?[a-z]*", fold(text))  # "what is a quarter?"
    return or_a_number or (bool(tree.operands) and not is_a_word)


def _is_a_whole_calculation(part: str) -> bool:
    """Unlike "2 mil" in "2 mil e quinhentos mais 1"."""
    is_a_number = re.fullmatch(r"\([0-9.,]+ \* [0-9]+\)", to_digits(fold(part)))
    return _is_arithmetic(part) and not is_a_number and not _is_a_name(fold(part))


def _is_a_name(text: str) -> bool:
    """A date, a span of years or a code, all of which look like arithmetic."""
    text = text.strip("()")
    if span := _SPAN.fullmatch(text):
        first, last = span[1], span[1][: 4 - len(span[2])] + span[2]
        return int(last) == int(first) + 1 if "/" in text else first < last < "2100"
    return bool(_DATE.fullmatch(text) or _LABEL.fullmatch(text))
