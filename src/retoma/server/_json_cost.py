"""What a JSON text would take in memory, judged without parsing it.

Its length says little. Each byte of `1,1,1` takes 4 bytes of memory, and each byte of `[[[]]]` takes 44.
"""

from __future__ import annotations

# In bytes, on a 64-bit CPython.
_SIGNS = {",": 8, ":": 16, "[": 80, "{": 184}
_STRING = 56
_NUMBER = 28  # but for those of one or two digits, which are shared
_DEAREST_CHARACTER = 200

_DIGITS_ALIKE = str.maketrans(dict.fromkeys("123456789.eE+", "0") | dict.fromkeys(" \t\r\n"))


def costs_more(text: str, most: int) -> bool:
    """Than so many bytes, beside the characters of its strings."""
    if len(text) * _DEAREST_CHARACTER <= most:
        return False
    # Once the escapes are gone, the quotes alone say what is inside a string.
    parts = text.replace("\\\\", "_").replace('\\"', "_").split('"')
    strings, between = parts[1::2], parts[2::2]
    keys = [key for key, after in zip(strings, between, strict=False) if after.lstrip().startswith(":")]
    distinct_strings = len(strings) - len(keys) + len(set(keys))  # the parser shares keys that are equal
    return _STRING * distinct_strings + _cost_of_outline("".join(parts[::2])) > most


def _cost_of_outline(outline: str) -> int:
    outline = outline.translate(_DIGITS_ALIKE).replace("-", "00")
    numbers = sum(outline.count(f"000{end}") for end in ",]}")
    return _NUMBER * numbers + sum(cost * outline.count(sign) for sign, cost in _SIGNS.items())
