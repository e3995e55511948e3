"""Which record belongs to an effect call, in an attempt that may not retrace the steps of the last.

A call's key is a digest of its caller, its name, its arguments and its place among equal calls. Most
calls find their record, or their lack of one, by that key alone. The rest of this file is for restarts
that differ. A call takes, in this order:

1. a record of the same function with arguments that mean the same;
2. such a record of a function that has the same name, and may be this one after a move;
3. such a record under one of its aliases;
4. a new key. If a record that nobody has taken looks like this call, it may be about to act twice.

Every method is called with the run's lock held.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from retoma._journal import ids
from retoma._journal.progress import Effect
from retoma._running.identity import Identity, Origin, is_declared, is_importable
from retoma._running.scope import Scope

_Keys = dict[str, None]  # a set that keeps its order


class Match(NamedTuple):
    key: str
    doubt: str | None = None  # why the record may be another call's


class EffectKeys:
    """The effect calls of one attempt."""

    def __init__(self, scope: Scope) -> None:
        self._caller = scope.key
        self._node = scope.task.name
        self._progress = progress = scope.task.progress
        self._recorded = progress.effects_of(scope.key)
        self._origins = {key: Origin(*e.origin) for key, e in self._recorded.items() if e.origin}
        self._taken: set[str] = set()
        self._occurrences: defaultdict[tuple[str, str], int] = defaultdict(int)
        self._free: defaultdict[tuple[str, str], _Keys] = defaultdict(dict)  # by name and meaning
        self._given_back: defaultdict[tuple[str, str], dict[str, Origin | None]] = defaultdict(dict)
        # The records of work that a new call could repeat:
        self._acted_by_name: defaultdict[str, _Keys] = defaultdict(dict)
        self._acted_by_meaning: defaultdict[str, _Keys] = defaultdict(dict)
        self._acted_without_key: defaultdict[str, _Keys] = defaultdict(dict)  # by name
        # By the name and meaning of a finished call, the recorded calls that it was made inside:
        self._acted_within: dict[tuple[str, str], dict[str, Effect]] | None = None
        for key, effect in self._recorded.items():
            self._free[effect.name, effect.meaning][key] = None
            if effect.status != "failed" or key in progress.calls_by_caller:
                self._acted_by_name[effect.name][key] = None
                self._acted_by_meaning[effect.meaning][key] = None
                if effect.meaning and not effect.has_key:
                    self._acted_without_key[effect.name][key] = None

    def take(self, name: str, identity: Identity) -> Match:
        match = self._take_back(name, identity)
        if match is None and self._recorded:
            match = self._find_record(name, identity) or self._find_by_alias(identity)
        if match is None:
            match = Match(self._new_key(name, identity.exact))
        self._taken.add(match.key)
        if effect := self._recorded.get(match.key):
            self._free[effect.name, effect.meaning].pop(match.key, None)
            self._acted_by_name[effect.name].pop(match.key, None)
            self._acted_by_meaning[effect.meaning].pop(match.key, None)
            self._acted_without_key[effect.name].pop(match.key, None)
        return match

    def give_back(self, key: str, name: str, identity: Identity) -> None:
        """After a call has failed: the next equal call is this one again, under the same key.

        Otherwise the replay of a hand-written retry loop would repeat its first try, and never reach
        the one that succeeded.
        """
        self._given_back[name, identity.meaning][key] = identity.origin

    @property
    def has_records(self) -> bool:
        """Whether an earlier attempt made any call."""
        return bool(self._recorded)

    def is_taken(self, key: str) -> bool:
        return key in self._taken

    def lookalike(self, name: str, identity: Identity, *, by_name: bool, model_call: bool) -> Effect | None:
        """Work that was done before the restart, that nobody has taken, and that a new call may repeat."""
        acted = self._acted_by_name if by_name else self._acted_without_key
        for own in (name, *identity.aliases):
            if keys := acted.get(own):
                return self._recorded[next(iter(keys))]._replace(name=name)
        groups = [self._acted_by_meaning.get(identity.meaning) if identity.meaning else None]
        for old_name, keys in self._acted_by_name.items():
            if (
                keys
                and old_name not in (name, *identity.aliases)
                and self._may_be_renamed(self._recorded[next(iter(keys))], model_call)
            ):
                groups.append(keys)
        return next((self._recorded[next(iter(keys))] for keys in groups if keys), None)

    def has_untaken(self, name: str, meaning: str) -> bool:
        """Whether this caller made such a call before the restart, and has not made it since."""
        return any(self._recorded[key].name == name for key in self._acted_by_meaning.get(meaning, ()))

    def untaken_around(self, name: str, meaning: str) -> Effect | None:
        """A call that nobody has taken, inside which such a call was made."""
        if self._acted_within is None:
            self._acted_within = defaultdict(dict)
            for key, outer in self._recorded.items():
                for inner in self._finished_inside(key):
                    self._acted_within[inner.name, inner.meaning][key] = outer
        callers = self._acted_within.get((name, meaning), {})
        while callers and (key := next(iter(callers))) in self._taken:
            del callers[key]
        return next(iter(callers.values()), None)

    def _finished_inside(self, caller: str) -> Iterator[Effect]:
        for key, effect in self._progress.effects_of(caller).items():
            if effect.status == "finished":
                yield effect
            yield from self._finished_inside(key)

    @staticmethod
    def _may_be_renamed(old: Effect, model_call: bool) -> bool:
        return model_call if old.model_call else not is_declared(old.name)

    def _take_back(self, name: str, identity: Identity) -> Match | None:
        failed = self._given_back.get((name, identity.meaning), {})
        for key, origin in failed.items():
            if origin is None or identity.origin is None or origin.is_same_function(identity.origin):
                del failed[key]
                return Match(key)
        return None

    def _find_record(self, name: str, identity: Identity) -> Match | None:
        # Records of format 1 have no meaning, and are found by the key that either spelling would give.
        by_key = [self._next_key(name, identity.exact), self._next_key(name, identity.meaning)]
        second_best = None
        for candidates in (by_key, self._free.get((name, identity.meaning), ())):
            for key in candidates:
                if key not in self._recorded:
                    continue
                old, new = self._origins.get(key), identity.origin
                if old is None or new is None or _is_same_call(old, new):
                    return Match(key)
                if not _is_another_function(name, old, new):
                    match = Match(key, self._doubt(name, key, old, new))
                    if second_best is None or (second_best.doubt and not match.doubt):
                        second_best = match
        return second_best

    def _find_by_alias(self, identity: Identity) -> Match | None:
        """Its author has said that those calls were this function's, whichever code made them."""
        anonymous = identity._replace(origin=None)
        return next(filter(None, (self._find_record(alias, anonymous) for alias in identity.aliases)), None)

    def _doubt(self, name: str, key: str, old: Origin, new: Origin) -> str | None:
        if self._recorded[key].status == "failed" and key not in self._progress.calls_by_caller:
            return None  # it has nothing to hand over
        if (old.texts, old.numbers) != (new.texts, new.numbers):
            difference = "whose object or closure held other values"
        elif old.code != new.code or (not old.is_same_module(new) and is_declared(name, old.module)):
            difference = f"that was made by {old.module}.{old.qualname}"
        else:
            return None  # the same code under the same name, so it has only moved
        return (
            f"Node {self._node!r} restarted, and its call of {new.module}.{new.qualname} takes the record of "
            f"a call with the same arguments {difference}. If those are different calls, pass what tells "
            "them apart as an argument. If they are the same, say so with name= or key=."
        )

    def _next_key(self, name: str, arguments: str) -> str:
        """The first key for these arguments that this attempt has not taken."""
        while (
            key := effect_key(self._caller, name, arguments, self._occurrences[name, arguments])
        ) in self._taken:
            self._occurrences[name, arguments] += 1
        return key

    def _new_key(self, name: str, arguments: str) -> str:
        while (key := self._next_key(name, arguments)) in self._recorded:  # it is another function's
            self._occurrences[name, arguments] += 1
        return key


def effect_key(caller: str, name: str, arguments: str, occurrence: int) -> str:
    """Idempotency keys are made from this, so it must never change."""
    return ids.digest(f"{caller}/{name}/{arguments}/{occurrence}", 10)


def _is_same_call(old: Origin, new: Origin) -> bool:
    """Whatever a deploy has made of the function's body."""
    return old.is_same_module(new) and old._replace(module=new.module, code=new.code) == new


def _is_another_function(name: str, old: Origin, new: Origin) -> bool:
    """As `mail.send` is to `sms.send`: it cannot have moved if it is still where it was."""
    return not old.is_same_module(new) and is_importable(name, old.module)
