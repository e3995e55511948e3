"""Holding work to its budgets: the run's, and that of each subgraph call around it that has its own."""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal

from retoma._journal.progress import Spent
from retoma._journal.records import Charged
from retoma.budget import Budget
from retoma.errors import BudgetExceededError

if TYPE_CHECKING:
    from retoma._running.scope import Host

AboutTo = Literal["steps", "model_calls"] | None
"""The count that the work about to start would add to. Other counts at their limit do not stop it."""


def check(budget: Budget, spent: Spent, seconds: float, about_to: AboutTo) -> None:
    """Refuse to start more work past a limit. `seconds` have passed on top of those in `spent`."""
    amounts: dict[str, float] = {"tokens": spent.tokens, "usd": spent.usd, "seconds": spent.seconds + seconds}
    if about_to:
        amounts[about_to] = getattr(spent, about_to)
    for name, amount in amounts.items():
        limit = getattr(budget, name)
        if limit is not None and amount >= limit - 1e-12:  # dollars add up with rounding errors
            raise BudgetExceededError(name, limit, amount)


def limits(budgets: Iterable[Budget], *names: str) -> bool:
    """Whether any of the budgets sets any of these limits."""
    return any(getattr(budget, name) is not None for budget in budgets for name in names)


class SubgraphBudget:
    """The budget of one call of a subgraph. Its spending is kept with the calling task, across restarts."""

    def __init__(self, budget: Budget, graph: str, caller: Host, key: str) -> None:
        self.budget = budget
        self._graph = graph
        self._caller = caller
        self._key = key
        self._charged_until = self._excused_until = time.time()

    def check(self, about_to: AboutTo) -> None:
        spent = self._caller.progress.subgraph_spent.get(self._key) or Spent()
        try:
            check(self.budget, spent, time.time() - self._charged_until, about_to)
        except BudgetExceededError as error:
            error.add_note(f"That is the own budget of subgraph {self._graph!r}, so raise it there.")
            raise

    def excuse(self, since: float) -> None:
        """Do not count the time since then, which was spent waiting."""
        now = time.time()
        self._charged_until += now - max(since, self._excused_until)
        self._excused_until = now

    def charge(self, **amounts: Any) -> None:
        """Add these amounts, and the time since the last charge."""
        caller = self._caller
        with caller.run.lock:
            now = time.time()
            record = Charged(*caller.place, self._key, seconds=now - self._charged_until, **amounts)
            self._charged_until = now
            caller.run.note(record, caller.progress)
