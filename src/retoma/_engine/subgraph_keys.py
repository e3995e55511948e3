"""Which record belongs to a subgraph call, in an attempt that may not retrace the steps of the last.

A call takes the record of the same input, wherever it stood. Failing that, its input has either changed
(it holds a timestamp, say) or the call is another one (the loop has moved on), and nothing tells which.
So the call that stood in its position decides, and either way there is a warning:

- If that one is unfinished, it goes on. It may be waiting for an answer, which would be asked for again
  and again if every restart began anew.
- If it has finished, its result is not handed over, and the new call runs. The exception is a call that
  has been seen to change its input before.

Calls from other threads or asyncio tasks have no sure position, so they always run anew. Only one that has
asked a question goes on, by the order in which the calls began, since its thread could never end otherwise.

Among the records of an equal input, a call prefers one with its own marks (see `subgraph_marks`).

Every method is called with the run's lock held.
"""

from __future__ import annotations

from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator
from typing import NamedTuple

from retoma._engine import loading
from retoma._engine.plan import UNNAMED, Plan
from retoma._engine.subgraph_marks import Marks
from retoma._journal.progress import Subgraph
from retoma._running.scope import Scope
from retoma.constants import START


class Match(NamedTuple):
    key: str
    position: int  # among the calls of its caller
    earlier: Subgraph | None = None  # the record that it goes on from
    input_changed: bool = False


def number_of(key: str) -> int:
    return int(key.rpartition(">")[2])


def _position(call: Subgraph) -> int:
    return number_of(call.key) if call.position is None else call.position


def _marked(digest: str, marks: Marks, keeps_steps: bool) -> object:
    return digest, frozenset(marks.items()), keeps_steps


class _Line:
    """The recorded calls of one graph, by position."""

    def __init__(self) -> None:
        self.latest: dict[int, Subgraph] = {}
        self.positions: list[int] = []
        self.untaken: set[str] = set()
        self.reached = -1  # the position of the call that was last taken or replaced
        self._unpassed: Iterator[int] | None = None

    def add(self, call: Subgraph) -> None:
        self.latest[_position(call)] = call
        self.untaken.add(call.key)

    def pass_first_untaken(self) -> Subgraph | None:
        if self._unpassed is None:
            self._unpassed = iter(sorted(self.latest))
        calls = (self.latest[position] for position in self._unpassed)
        return next((call for call in calls if call.key in self.untaken), None)

    def next(self) -> Subgraph | None:
        self.positions = self.positions or sorted(self.latest)
        for index in range(bisect_right(self.positions, self.reached), len(self.positions)):
            call = self.latest[self.positions[index]]
            if call.key in self.untaken:
                return call
        return None


class SubgraphKeys:
    """The subgraph calls of one attempt. An input's digest is `graph:input`, or empty if it is not known."""

    def __init__(self, scope: Scope) -> None:
        self._caller = scope.key
        self._log = scope.task.run.log
        self._may_be_forgotten = scope.task.run.durability == "exit"
        self._progress = scope.task.progress
        self._used_keys: set[str] = set()
        self._numbers: defaultdict[str, int] = defaultdict(int)
        self._by_digest: defaultdict[tuple[bool, str], deque[Match]] = defaultdict(deque)
        self._by_marks: defaultdict[object, deque[Match]] = defaultdict(deque)
        self._given_back: defaultdict[object, list[Match]] = defaultdict(list)
        self._lines: defaultdict[tuple[bool, str], _Line] = defaultdict(_Line)
        self._taken: set[str] = set()
        for call in self._progress.subgraphs_of(scope.key):
            self._used_keys.add(call.key)
            if call.frame is not None:  # its number is taken, whatever else its key holds
                self._used_keys.add(f"{self._caller}>{number_of(call.key)}")
            match = Match(call.key, _position(call), call)
            self._by_digest[call.frame is not None, call.input].append(match)
            self._by_marks[_marked(call.input, call.marks or {}, call.frame is not None)].append(match)
            self._line_of(call).add(call)

    def take(self, plan: Plan, digest: str, marks: Marks, *, keeps_steps: bool, in_order: bool) -> Match:
        marked = _marked(digest, marks, keeps_steps)
        if failed := self._given_back.get(marked):
            return failed.pop()
        match = self._first_untaken(self._by_marks.get(marked)) or self._find_equal(plan, digest, keeps_steps)
        replaced = None
        if match is None and in_order and (in_line := self._next_in_line(plan, keeps_steps)):
            if not (digest and in_line.input.partition(":")[2]):  # imported, or a node has become a call
                match = Match(in_line.key, _position(in_line), in_line)
            elif in_line.input_changes or not self._has_finished(in_line):
                match = Match(in_line.key, _position(in_line), in_line, input_changed=True)
            else:
                replaced = in_line
                self._line_of(in_line).reached = _position(in_line)
        if match is None:
            # In format 1 a call that kept no steps had no record, and if it raced, was known by its input.
            by_input = digest and not keeps_steps and not in_order
            key = self._new_key(f"{self._caller}>{digest}" if by_input else self._caller)
            if digest and keeps_steps and self._may_be_forgotten:
                # A kill would leave no record of this call. By its number alone, another call would then
                # get the idempotency keys of its effects, and a service would take that for a repeat.
                key = f"{self._caller}>{digest}>{number_of(key)}"
            position = len(self._used_keys) if by_input else number_of(key)
            match = Match(key, _position(replaced) if replaced else position)
        return self._note_taken(match)

    def take_asking(self, plan: Plan, *, keeps_steps: bool) -> Match | None:
        """For a call that raced, once all calls with an equal input have had time to take their records."""
        for line in self._lines_of(plan, keeps_steps):
            if call := line.pass_first_untaken():
                if not (call.input_changes or self._is_asking(call)):
                    return None
                return self._note_taken(Match(call.key, _position(call), call, input_changed=True))
        return None

    def give_back(self, match: Match, digest: str, marks: Marks, *, keeps_steps: bool) -> None:
        """After a call has failed: as with an effect, the next call with the same input is this one again."""
        again = Match(match.key, match.position, self._progress.subgraphs.get(match.key))
        self._given_back[_marked(digest, marks, keeps_steps)].append(again)

    def has_lookalike(self, plan: Plan, *, keeps_steps: bool) -> bool:
        """Whether a recorded call of this graph has not been taken, which a new call may then repeat."""
        return any(line.untaken for line in self._lines_of(plan, keeps_steps))

    def next_namespace(self) -> int:
        """For a call whose key has no number of its own among its caller's."""
        self._numbers[""] += 1
        return self._numbers[""] - 1

    def _note_taken(self, match: Match) -> Match:
        self._taken.add(match.key)
        if match.earlier and match.key in (line := self._line_of(match.earlier)).untaken:
            line.untaken.remove(match.key)
            line.reached = match.position
        return match

    def _find_equal(self, plan: Plan, digest: str, keeps_steps: bool) -> Match | None:
        if match := self._first_untaken(self._by_digest.get((keeps_steps, digest))):
            return match
        # A deploy may have changed the graph.
        _, _, input = digest.partition(":")
        for kept, graph in list(self._lines):
            match = self._first_untaken(self._by_digest.get((kept, f"{graph}:{input}")))
            if kept != keeps_steps or match is None or match.earlier is None:
                continue
            if match.earlier.graph not in ("", UNNAMED, plan.name) and self._has_finished(match.earlier):
                continue  # agents all have the same nodes, and one's result is not another's
            if self._may_fit(plan, match.earlier, same_input=True):
                return match
        return None

    def _first_untaken(self, matches: deque[Match] | None) -> Match | None:
        while matches and matches[0].key in self._taken:
            matches.popleft()
        return matches[0] if matches else None

    def _next_in_line(self, plan: Plan, keeps_steps: bool) -> Subgraph | None:
        return next((call for line in self._lines_of(plan, keeps_steps) if (call := line.next())), None)

    def _line_of(self, call: Subgraph) -> _Line:
        return self._lines[call.frame is not None, call.input.partition(":")[0]]

    def _lines_of(self, plan: Plan, keeps_steps: bool) -> list[_Line]:
        """That of this very graph, or else those of graphs that may be older versions of it."""
        if not self._lines:
            return []
        if own := self._lines.get((keeps_steps, plan.shape)):
            return [own]
        return [
            line
            for (kept, _), line in self._lines.items()
            if kept == keeps_steps and line.latest
            if self._may_fit(plan, next(iter(line.latest.values())), same_input=False)
        ]

    def _has_finished(self, call: Subgraph) -> bool:
        frame = self._log.fold.frame_of(call) if self._log else None
        return frame is not None and frame.has_input and not frame.tasks

    def _is_asking(self, call: Subgraph) -> bool:
        frame = self._log.fold.frame_of(call) if self._log else None
        if frame is None:  # its questions are kept with its caller's, where some cannot be told apart
            return bool(self._progress.asked)
        return any(task.progress and task.progress.asked for task in frame.tasks.values())

    def _may_fit(self, plan: Plan, call: Subgraph, *, same_input: bool) -> bool:
        """Whether a recorded call may be of an older version of this graph, rather than of another graph."""
        frame = self._log.fold.frame_of(call) if self._log else None
        if frame is None:
            return same_input or call.frame is not None
        if frame.tasks and same_input:  # if a pending node is missing, loading will say so
            return True
        nodes = {*frame.writers, *(task.node for task in frame.tasks.values())} - {START}
        return any(loading.find_node(plan, name) for name in nodes)

    def _new_key(self, stem: str) -> str:
        while (key := f"{stem}>{self._numbers[stem]}") in self._used_keys:
            self._numbers[stem] += 1
        self._used_keys.add(key)
        return key
