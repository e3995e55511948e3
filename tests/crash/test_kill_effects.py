"""`kill -9` in nodes that make three effects each."""

import random
from collections import defaultdict

import pytest
from support import paying
from support.driving import config
from support.killing import child, trials

from retoma import open_checkpointer
from retoma.types import Command


def keys_by_call(marks):
    keys = defaultdict(list)
    for _, call, key in (line.split() for line in marks if line.startswith("call ")):
        keys[call].append(key)
    return keys


def finish(drive, app, made):
    """Resume, answering each doubt as a person who looked it up would. Also gives the number of doubts."""
    result, asked = drive.invoke(app, None, config()), 0
    call_of = {keys[0]: call for call, keys in made.items()}
    while doubts := result.get("__interrupt__"):
        calls = {doubt.id: call_of.get(doubt.value["idempotency_key"]) for doubt in doubts}
        answers = {id: {"result": call} if call else "retry" for id, call in calls.items()}
        result, asked = drive.invoke(app, Command(resume=answers), config()), asked + len(doubts)
    return result, asked


@pytest.mark.parametrize("seed", trials(4))
def test_no_committed_effect_repeats_and_one_in_flight_keeps_its_key_or_asks(tmp_path, seed, record_property):
    chance, db = random.Random(seed), tmp_path / "runs.db"
    driver, durability = ("sync", "async")[seed % 2], ("sync", "async")[seed // 2 % 2]
    with child(paying.__file__, "shop", db, driver, durability) as victim:
        victim.wait_for(chance.randrange(1, 2 * len(paying.CALLS)))
        before = victim.kill(after=chance.uniform(0, 0.002))

    after, made = [], keys_by_call(before)
    with open_checkpointer(db) as saver:
        app = paying.shop(saver, after.append, is_async=driver == "async")
        result, asked = finish(paying.DRIVERS[driver], app, made)

    assert result == {"log": paying.CALLS}
    keys = keys_by_call(before + after)
    assert sorted(keys) == sorted(paying.CALLS)
    assert len({key for used in keys.values() for key in used}) == len(paying.CALLS)
    repeated = [call for call, used in keys.items() if len(used) > 1]
    for call in repeated:
        assert call not in paying.ASKS and f"returned {call}" not in before
        assert keys[call] == made[call] * 2
    record_property("repeated", len(repeated))
    record_property("asked", asked)
