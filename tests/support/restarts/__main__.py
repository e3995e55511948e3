"""Runs seeds, and prints one line of JSON for each: its figures and its faults."""

import argparse
import json
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from support.restarts.oracle import Oracle
from support.restarts.plans import MODES, Plan
from support.restarts.starts import Trial, warm_up


def judge(seed, *, verbose, lenient, judge_as):
    began = time.monotonic()
    plan = Plan(seed)
    plan.strict &= not lenient
    with tempfile.TemporaryDirectory() as folder:
        events = Trial(plan, Path(folder)).run()
    if verbose:
        print(plan.graph, *map(vars, events), sep="\n", file=sys.stderr)
    oracle = Oracle(plan, events, judge_as or plan.mode)
    figures = Counter(event.outcome for event in events if event.what == "end")
    figures.update(event.what for event in events if event.what in ("begin", "act", "answer", "warning"))
    figures["killed"] = len(oracle.killed)
    figures["seconds"] = round(time.monotonic() - began, 2)
    about = {"seed": seed, "kind": plan.kind, "mode": plan.mode, "strict": plan.strict}
    return {**about, "figures": figures, "faults": oracle.faults}


parser = argparse.ArgumentParser(prog="python -m support.restarts", description=__doc__)
parser.add_argument("seeds", nargs="*", type=int, help="by default, one on each line of standard input")
parser.add_argument("--verbose", action="store_true", help="print the plan and all that happened")
parser.add_argument("--lenient", action="store_true", help="never compile with strict=True")
parser.add_argument("--judge-as", choices=MODES, help="hold every run to the guarantee of this mode")
options = vars(parser.parse_args())
seeds = options.pop("seeds") or map(int, sys.stdin)
warm_up()
for seed in seeds:
    print(json.dumps(judge(seed, **options)), flush=True)
