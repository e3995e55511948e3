"""Seeded graphs are killed, cancelled and redeployed until they end. `support.restarts` has the oracle."""

import json
from pathlib import Path

import pytest
from support import restarts
from support.killing import child, trials
from support.restarts.plans import KINDS, MODES, Plan

# A trial forks for each start, which is safe and quick only in a small process with no threads.
RUNNER = Path(restarts.__file__).with_name("__main__.py")
ONE_OF_EACH = len(KINDS) * len(MODES)


def verdict(runner, seed):
    print(seed, file=runner.process.stdin, flush=True)
    return json.loads(runner.process.stdout.readline())


@pytest.fixture(scope="module")
def runner():
    with child(RUNNER) as started:
        yield started


@pytest.mark.parametrize("seed", trials(ONE_OF_EACH))
def test_no_call_gets_anothers_result_and_nothing_repeats_unannounced(runner, seed, record_property):
    found = verdict(runner, seed)
    assert found["seed"] == seed
    assert found["faults"] == [], f"See it with: PYTHONPATH=tests python -m support.restarts --verbose {seed}"
    for name, figure in found["figures"].items():
        record_property(name, figure)


def test_the_first_seeds_have_each_kind_in_each_mode():
    assert len({(plan.kind, plan.mode) for plan in map(Plan, range(ONE_OF_EACH))}) == ONE_OF_EACH


def test_the_oracle_sees_that_exit_does_not_keep_the_guarantee_of_sync():
    seeds = [seed for seed in range(ONE_OF_EACH) if Plan(seed).mode == "exit"]
    with child(RUNNER, "--judge-as", "sync") as runner:
        faults = (fault for seed in seeds for fault in verdict(runner, seed)["faults"])
        assert any("had returned, and acted again" in fault for fault in faults)
