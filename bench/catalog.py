"""Every workload: who runs it, at what size, for how many rounds, and against what target."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from bench import (
    agents,
    crowd,
    encryption,
    growth,
    inspector,
    limits,
    memory,
    peers,
    postgres,
    serving,
    sleepers,
    workloads,
)
from bench.trial import Measurement


class Side(NamedTuple):
    """One contender. Its figures are divided by those of the workload's first side."""

    name: str
    measurement: Measurement
    size: int
    needs: tuple[str, ...] = ()
    """Modules or programs without which it is skipped."""
    at_least: Mapping[str, float] = {}
    at_most: Mapping[str, float] = {}
    """Bounds on that ratio, by figure."""
    hooked: bool = False
    """It runs under `retoma.install()`."""

    @property
    def package(self) -> str:
        return "langgraph" if self.name == LANGGRAPH else "retoma"


class Workload(NamedTuple):
    name: str
    about: str
    rounds: int
    sides: tuple[Side, ...]


LANGGRAPH, SMALL, LARGE = "LangGraph", "small", "large"
ALLOWED = "allowed"
ENCRYPTED = "encrypted"
NO_JOURNAL = "no checkpointer"
FLOORS = ("bare loop", "bare commit", "bare route", NO_JOURNAL)

_LANGGRAPH_NEEDS = ("langgraph.graph", "langgraph.checkpoint.sqlite")
_PAGES = ("newest page of history", "middle page of history", "page of threads", "page of paused threads")
# Growth with the square of the work, or a read that scans everything, would give 10.
_GROWTH_LIMITS = {
    **dict.fromkeys(("time", "CPU time", "peak memory", "disk"), 1.5),
    **dict.fromkeys(_PAGES, 3.0),
    **dict.fromkeys(("process size", "live allocations"), 1.2),
}


def versus(
    name: str,
    about: str,
    measurement: Measurement,
    *,
    size: int,
    target: float,
    rounds: int = 5,
    figure: str = "time",
    needs: tuple[str, ...] = (),
    others: tuple[Side, ...] = (),
    also_unjournaled: bool = False,
) -> Workload:
    """A workload on which LangGraph's figure must be at least `target` times retoma's."""
    ours = Side("retoma", measurement, size, needs)
    theirs = Side(LANGGRAPH, measurement, size, _LANGGRAPH_NEEDS + needs, at_least={figure: target})
    if also_unjournaled:
        others = (*others, ours._replace(name=NO_JOURNAL))
    return Workload(name, about.format(size), rounds, (ours, theirs, *others))


def on_postgres(name: str, about: str, graph: Measurement, dbos: Measurement, *, size: int) -> Workload:
    """A workload that must take LangGraph and DBOS at least twice as long as retoma."""
    needs, target = postgres.NEEDS, {"time": 2.0}
    sides = (
        Side("retoma", graph, size, needs),
        Side(LANGGRAPH, graph, size, (*needs, "langgraph.checkpoint.postgres"), at_least=target),
        Side("DBOS", dbos, size, (*needs, "dbos"), at_least=target),
    )
    return Workload(name, about.format(size), 3, sides)


def growing(
    name: str, unit: str, measurement: Measurement, *, size: int, rounds: int = 1, needs: tuple[str, ...] = ()
) -> Workload:
    """A workload that must cost no more a unit at `size` than at a tenth of it."""
    small = Side(SMALL, measurement, size // 10, needs)
    large = Side(LARGE, measurement, size, needs, at_most=_GROWTH_LIMITS)
    return Workload(name, f"{small.size:,} against {size:,} {unit}", rounds, (small, large))


def unchanged(workload: Workload) -> Workload:
    """The same workload as a LangGraph program, which retoma's sides run under the import hook."""
    sides = [
        side._replace(hooked=side.name != LANGGRAPH, needs=side.needs + agents.NEEDS)
        for side in workload.sides
    ]
    return workload._replace(sides=tuple(sides))


# fmt: off
_AGENTS = tuple(map(unchanged, (
    versus("create_agent", "A turn of `create_agent`, of {:,} that each call a tool, on SQLite",
           agents.tool_turns, size=100, target=2.5, rounds=3, also_unjournaled=True),
    versus("middleware", "The same, with three of LangChain's middleware",
           agents.with_middleware, size=100, target=2.8, rounds=3, also_unjournaled=True),
    versus("long_chat", "One more turn after {:,} messages, on SQLite",
           agents.one_more_turn, size=2000, target=8, rounds=3),
    versus("tokens", "A streamed token, of {:,}",
           agents.tokens, size=20_000, target=1.1, rounds=3),
    versus("dict_state", "A step of {:,} that each add to a dict through a reducer, in memory",
           agents.growing_dict, size=4000, target=12, rounds=3, also_unjournaled=True),
    growing("grow_turns", "turns of `create_agent`", agents.tool_turns, size=1000),
    growing("grow_middleware", "turns with middleware", agents.with_middleware, size=1000),
    growing("grow_long_chat", "messages before one more turn", agents.one_more_turn_by_message, size=20_000),
    growing("grow_tokens", "streamed tokens", agents.tokens, size=50_000),
    growing("grow_dict", "steps that add to a dict", agents.growing_dict, size=4000),
)))

_IN_MEMORY = (
    versus("import", "Import, build and run a graph of one node",
           workloads.first_run, size=1, target=10),
    versus("chain", "20 runs of {:,} nodes in a line, with no checkpointer",
           workloads.chain, size=100, target=30),
    versus("loop_memory", "A loop of {:,} steps, in memory",
           workloads.loop_memory, size=1000, target=20, also_unjournaled=True,
           others=(Side("Burr", peers.burr_loop_memory, 1000, ("burr",)),
                   Side("bare loop", peers.bare_loop, 1000))),
    versus("fan_out", "{:,} Sends to an async node, in memory",
           workloads.fan_out, size=1000, target=10),
    versus("fan_out_threads", "{:,} Sends to a sync node, in memory",
           workloads.fan_out_threads, size=1000, target=5),
    versus("subgraphs", "{:,} subgraphs of 5 nodes, in memory",
           workloads.subgraphs, size=100, target=15, also_unjournaled=True),
    versus("concurrent", "{:,} async runs of 10 steps at once, in memory",
           workloads.concurrent, size=200, target=15, also_unjournaled=True),
)

_ON_SQLITE = (
    versus("loop_sqlite", "A loop of {:,} steps, on SQLite",
           workloads.loop_sqlite, size=500, target=2.5,
           others=(Side("Burr", peers.burr_loop_sqlite, 500, ("burr",)),
                   Side("DBOS", peers.dbos_loop_sqlite, 500, ("dbos",)),
                   Side("bare commit", peers.bare_commit, 500, at_least={"time": 1 / 1.5}))),
    versus("chat_sqlite", "{:,} steps that each append 1 kB, on SQLite",
           workloads.chat_sqlite, size=1000, target=10, rounds=3,
           others=(Side("Burr", peers.burr_chat_sqlite, 1000, ("burr",)),
                   Side("DBOS", peers.dbos_chat_sqlite, 1000, ("dbos",)))),
    versus("chat_delta", "That chat, with LangGraph's opt-in DeltaChannel",
           workloads.chat_delta, size=1000, target=2.5, rounds=3),
    versus("chat_turns", "{:,} runs on one thread that each append 1 kB, on SQLite",
           workloads.chat_turns, size=300, target=3, rounds=3),
    versus("chat_bytes", "The file that a chat of {:,} steps leaves",
           workloads.chat_bytes, size=1000, target=150, rounds=1, figure="disk"),
    versus("read_state", "Read a chat of {:,} steps from a newly opened file",
           workloads.read_state, size=500, target=1, rounds=3),
    versus("agent", "{:,} turns of LangChain messages, each with a tool call, on SQLite",
           workloads.agent, size=500, target=3, rounds=1, needs=("langchain_core",)),
    versus("crowd_sqlite", "{:,} async runs of 10 steps at once, on one SQLite file",
           crowd.crowd_sqlite, size=1000, target=10, rounds=1),
)

_ON_POSTGRES = (
    on_postgres("loop_postgres", "A loop of {:,} steps, on Postgres",
                postgres.loop, postgres.dbos_loop, size=500),
    on_postgres("crowd_postgres", "{:,} runs of 20 steps at once, on Postgres",
                postgres.crowd, postgres.dbos_crowd, size=100),
)
# fmt: on

_GROWTH = (
    growing("grow_steps", "steps of a counter", growth.steps, size=10_000),
    growing("grow_chat", "steps that each append 1 kB", growth.chat, size=10_000),
    growing("grow_agent", "turns of the agent", growth.agent, size=2000, needs=("langchain_core",)),
    growing("grow_sends", "Sends to an async node", growth.sends, size=10_000, rounds=3),
    growing("grow_sync_sends", "Sends to a sync node", growth.sync_sends, size=10_000),
    growing("grow_subgraphs", "subgraph calls in one node", growth.subgraph_calls, size=5000),
    growing("grow_effects", 'effects with on_doubt="ask" in one node', growth.asking_effects, size=5000),
    growing("grow_threads", "threads finished by one process", growth.threads, size=100_000),
)

# A call starts a moment after its turn, so a second may hold one that belongs to the second before.
_WITHIN_THE_LIMIT = {"most calls in 1 s": 1 + 1 / limits.CALLS, "time for each call": 1.25}


def shared_limit(name: str, where: str, measurement: Measurement, needs: tuple[str, ...] = ()) -> Workload:
    """A workload whose processes must together keep to one limit, and get most of what it allows."""
    allowed = Side(ALLOWED, limits.allowed, 400, needs)
    ours = Side("retoma", measurement, allowed.size, needs, at_most=_WITHIN_THE_LIMIT)
    about = f"{limits.PROCESSES} processes share {limits.CALLS} calls a second, on {where}"
    return Workload(name, about, 1, (allowed, ours))


def sleeping(name: str, *, size: int) -> Workload:
    """A workload whose sleeping threads must cost a server next to nothing, and be woken on time."""
    allowed = Side(ALLOWED, sleepers.allowed, size, sleepers.NEEDS)
    bounds = dict.fromkeys(sleepers.ALLOWED, 1.0)
    ours = Side("retoma", sleepers.on_a_server, size, sleepers.NEEDS, at_most=bounds)
    return Workload(name, f"{size:,} threads asleep under an idle server, on SQLite", 1, (allowed, ours))


def large_state(name: str, *, size: int) -> Workload:
    """A workload that may take four times its state's size."""
    allowed = Side(ALLOWED, memory.allowed, size)
    ours = Side("retoma", memory.large_state, size, at_most=dict.fromkeys(memory.FIGURES, 1.0))
    return Workload(name, f"Memory for a state of {size} MB, on SQLite", 1, (allowed, ours))


_LIMITS = (
    large_state("large_state", size=50),
    shared_limit("limit_sqlite", "SQLite", limits.on_sqlite),
    shared_limit("limit_postgres", "Postgres", limits.on_postgres, postgres.NEEDS),
    sleeping("sleepers", size=100_000),
)


def with_and_without_a_key(
    name: str, about: str, measurement: Measurement, *, size: int, needs: tuple[str, ...] = ()
) -> Workload:
    sealed = Side(ENCRYPTED, encryption.with_a_key(measurement), size, ("cryptography", *needs))
    return Workload(name, about.format(size), 3, (Side("clear", measurement, size, needs), sealed))


# fmt: off
_ENCRYPTION = (
    with_and_without_a_key("sealed_loop", "A loop of {:,} steps, on SQLite",
                           workloads.loop_sqlite, size=500),
    with_and_without_a_key("sealed_chat", "{:,} steps that each append 1 kB, on SQLite",
                           encryption.chat, size=1000),
    with_and_without_a_key("sealed_read", "Read a chat of {:,} steps from a newly opened file",
                           workloads.read_state, size=500),
)
# fmt: on


def opening(name: str, about: str, measurement: Measurement, *, size: int) -> Workload:
    """A workload that the inspector must show in under a second."""
    allowed = Side(ALLOWED, inspector.allowed, size, inspector.NEEDS)
    ours = Side("retoma", measurement, size, inspector.NEEDS, at_most=dict.fromkeys(inspector.ALLOWED, 1.0))
    return Workload(name, about.format(size), 1, (allowed, ours))


_INSPECTOR = (
    opening("inspect_run", "The inspector opens a thread of {:,} steps", inspector.long_run, size=10_000),
    opening("inspect_chat", "The inspector opens a chat of {:,} messages", inspector.long_chat, size=2000),
    opening("inspect_list", "The inspector opens on {:,} threads", inspector.many_threads, size=100_000),
)


def served(
    name: str, about: str, ours: Measurement, floor: Measurement, *, size: int, shares: Mapping[str, float]
) -> Workload:
    """A workload on which the server must have these shares of its floor's speed."""
    bare = Side("bare route", floor, size, serving.NEEDS, at_least=shares)
    return Workload(name, about.format(size), 3, (Side("retoma", ours, size, serving.NEEDS), bare))


# fmt: off
_SERVER = (
    served("serve_runs", f"A short run over HTTP, of {{:,}} from {serving.CLIENTS} clients, on SQLite",
           serving.runs_on_retoma, serving.runs_on_the_floor, size=2000, shares={"time": 0.3}),
    served("serve_streams", f"A token over HTTP, of {{:,}} streams of {serving.TOKENS} at once, on SQLite",
           serving.streams_on_retoma, serving.streams_on_the_floor, size=50,
           shares={"time": 0.6, "first token": 0.5}),
    growing("grow_served", "short runs over HTTP", serving.runs_on_retoma, size=5000, needs=serving.NEEDS),
    growing("grow_streams", "streams at once", serving.streams_on_retoma, size=500, needs=serving.NEEDS),
    with_and_without_a_key("sealed_serve", "A short run over HTTP, of {:,}, on SQLite",
                           serving.runs_on_retoma, size=1000, needs=serving.NEEDS),
)
# fmt: on

# Another database gets a module of measurements, and a group of its own here.
_GROUPS = (_AGENTS, _SERVER, _IN_MEMORY, _ON_SQLITE, _ON_POSTGRES, _GROWTH, _LIMITS, _ENCRYPTION, _INSPECTOR)
WORKLOADS = {workload.name: workload for group in _GROUPS for workload in group}
