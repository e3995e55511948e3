"""CSV and its relatives: one table, whose first wide row names the columns."""

from __future__ import annotations

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

from retoma import decode_text
from retoma.apps._documents.cleaning import clean, clean_block
from retoma.apps._documents.model import Passage, row_text

_SEPARATORS = "\t;,|"  # in a tie the first wins: beside semicolons, a comma is a decimal one
_EXCEL_HINT = re.compile(r'\A"?sep=(.)"?$', re.I | re.M)
_SAMPLE = 100  # rows


def read(data: bytes) -> Iterator[Passage]:
    text = clean_block(decode_text(data))
    hint = _EXCEL_HINT.match(text)
    separator = hint[1] if hint else max(_SEPARATORS, key=lambda tried: _evenness(text, tried))
    rows = list(_rows(_EXCEL_HINT.sub("", text), separator))
    widths = {line: sum(map(bool, cells)) for line, cells in rows}
    narrow = max(1, max(widths.values(), default=0) // 2)  # as a title is, or a note on the export
    header = next((line for line, width in widths.items() if width > narrow), 0)
    for line, cells in rows:
        if line < header:
            yield Passage(" ".join(filter(None, cells)), "heading", "line", line, level=1)
        else:
            yield Passage(
                row_text(cells), "row", "line", line, "header" if line == header else "body", block=1
            )


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Those that are not empty, each with the line where it starts."""
    reader, line = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True), 1
    for row in reader:
        if any(cells := [clean(cell) for cell in row]):
            yield line, cells
        line = reader.line_num + 1


def _evenness(text: str, separator: str) -> int:
    """How many rows it cuts into equally many cells. `csv.Sniffer` gives up at a title or a short row."""
    widths = Counter(len(cells) for _, cells in islice(_rows(text, separator), _SAMPLE) if len(cells) > 1)
    return max(widths.values(), default=0)
