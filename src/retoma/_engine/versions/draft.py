"""A copy of a frame that is renamed and migrated in place, and then compared with the frame to make a step.

Keys are renamed first, so that a migration sees the same names whether or not a thread has run since the
renaming. They are renamed again at the end, for an old migration that still writes an old name.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import replace

from retoma._engine import loading, refusals, state
from retoma._engine.versions import writes
from retoma._engine.versions.conversion import Conversion, State
from retoma._journal import patch
from retoma._journal.codec import encode
from retoma._journal.frame import Frame, StoredTask
from retoma._journal.records import MIGRATION, Change, Step, Target
from retoma._threads.values import load
from retoma.constants import START


class Draft:
    def __init__(
        self, frame: Frame, conversion: Conversion, renamed: Mapping[str, str], *, drops_tasks: bool
    ) -> None:
        self._frame = frame
        self._conversion = conversion
        self._plan = conversion.plan
        self._renamed = renamed
        self._drops_tasks = drops_tasks
        self._before = {number: _pinned(frame, task) for number, task in frame.tasks.items()}
        self._tasks = {number: replace(task) for number, task in self._before.items()}
        self.state: State = {name: bytes(data) for name, data in frame.values.items()}
        self._reduced = {renamed.get(name, name) for name in frame.reduced}
        # What the earlier code's reducers made of the finished writes, if its run got to say:
        self._shown: State | None = None
        if frame.shown is not None and all(task.routed for task in self._writers()):
            self._shown = self._with_new_names({k: bytes(data) for k, data in frame.shown_values().items()})
        self._rename()

    def migrate(self) -> Step | None:
        """None if nothing has to change."""
        old_state = self.state
        if self._conversion.changes_state:
            self._convert_state()
        if not self._drops_tasks:
            for task in self._tasks.values():
                convert = self._conversion.target
                task.target = convert(task.target, old_state, required=task.writes is None)
                task.goto = [convert(target, old_state, required=True) for target in task.goto]
        self._rename()
        return self._as_step()

    def validate(self) -> None:
        """Refuse what a pydantic schema would. Once committed, a faulty migration could not be made again."""
        plan = self._plan
        if plan.make_state is None or "pydantic_core" not in sys.modules:
            return
        from pydantic_core import ValidationError

        pending = () if self._drops_tasks else self._tasks.values()
        names = {task.node for task in pending if task.writes is None and isinstance(task.target, str)}
        nodes = [node for name in names - {START} if (node := loading.find_node(plan, name))]
        values = {name: load(data) for name, data in self.state.items()}
        # A key may be unset for as long as no node needs it. Keys that are never stored are unset here.
        unstored = plan.untracked | plan.managed.keys()
        for read, needs_all in [(plan.make_state, False), *((node.read, True) for node in nodes)]:
            given = dict(values)
            state.start_values(plan, given)
            try:
                read(given)
            except ValidationError as error:
                faults = [
                    f"{'.'.join(map(str, fault['loc'])) or 'state'}: {fault['msg']}"
                    for fault in error.errors()
                    if not (fault["type"] == "missing" and len(fault["loc"]) == 1)
                    or (needs_all and fault["loc"][0] not in unstored)
                ]
                if faults:
                    raise self._conversion.refusal(
                        f"the result does not fit {error.title} ({'; '.join(faults[:5])})",
                        "Correct the migration, and run the thread again",
                    ) from None

    def state_with_writes(self) -> State:
        reduced = self._reduced if self._frame.lists_reducers else None
        return writes.applied(self._conversion, self.state, self._writers(), reduced, self._shown)

    def _writers(self) -> list[StoredTask]:
        return [task for task in self._tasks.values() if task.writes]

    def _convert_state(self) -> None:
        conversion, writers = self._conversion, self._writers()
        is_input = any(task.node == START for task in writers)
        if not writers or (is_input and self._drops_tasks):  # new input replaces input that was never taken
            self.state = conversion.state(self.state)
        elif is_input or (self._drops_tasks and not writes.are_in_conflict(writers, self._reduced)):
            # No task is left to read the state without these writes.
            self.state = conversion.state(self.state_with_writes())
            for task in writers:
                task.writes = ()
        else:
            goal = self.state_with_writes()
            self.state = writes.convert(conversion, self.state, writers, goal, self._with_new_names)

    # Renaming

    def _rename(self) -> None:
        renamed = self._renamed
        if not renamed:
            return
        self.state = self._with_new_names(self.state)
        for task in self._tasks.values():
            if task.writes:
                task.writes = [(renamed.get(name, name), data, forced) for name, data, forced in task.writes]
            task.target = self._renamed_in(task.target)
            task.goto = [self._renamed_in(target) for target in task.goto]

    def _with_new_names(self, state: State) -> State:
        moved = dict(state)
        for old, new in self._renamed.items():
            if old not in moved:
                continue
            data = moved.pop(old)
            # Code that has run with only one of the two names has given that key its starting value.
            if self._is_blank(new, moved.get(new)):
                moved[new] = data
            elif data != moved[new] and not self._is_blank(new, data):
                raise self._conversion.refusal(
                    f"it has values for both {old!r} and {new!r}, which renamed= makes one key",
                    "Leave that out of renamed=, and combine the two in a migration",
                )
        return moved

    def _is_blank(self, name: str, data: bytes | None) -> bool:
        key = self._plan.keys[name]
        return data is None or any(make and encode(make()) == data for make in (key.zero, key.default))

    def _renamed_in(self, target: Target) -> Target:
        """A Send's input is renamed in the keys that its node is declared to read."""
        if isinstance(target, str):
            return target
        name, data, timeout = target
        node, arg = loading.find_node(self._plan, name), load(data)
        if node is None or type(arg) is not dict:
            return target
        moves = {
            old: new
            for old, new in self._renamed.items()
            if old in arg and new not in arg and new in node.reads
        }
        if not moves:
            return target
        return name, encode({moves.get(key, key): value for key, value in arg.items()}), timeout

    # The step

    def _as_step(self) -> Step | None:
        frame, plan = self._frame, self._plan
        assert frame.checkpoint is not None
        changes: dict[str, Change] = dict.fromkeys(sorted(frame.values.keys() - self.state.keys()))
        for name, data in self.state.items():
            if data != frame.values.get(name):
                changes[name] = patch.smallest(frame.values.get(name), data)
        carried = {
            number: (task.target, task.writes, task.goto)
            for number, task in self._tasks.items()
            if task != self._before[number]
        }
        if not (changes or carried or frame.version != plan.version):
            return None
        if not self._drops_tasks and any(refusals.may_be_refused(frame, t) for t in frame.tasks.values()):
            raise self._conversion.refusal("an edit that came with an answer may yet be taken back")
        reduced = self._reduced
        if self._conversion.changes_state:  # a key that it has rewritten was meant to lose its reducer
            reduced = reduced - (changes.keys() - (plan.keys.keys() - plan.plain))
        return Step(
            frame.id,
            MIGRATION,
            frame.checkpoint.step,
            changes,
            list(frame.tasks),
            joins=frame.joins,
            deferred=frame.deferred,
            at_breakpoint=frame.at_breakpoint,
            writers=frame.writers,
            hidden=self._drops_tasks and bool(frame.tasks),  # nobody may go back to tasks left as they were
            reduced=None if reduced == set(frame.reduced) else sorted(reduced),
            version=plan.version,
            carried=carried,
        )


def _pinned(frame: Frame, task: StoredTask) -> StoredTask:
    """What a migration may change of a task, with whole values in place of patches."""
    whole = task.writes and [(name, frame.resolve(name, data), forced) for name, data, forced in task.writes]
    return StoredTask(task.target, whole, list(task.goto), task.routed)
