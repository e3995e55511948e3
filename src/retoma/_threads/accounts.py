"""When a thread spent what, and what resuming it has spared.

A resume spares all the finished work of the latest input, which starting over would have done again. Only
one after a failure, a crash or a stop counts: nobody would start over to answer a question.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from typing import Any

from retoma._journal import ids, travel
from retoma._journal import records as r
from retoma._journal.reader import Reader
from retoma._threads.status import Status
from retoma._threads.timeline import Timeline

SLOT = 15 * 60 * 10**6
"""In µs. A day begins at a multiple of this in every time zone."""
Amounts = dict[int, Counter[str]]
"""By the start of a slot."""
_WORK = (r.Done, r.Failed, r.Paused, r.EffectStarted)


def accounts_of(reader: Reader) -> Amounts:
    """`model_calls`, `tokens` and `usd`; `resumes`, and the `spared_tasks`, `_tokens` and `_usd` of those."""
    accounts = _Accounts(reader)
    accounts.catch_up()
    return dict(accounts.amounts)


class _Accounts(Timeline):
    def __init__(self, reader: Reader) -> None:
        super().__init__(reader)
        self.amounts: Amounts = defaultdict(Counter)
        self._used: list[r.Usage] = []  # by the latest input
        self._is_broken_off = False

    def _take(self, seq: int, at: int, record: r.Record) -> None:
        # An edit begins as a run does, so a resume is known by its first work.
        is_work = isinstance(record, _WORK) or (isinstance(record, r.Step) and record.source == "loop")
        if self._is_broken_off and is_work:
            self._is_broken_off = False
            self._add(at, self._spared())
        super()._take(seq, at, record)

    def _add(self, at: int, amounts: dict[str, Any]) -> None:
        self.amounts[at - at % SLOT].update(amounts)

    def _spared(self) -> dict[str, Any]:
        finished = {work.place for work in self._latest().values() if work.finished}

        def is_kept(usage: r.Usage) -> bool:
            effect = self.effects.get(ids.public_id(self.fold.seed, usage.key))
            return usage[:2] in finished or (effect is not None and effect["status"] == "finished")

        kept = [usage for usage in self._used if is_kept(usage)]
        return {
            "resumes": 1,
            "spared_tasks": len(self.finished()),
            "spared_tokens": sum(usage.input_tokens + usage.output_tokens for usage in kept),
            "spared_usd": sum(usage.usd or 0.0 for usage in kept),
        }

    def _on_begin(self, record: r.Begin) -> None:
        end = self.fold.end
        if record.fresh:
            self._used, self._is_broken_off = [], False
        elif self.fold.root.checkpoint and (end is None or end.status in (Status.FAILED, Status.STOPPED)):
            self._is_broken_off = True
        super()._on_begin(record)

    def _on_end(self, record: r.End) -> None:
        if record.verdict == travel.FORKED:  # its past was paid for by the thread that it is a copy of
            self.amounts.clear()
        super()._on_end(record)

    def _on_effectstarted(self, record: r.EffectStarted) -> None:
        if record.model_call:
            self._add(self._at, {"model_calls": 1})
        super()._on_effectstarted(record)

    def _on_usage(self, record: r.Usage) -> None:
        self._used.append(record)
        self._add(self._at, {"tokens": record.input_tokens + record.output_tokens, "usd": record.usd or 0.0})
        super()._on_usage(record)
