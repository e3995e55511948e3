"""`retoma run`."""

from typing import Annotated

import typer

from retoma.cli import _options as options


def run(
    target: options.Target,
    input: options.Input = "{}",
    thread: options.Thread = None,
    context: options.Context = None,
    restart: Annotated[
        bool, typer.Option("--restart", help="Drop an unfinished thread's pending work, and take this input.")
    ] = False,
    durability: options.Durability = options.Durable.SYNC,
    max_model_calls: options.MaxModelCalls = None,
    max_tokens: options.MaxTokens = None,
    max_usd: options.MaxUsd = None,
    max_seconds: options.MaxSeconds = None,
    max_steps: options.MaxSteps = None,
    db: options.Db = options.DEFAULT_DB,
    json: options.Json = False,
) -> int:
    """Run a graph on a thread, and print its final state.

    TARGET names a builder, a compiled graph or a function that returns one.
    """
    from retoma import _loading
    from retoma.cli._database import Database
    from retoma.cli._running import new_thread_id, run_thread
    from retoma.graph._inside import input_by_name

    value, shared = options.read_input(input), options.read_context(context)
    recorded = _loading.absolute(target)
    graph = _loading.load(target)
    if isinstance(value, dict):  # so that it is checked, by key, before it is recorded
        value = input_by_name(graph, value)
    with Database(db, create=True) as database:
        database.remind_of_context(context)
        return run_thread(
            graph,
            value,
            database,
            thread or new_thread_id(),
            target=recorded,
            restart=restart,
            limits=options.limits(max_model_calls, max_tokens, max_usd, max_seconds, max_steps),
            durability=durability.value,
            context=shared,
        )
