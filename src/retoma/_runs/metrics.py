"""The figures behind `/metrics`, for Prometheus.

The gauges are read from the queue at each scrape, so every replica gives the same. The counters are this
process's own. A hook counts what runs do here, and what a worker did is read from the journal as its run
ends.
"""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Collection, Iterator

from prometheus_client import CollectorRegistry, Counter, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from retoma._journal import records
from retoma._journal.backend import Backend
from retoma._journal.reader import Reader
from retoma._running.hooks import Hook
from retoma._runs.queue import Load, Queue
from retoma._runs.queued_run import QueuedRun, RunStatus
from retoma._runs.submitting import Job
from retoma._runs.thread_table import now
from retoma.errors import RetomaError

logger = logging.getLogger("retoma.server")

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_OPEN = ("pending", "running", "sleeping", "scheduled", "behind")
_ENDED = (RunStatus.SUCCESS, RunStatus.ERROR, RunStatus.INTERRUPTED)


class Metrics(Hook, Collector):
    def __init__(self, backend: Backend, queue: Queue, graphs: Collection[str]) -> None:
        self._backend, self._queue, self._graphs = backend, queue, graphs
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self._ended = self._counter("runs_ended", "Runs that have ended.", "graph", "status")
        self._retries = self._counter("retries", "Attempts that failed, and were to be made again.")
        self._tokens = self._counter("tokens", "Tokens of model calls.", "model", "direction")
        self._cost = self._counter("cost_usd", "The cost of model calls whose price is known.", "model")
        for graph in graphs:  # a series that appears with its first event has no rate for it
            for status in _ENDED:
                self._ended.labels(graph, status.value)

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(name, text, labels, namespace="retoma", registry=self._registry)

    def text(self) -> bytes:
        """This blocks."""
        return generate_latest(self._registry)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        runs = GaugeMetricFamily("retoma_runs", "Runs that have not ended.", labels=["graph", "status"])
        depth = GaugeMetricFamily("retoma_queue_depth", "Runs that wait for their turn.", labels=["graph"])
        age = GaugeMetricFamily("retoma_queue_age_seconds", "The longest of those waits.", labels=["graph"])
        found = {(load.graph, load.status): load for load in self._queue.load()}
        for graph in sorted({*self._graphs, *(graph for graph, _ in found)}):
            loads = [found.get((graph, status), Load(graph, status)) for status in _OPEN]
            for load in loads:
                runs.add_metric([graph, load.status], load.runs)
            depth.add_metric([graph], sum(load.waiting for load in loads))
            since = [load.since for load in loads if load.waiting]
            age.add_metric([graph], max(0, now() - min(since)) / 1e6 if since else 0)
        yield from (runs, depth, age)

    def noted(self, record: records.Record) -> None:
        if isinstance(record, records.Usage):
            model = record.model or "unknown"
            self._tokens.labels(model, "input").inc(max(record.input_tokens, 0))
            self._tokens.labels(model, "output").inc(max(record.output_tokens, 0))
            self._cost.labels(model).inc(max(record.usd or 0, 0))
        elif isinstance(record, records.Failed) and record.outcome == "retry":
            self._retries.inc()

    def run_ended(self, run: QueuedRun, on_fleet: bool) -> None:
        self._ended.labels(run.graph, run.status.value).inc()
        if on_fleet and run.job:
            asyncio.get_running_loop().run_in_executor(None, self._note_records, run.job)

    def _note_records(self, job: Job) -> None:
        try:
            reader = Reader.open(self._backend, job.thread_id)
            if reader and (ticket := job.ticket(reader.fold_until())):
                for entry in reader.entries(reader.fold_until(job.seq), ticket.ended):
                    self.noted(entry.record)
        except RetomaError as error:
            logger.warning("The metrics lack a run of thread %r: %s", job.thread_id, type(error).__name__)
