"""One spelling of a text, however it was typed: composed accents, real characters and nothing invisible."""

from __future__ import annotations

import re
import unicodedata

_INVISIBLE = re.compile(
    r"\x1b\[[0-9;]*[A-Za-z]"  # a terminal's colours
    "|[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\xad\u200b\u200e\u200f\u202a-\u202e\u2060-\u2069"
    "\ufeff\ufffe\uffff\ud800-\udfff]"
)
_LIGATURES = re.compile("[\ufb00-\ufb06]")

# What the Symbol font draws for each code. Word and PDF files keep these codes, often with 0xF000 added.
_SYMBOL = dict(
    zip(
        [*range(0x20, 0x7F), *range(0xA0, 0xFF)],
        " !∀#∃%&∋()*+,−./0123456789:;<=>?≅ΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ[∴]⊥_‾αβχδεφγηιϕκλμνοπθρστυϖωξψζ{|}∼"
        "€ϒ′≤⁄∞ƒ♣♦♥♠↔←↑→↓°±″≥×∝∂•÷≠≡≈…⏐⎯↵ℵℑℜ℘⊗⊕∅∩∪⊃⊇⊄⊂⊆∈∉∠∇®©™∏√⋅¬∧∨⇔⇐⇑⇒⇓◊⟨®©™∑⎛⎜⎝⎡⎢⎣⎧⎨⎩⎪ ⟩∫⌠⎮⌡⎞⎟⎠⎤⎥⎦⎫⎬⎭",
        strict=True,
    )
)
_WINGDINGS = dict(
    zip(b"\x6c\x6e\x6f\x76\xa7\xa8\xd8\xdf\xe0\xe8\xfb\xfc\xfd\xfe", "●■☐❖▪☐➢←→→✗✓☒☑", strict=True)
)
_FONT_CODES = 0xF000
_PRIVATE = re.compile("[\ue000-\uf8ff]")
_WINGDINGS_BULLET = re.compile("^[\uf076\uf0a7\uf0d8\uf0fc](?=\\s)")
_ICON = re.compile("(?<!\\S)[\ue000-\uf8ff](?!\\S)")


def clean(text: str) -> str:
    """One line, with single spaces."""
    return " ".join(clean_block(text).split())


def clean_block(text: str) -> str:
    """As `clean`, but keeping lines and their indentation."""
    text = _LIGATURES.sub(lambda found: unicodedata.normalize("NFKC", found[0]), _INVISIBLE.sub("", text))
    if _PRIVATE.search(text):
        text = _without_private_codes(text)
    return unicodedata.normalize("NFC", text.replace("\xa0", " "))


def in_font(text: str, font: str) -> str:
    """What the text shows as. Most fonts draw the letters that they are given."""
    font = font.strip("'\" ").lower()
    if font == "symbol":
        return "".join(_SYMBOL.get(ord(c) % _FONT_CODES, c) for c in text)
    if font == "wingdings":
        return "".join(c if c.isspace() else _WINGDINGS.get(ord(c) % _FONT_CODES, "\ufffd") for c in text)
    return text


def _without_private_codes(text: str) -> str:
    """With no font named, a code is taken to be Symbol's. One that is not leaves a sign, unless an icon."""
    text = _WINGDINGS_BULLET.sub("•", text)
    text = _PRIVATE.sub(lambda found: _SYMBOL.get(ord(found[0]) - _FONT_CODES, found[0]), text)
    return _PRIVATE.sub("\ufffd", _ICON.sub("", text))
