"""Speaking up before a restarted node stores the same memory under a second random key.

`store.put(namespace, uuid4(), value)` in a node's own code is the usual way to keep a memory, and a restart
draws another key. The two cannot be merged, since equal values under two UUIDs may well be two records.
So the key is journaled, as the result of an effect that does nothing, and a restart compares it.
"""

from __future__ import annotations

from uuid import UUID

from retoma._common.current import CURRENT
from retoma._io.drivers import Program
from retoma._journal.codec import fingerprint
from retoma._running.effect import EffectCall, Rules
from retoma._running.scope import Scope
from retoma.graph._durable_models import is_journaled, is_node_code
from retoma.store.base import PutOp
from retoma.store.base._watching import WATCHERS

_RULES = Rules("store.put", has_key=True, can_race=False)


def _watch(op: PutOp) -> Program[None] | None:
    scope: Scope | None = CURRENT.get()
    if scope and is_node_code(scope) and is_journaled(scope) and _is_random(op.key):
        return _compare_keys(scope, op)
    return None


def _is_random(key: str) -> bool:
    try:
        return UUID(key).version == 4
    except ValueError:
        return False


def _compare_keys(scope: Scope, op: PutOp) -> Program[None]:
    def this_key(_: Scope) -> Program[str]:
        yield from ()
        return op.key

    item = fingerprint((op.namespace, op.value), lenient=True)
    first_key = yield from EffectCall(scope, _RULES, item).perform(this_key)
    if first_key != op.key:
        scope.doubt(
            f"Node {scope.task.name!r} restarted, and puts under the key {op.key!r} in {op.namespace!r} what "
            f"it had put under {first_key!r}, so the store may hold it twice. Make the key from the item or "
            "the tool call's id, or do the put in a tool or an effect."
        )


WATCHERS.append(_watch)
