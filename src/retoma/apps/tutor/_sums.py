"""Telling a calculation from a question that merely has numbers, and from a problem beyond the rules."""

from __future__ import annotations

import re

from retoma.apps.tutor._numbers import LITERAL, Refusal
from retoma.apps.tutor._parser import parse
from retoma.apps.tutor._spelled import to_digits
from retoma.apps.tutor._text import fold, pattern

_CUE = pattern(
    r"""(?:(?:(?P<strong>quantos?(?: que)? (?:e|da|sao|vale|fica|seria|sera)(?: que (?:e|da))?
    |calcul(?:e|a|ar|ate)|resolv(?:a|e|er)|efetue|fa(?:ca|z|zer)(?: a conta| essa conta)?|how much (?:is|are)
    |como (?:se |eu )?(?:calcul[ao]r?|fa(?:co|z|zer)|resolv[eo]r?)|(?:me )?expli(?:que|ca)|explain
    |how (?:do (?:i|you)|to) (?:calculate|do|solve|work out|find)
    |pegue|considere|comece com|start with|se eu|(?:what )?if i|compute|evaluate|solve|work out
    |simplif(?:ique|y)
    |(?:(?:qual(?: e| seria)?|what is|what'?s) )?(?:o |the )?(?:resultado|valor|result|value) (?:d[ea]
    |of))
    |qual(?: e| seria)?|o que (?:e|da)|what(?: is|'?s| does)|what(?= .* is$)|find|ache
    |encontre)\b[ :,]*)*"""
)
_CLOSING = pattern(
    r"""(?: ?=[ ?]*| (?:e|da|sao|fica)(?: igual a)? quanto| quanto (?:e|da)| e igual a| equals?(?: what)?
    | is(?: what| how much)?| (?:em|como|as an?|to an?|in) (?:decimal|fracao|fraction))$"""
)
# A result that the student wants checked, as in "7 x 8 é 54?". It is matched with its accents.
_CLAIM = re.compile(
    rf"(?:(?:verdade que|is it true that|is|does) )?(.+?)(?: ?= ?| (?:é|dá|são|is|equals?)(?: igual a)? )"
    rf"-?{LITERAL}(?:/[0-9]+)?(?:,? (?:(?:es)?t[aá] )?(?:certo|correto|né|right|correct))?",
    re.IGNORECASE,
)
_DEFINING = re.compile(r"o que|what")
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
    |\b(?:derivada|derivative|integral) (?:de|of) [0-9]*[xyz]\b
    |\b(?:log[0-9]*|ln|logaritmo|logarithm|sen|seno|sin|sine|cos|cosseno|cosine|tan|tg|tangente|mmc|mdc|lcm
    |gcd|fatore|factori[sz]e|factors?|divisores|tabuada|modulo(?= de))
    (?: d[eo]| of| entre)?[ (]+-?(?:[0-9]|pi\b)
    |[0-9] (?:e |is )?(?:a )?prim[oe]$|^arredond[ae]|^round (?:it|that|to|[0-9]+[.,])|\|-?[0-9.,]+\|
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
    r"""[0-9)] ?(?:[+*^÷]|x ?[0-9]|(?:vezes|times|plus|minus|dividido|divided|elevado)\b)|[0-9] [-/] [0-9]
    |[0-9] ?[a-z]+ ?[+*] ?[0-9]|[0-9] (?:less|more) than [0-9]
    |[0-9] (?:mais|menos) [0-9]|% (?:de|of) [0-9]|\b(?:raiz|root)(?: \w+){0,2} [0-9]
    |^(?:som[ae]|add|sum of|subtra\w+|multipl\w+|divid\w+|tir[ae]|aument[ae]|diminua|increase|decrease
    |desconto de|(?:media de|average of)(?= [0-9])) .*(?:[0-9]|terco|quarto|metade|third|quarter|half)"""
)


def expressions(clause: str, *, has_last: bool) -> list[str]:
    """The calculations that the whole clause consists of, if it does."""
    text = fold(clause)
    cue = _CUE.match(text)
    assert cue is not None
    closing = _CLOSING.search(text, cue.end())
    asked = bool(closing or (cue["strong"] and not wants_steps(clause)))  # "explain 1939-1945" is a search
    expression = clause[cue.end() : closing.start() if closing else None].strip()
    if not asked and _is_a_name(fold(expression)):
        return []
    if _TIME.search(expression) and not _TIME.fullmatch(expression):  # 10:30 - 9:15 is not two divisions
        return []
    if _NAMES_AN_OPERATION.fullmatch(fold(expression)):
        is_defining = _DEFINING.match(text) or wants_steps(clause)
        return [expression] if has_last and not is_defining and _is_arithmetic(f"{expression} ans") else []
    if has_last and not cue[0] and re.fullmatch(rf"(?:[-+x]|x ){LITERAL}%?", fold(expression)):
        return [f"ans {expression[0]} {expression[1:]}"]
    if has_last and not cue[0] and expression.startswith("+") and _is_arithmetic(expression):
        return [f"ans {expression}"]
    if wants_steps(clause) and not re.search("[0-9]", expression):  # "explain it", or "explain a quarter"
        return []
    for candidate in (expression, clause):  # "quantos por cento de…" needs its opening words
        if _is_arithmetic(candidate, or_a_number=asked):
            return [candidate]
    claim = _CLAIM.fullmatch(expression)
    if claim and _is_a_whole_calculation(claim[1]) and not re.search(r"x[0-9] ?[-+]", text):  # 2x2 + 3 = 11
        return [claim[1]]
    parts = re.split(r",? (?:e|and) |, ", expression)
    if len(parts) > 1 and all(map(_is_a_whole_calculation, parts)):
        return parts
    is_mistyped = re.fullmatch(r"[-+*/^÷()%√=0-9., ]+", fold(expression)) and re.search(r"[-+*/^÷(√%]", text)
    return [expression] if is_mistyped and "=" not in expression else []


def wants_steps(clause: str) -> bool:
    return re.match(r"como |(?:me )?expli|explain|how (?:do|to)", fold(clause)) is not None


def uses_last(expression: str) -> bool:
    try:
        return "ans" in parse(expression).leaves()
    except Refusal:
        return False


def is_conceptual(text: str) -> bool:
    return _CONCEPTUAL.match(fold(text)) is not None


def is_symbolic(text: str) -> bool:
    """Algebra, calculus or a function that the calculator lacks."""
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
