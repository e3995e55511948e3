"""A list of rows, some of which are spelled out only when they are read.

A long thread has thousands, of which a page shows a hundred. A row that has an error is never lazy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from retoma._threads.views import Data

LazyRow = Data | Callable[[], Data]


def spelled_out(row: LazyRow) -> Data:
    return row if isinstance(row, dict) else row()


class LazyRows(Sequence[Data]):
    def __init__(self, rows: Iterable[LazyRow] = ()) -> None:
        self._rows = list(rows)
        self.append, self.extend = self._rows.append, self._rows.extend

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            return [self[index] for index in range(len(self))[place]]
        row = self._rows[place] = spelled_out(self._rows[place])
        return row

    def __iter__(self) -> Iterator[Data]:
        return map(self.__getitem__, range(len(self)))

    def failures(self) -> list[Data]:
        return [row for row in self._rows if isinstance(row, dict) and row.get("class")]

    def followed_by(self, more: Iterable[Data]) -> LazyRows:
        return LazyRows([*self._rows, *more])
