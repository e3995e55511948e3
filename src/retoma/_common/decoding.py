"""From the bytes of a user's file to its text."""

from __future__ import annotations

# Left to choose among all that it knows, the library takes short Portuguese for Baltic or Chinese.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "utf_16_le", "utf_16_be"]
# The library rates how noisy a reading looks. Terminal colours rate 1, and UTF-16 read byte by byte over 3.
_NOISE, _NOISE_OF_A_GUESS = 2.5, 1.0


def decode_text(data: bytes, declared: str | None = None) -> str:
    """A file's text, from UTF-8, UTF-16, UTF-32 or Windows-1252, with its lines ended by `\\n`.

    `declared` is one more encoding, which the file's format names. Anything else raises `UnicodeError`.
    """
    from charset_normalizer import from_bytes

    allowed = [*_ENCODINGS, declared or "utf_8"]
    readings = from_bytes(data, cp_isolation=allowed, threshold=_NOISE, preemptive_behaviour=False)
    likeliest = ("utf_8", declared, "cp1252")
    best = max(readings, key=lambda r: [name in r.could_be_from_charset for name in likeliest], default=None)
    if best is None or best.chaos >= (_NOISE if best.bom or best.encoding == "utf_8" else _NOISE_OF_A_GUESS):
        raise UnicodeError("binary data, or an unknown encoding: save it as UTF-8")
    return str(best).replace("\r\n", "\n").replace("\r", "\n")
