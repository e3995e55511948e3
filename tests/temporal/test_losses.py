"""The count of lost workers, as a real Temporal carries it from one attempt to the next."""

from datetime import timedelta

import pytest

pytest.importorskip("temporalio")

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.worker import Worker

from retoma.checkpoint.memory import InMemorySaver
from retoma.graph import START, StateGraph
from retoma.temporal._losses import Losses


@workflow.defn(sandboxed=False)
class Retrying:
    @workflow.run
    async def run(self) -> None:
        at_once = RetryPolicy(initial_interval=timedelta(milliseconds=1), backoff_coefficient=1)
        await workflow.execute_activity(
            "turn", start_to_close_timeout=timedelta(minutes=1), retry_policy=at_once
        )


def test_only_attempts_that_vanish_with_no_commit_add_up(temporal):
    graph = StateGraph(dict).add_node("n", dict).add_edge(START, "n").compile(InMemorySaver())
    fates, counts = ["lost", "lost", "busy", "commits and is lost", "done"], []

    def position():
        thread = graph.checkpointer._backend.thread("t")
        return thread.seq if thread else 0

    async def main(client):
        @activity.defn(name="turn")
        async def turn():
            losses, fate = Losses(), fates[len(counts)]
            counts.append(await losses.count(client, position))
            if fate == "busy":
                losses.withdraw()
            elif "commits" in fate:
                await graph.ainvoke({}, {"thread_id": "t"})
            if fate != "done":
                raise RuntimeError(fate)

        async with Worker(client, task_queue="losses", workflows=[Retrying], activities=[turn]):
            await client.execute_workflow(Retrying.run, id="losses", task_queue="losses")

    temporal.ask(main)
    assert counts == [0, 1, 2, 2, 1]
