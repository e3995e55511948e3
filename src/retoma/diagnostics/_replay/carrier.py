"""What was recorded under an earlier version, as the graph's migrations and `renamed=` would leave it.

The run starts from a state that the engine has migrated, so each recorded state and Send that it is compared
with has to go the same way.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from retoma._engine.plan import Plan
from retoma._engine.versions.conversion import Conversion
from retoma._engine.versions.draft import Draft
from retoma._journal.frame import Encoded, Frame, StoredTask
from retoma._journal.records import Target


class Carrier:
    def __init__(self, plan: Plan, version: int, outer: Carrier | None) -> None:
        """`outer` is that of the graph which has this one as a node, and so shares keys with it."""
        shared = outer._renamed if outer else {}
        self._renamed: dict[str, str] = {
            **{old: new for old, new in shared.items() if new in plan.keys and old not in plan.keys},
            **plan.renamed_keys,
        }
        versions, migrations = range(version, plan.version), plan.migrations
        if outer and not versions and outer._conversion.plan.keys.keys() == plan.keys.keys():
            versions, migrations = outer._conversion.versions, outer._conversion.migrations
        self._conversion: Conversion = Conversion(plan, "", None, versions, migrations)
        self.changes_data = bool(self._renamed or self._conversion.steps)

    def carry(
        self, frame: Frame, targets: Mapping[int, Target]
    ) -> tuple[Mapping[str, Encoded], dict[int, Target]]:
        """A frame's values, and the tasks that are pending on them."""
        if not self.changes_data:
            return frame.values, dict(targets)
        pending = replace(frame, tasks={number: StoredTask(target) for number, target in targets.items()})
        draft = Draft(pending, self._conversion, self._renamed, drops_tasks=False)
        step = draft.migrate()
        carried = {number: task[0] for number, task in step.carried.items()} if step else {}
        return draft.state, {**targets, **carried}
