"""Numbers that are spelled out, such as "vinte e cinco" or "two hundred and five", turned into digits."""

from __future__ import annotations

import re

from retoma.apps.tutor._numbers import LITERAL


def _counting(start: int, step: int, names: str) -> dict[str, int]:
    return {name: start + step * i for i, forms in enumerate(names.split()) for name in forms.split("/")}


_SMALL = {
    **_counting(0, 1, "zero um/uma dois/duas tres quatro cinco seis sete oito nove dez onze doze treze"),
    **_counting(14, 1, "catorze/quatorze quinze dezesseis/dezasseis dezessete/dezassete dezoito"),
    **_counting(19, 1, "dezenove/dezanove"),
    **_counting(20, 10, "vinte trinta quarenta cinquenta sessenta setenta oitenta noventa cem/cento"),
    **_counting(200, 100, "duzentos trezentos quatrocentos quinhentos seiscentos setecentos oitocentos"),
    **_counting(900, 100, "novecentos"),
    **_counting(1, 1, "one two three four five six seven eight nine ten eleven twelve thirteen fourteen"),
    **_counting(15, 1, "fifteen sixteen seventeen eighteen nineteen"),
    **_counting(20, 10, "twenty thirty forty fifty sixty seventy eighty ninety"),
}
_SCALES = {
    "hundred": 100,
    **dict.fromkeys(("mil", "thousand"), 10**3),
    **dict.fromkeys(("milhao", "milhoes", "million"), 10**6),
    **dict.fromkeys(("bilhao", "bilhoes", "billion"), 10**9),
}
SPELLED = (*_SMALL, *_SCALES)
_WORD = rf"\b(?:{'|'.join(SPELLED)})\b"
_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety"
_RUN = re.compile(rf"{_WORD}(?: (?:e |and )?{_WORD})*")
_SCALED = re.compile(
    rf"({LITERAL}) ?({'|'.join(_SCALES)})\b(?: (?:e|and) ([0-9]{{1,3}}(?: mil)?)\b(?![.,/][0-9]))?"
)
_DECIMALS = re.compile(r"(?<=[0-9]) (virgula|ponto|point) ([0-9]+(?: [0-9]\b)*)")
_AFTER_DECIMALS = re.compile(
    rf"((?:virgula|ponto|point)(?: (?:e|{'|'.join(_SMALL)}))+)( (?:{'|'.join(_SCALES)})\b)"
)
_AND_A_HALF = re.compile(rf"(?:\b([0-9]+|{'|'.join(_SMALL)}) )?({'|'.join(_SCALES)}) (?:e meio|and a half)\b")


def to_digits(text: str) -> str:
    """Folded text, with digits for its number words. Words that make no one number stay apart."""
    text = re.sub(rf"\b({_TENS})-(?=[a-z])", r"\1 ", text)
    text = re.sub(r"\ba (?=hundred|thousand|million|billion)", "one ", text)
    text = _AND_A_HALF.sub(lambda m: f"{_SMALL.get(m[1], m[1])}.5 {m[2]}" if m[1] else "?", text)
    text = _SCALED.sub(_scaled, text)
    # In "three point five million" the scale is the whole decimal's. Upper case keeps it for the end.
    text = _AFTER_DECIMALS.sub(lambda found: found[1] + found[2].upper(), text)
    text = _RUN.sub(lambda found: _digits(found[0].split()), text)
    return _SCALED.sub(_scaled, _DECIMALS.sub(_decimals, text).lower())


def _decimals(found: re.Match[str]) -> str:
    return ("," if found[1] == "virgula" else ".") + found[2].replace(" ", "")


def _scaled(found: re.Match[str]) -> str:
    rest = f" + {found[3].replace(' mil', '000')}" if found[3] else ""
    return f"({found[1]} * {_SCALES[found[2]]}{rest})"


def _digits(words: list[str]) -> str:
    """Take the longest number from the front, and then the rest: "dois e tres" is two numbers."""
    pieces, words = [], words[:100] + ["..."] * (len(words) > 100)
    while words:
        sizes = range(min(len(words), 30), 0, -1)
        size, value = next(((n, v) for n in sizes if (v := _value(words[:n])) is not None), (1, words[0]))
        pieces.append(str(value))
        words = words[size:]
    return " ".join(pieces)


def _value(words: list[str]) -> int | None:
    if not {words[0], words[-1]} <= _SMALL.keys() | _SCALES.keys():
        return None
    total, group, room, last_scale, before = 0, 0, 1000, 10**12, ""
    for word in words:
        if word == "and" and before not in _SCALES:  # "twenty and five" is two numbers
            return None
        if word == "hundred":
            if group >= 100:
                return None
            group, room = (group or 1) * 100, 100
        elif word in _SCALES:
            if _SCALES[word] >= last_scale:
                return None
            total, group, room, last_scale = total + (group or 1) * _SCALES[word], 0, 1000, _SCALES[word]
        elif word in _SMALL:
            small = _SMALL[word]
            if small >= room or (small == 0 and before):
                return None
            group, room = group + small, 0 if small < 20 or word == "cem" else 10 if small < 100 else 100
        before = word
    return total + group
