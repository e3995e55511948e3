"""The submissions of a thread: what was asked of a worker, and how far each has got. Part of the fold."""

from __future__ import annotations

from typing import Any, NamedTuple

from retoma._journal.fields import Fields, from_fields, from_optional_fields, to_fields
from retoma._journal.records import Begin, End, Submission


class Ticket(NamedTuple):
    key: str
    seq: int  # the record that holds the submission
    ended: int = 0  # the record that holds its outcome


class Inbox(NamedTuple):
    """At most one submission is open, and it is the latest."""

    tickets: tuple[Ticket, ...] = ()
    latest: Submission | None = None
    taken: bool = False  # a run has applied its input, which must not happen again

    @property
    def open(self) -> Ticket | None:
        return self.tickets[-1] if self.tickets and not self.tickets[-1].ended else None

    def add(self, seq: int, submission: Submission) -> Inbox:
        return Inbox((*self.tickets, Ticket(submission.key, seq)), submission)

    def after_begin(self, record: Begin) -> Inbox:
        if record.turn is None or self.latest is None:
            return self
        return Inbox(self.tickets, self.latest._replace(input=None), True)

    def after_end(self, seq: int, record: End) -> Inbox:
        """A run that was only drained, or that sleeps, leaves its submission open, for the next worker."""
        has_ended = self.taken and record.status not in ("stopped", "sleeping")
        if (ticket := self.open) and (record.verdict or has_ended):
            return self._replace(tickets=(*self.tickets[:-1], ticket._replace(ended=seq)))
        return self

    def dump(self) -> Fields:
        tickets = tuple(map(to_fields, self.tickets))
        return to_fields(self, tickets=tickets, latest=self.latest and to_fields(self.latest))

    @classmethod
    def load(cls, data: Fields) -> Inbox:
        stored: Any = from_fields(cls, data)
        tickets = tuple(from_fields(Ticket, ticket) for ticket in stored.tickets)
        return cls(tickets, from_optional_fields(Submission, stored.latest), stored.taken)
