"""Seeded graphs that are stopped and started until they end, and whose restarts need not retrace their steps.

    plans    what a seed means: a graph, a small program for each node, a durability mode
    world    the record of what happened, which outlives every process, and the accidents that stop a start
    program  a plan as real nodes, effects, tasks and questions, with the public API alone
    starts   one forked process for each start, until the thread ends
    oracle   what the record may not show

To look at one seed, or to try many: `PYTHONPATH=tests python -m support.restarts --help`.
"""
