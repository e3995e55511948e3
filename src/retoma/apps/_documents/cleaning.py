"""From bytes to text, and from text to one spelling of it, however the file was saved."""

from __future__ import annotations

import codecs
import re
import unicodedata

from retoma.apps._documents.model import Unreadable

_BOMS = (  # UTF-32's little-endian mark starts with UTF-16's, so it goes first
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_ESCAPED_BYTES = re.compile("[\udc80-\udcff]+")
_NOT_ASCII = re.compile("[^\x00-\x7f]")
_BINARY = re.compile("[\x00-\x06\x0e-\x19\x1c-\x1f]")
# What other code pages look like when read as Windows-1252: long runs of accents, or signs inside words.
_MISREAD = re.compile("[À-ÿ]{4}|[a-z][‚ƒ„†‡ˆ‰‹›ŽŒ¡¢£¤Æ]+[a-z]|\ufffd")

_INVISIBLE = re.compile(
    r"\x1b\[[0-9;]*[A-Za-z]"  # a terminal's colours
    "|[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\xad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069"
    "\ufeff\ufffe\uffff\ud800-\udfff]"
)
_LIGATURES = re.compile("[\ufb00-\ufb06]")


def decode(data: bytes, declared: str | None = None) -> str:
    """Clean lines, ended by `\\n`. `declared` is believed only if the bytes are neither UTF-8 nor UTF-16."""
    if wide := _wide_encoding(data):
        try:
            text = data.decode(wide)
        except UnicodeDecodeError as error:
            raise Unreadable(f"broken: the {wide.upper()} text is damaged at byte {error.start}") from None
    else:
        text = data.removeprefix(codecs.BOM_UTF8).decode("utf-8", "surrogateescape")
    text = text.rstrip("\0\x1a")  # padding, and the end-of-file mark of DOS
    if len(_BINARY.findall(text)) > 1 + len(text) // 100:
        raise Unreadable("not text: it holds binary data")
    if _ESCAPED_BYTES.search(text):
        text = _legacy(text, declared)
    return clean_block(text.replace("\r\n", "\n").replace("\r", "\n"))


def clean(text: str) -> str:
    """One line, with composed accents, single spaces and nothing invisible."""
    return " ".join(clean_block(text).split())


def clean_block(text: str) -> str:
    """As `clean`, but keeping lines and their indentation."""
    text = _LIGATURES.sub(lambda found: unicodedata.normalize("NFKC", found[0]), _INVISIBLE.sub("", text))
    return unicodedata.normalize("NFC", text.replace("\xa0", " "))


def _wide_encoding(data: bytes) -> str | None:
    for mark, encoding in _BOMS:
        if data.startswith(mark):
            return encoding
    # With no mark, UTF-16 in a Latin script shows as a zero in every other byte.
    sample = data[:4096]
    even, odd = sample[::2].count(0), sample[1::2].count(0)
    if max(even, odd) > len(sample) / 4 and min(even, odd) < len(sample) / 50:
        return "utf-16-be" if even > odd else "utf-16-le"
    return None


def _legacy(text: str, declared: str | None) -> str:
    """Decode again what UTF-8 could not: the whole file, or just the stray bytes pasted into a UTF-8 one."""
    if known := _other_code_page(declared):
        try:
            return _bytes(text).decode(known)
        except (UnicodeError, LookupError):
            raise Unreadable(f"broken: it declares the encoding {known}, but is not saved in it") from None
    stray = sum(map(len, _ESCAPED_BYTES.findall(text)))
    if len(_NOT_ASCII.findall(text)) - stray > stray / 10:
        return _ESCAPED_BYTES.sub(lambda found: _bytes(found[0]).decode("cp1252", "replace"), text)
    text = _bytes(text).decode("cp1252", "replace")
    if len(_MISREAD.findall(text)) > stray / 20:
        raise Unreadable("unknown encoding: it is not UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return text


def _other_code_page(declared: str | None) -> str | None:
    try:
        name = codecs.lookup(declared or "ascii").name
    except LookupError:
        return None
    # Browsers read Latin-1 as Windows-1252, and a Unicode declaration is already known to be wrong.
    return None if name in ("ascii", "iso8859-1", "cp1252") or name.startswith("utf") else name


def _bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
