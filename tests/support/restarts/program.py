"""A plan as the code that one start has deployed.

Each call has a label, which says what work it is, and a spelling, which says how the code put it this time.
Every result and answer names the label that it was made for. Labels reach a function through a context
variable, so the runtime cannot use them to tell calls apart.

A node's program is written once, as a coroutine. In a sync node it never waits, so one `send` runs it.
"""

import asyncio
import operator
import os
import threading
from concurrent import futures
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field, make_dataclass
from typing import Annotated, TypedDict

from retoma import START, StateGraph, effect, idempotency_key
from retoma.func import entrypoint, task
from retoma.types import Send, interrupt

CALL = ContextVar("call", default=None)
WAIT_SECONDS = 20


class Job(TypedDict, total=False):
    job: str
    stamp: int | None
    within: list


class Log(TypedDict, total=False):
    log: Annotated[list, operator.add]


class State(Job, Log):
    pass


class Down(Exception):
    """A service that the node can do without."""


@dataclass
class Call:
    label: str
    kind: str
    node: str
    name: str
    order: str  # the argument
    stamp: int | None  # an argument that differs with each start
    within: list  # the calls around it, outermost first
    function: object = None
    is_recorded: bool = True
    is_down: bool = False
    held_until: threading.Event | None = None

    @property
    def spelling(self):
        return [self.name, self.order, None if self.kind == "keyed" else self.stamp]

    def describe(self):
        own = {"label": self.label, "node": self.node, "name": self.name, "spelling": self.spelling}
        return {**own, "kind": self.kind, "within": self.within, "is_recorded": self.is_recorded}


def finish(coroutine):
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("A sync node waited.")


@contextmanager
def making(call):
    token = CALL.set(call)
    try:
        yield
    finally:
        CALL.reset(token)


class Deploy:
    def __init__(self, plan, world, folder):
        self.plan, self.world, self.folder = plan, world, folder
        self.nodes_running = []  # a sync node may outlive its run

    def compile(self, saver, *, strict):
        # Only when it is set, so that a release without strict= can be put to the same test.
        return self.graph(self.plan.graph, checkpointer=saver, **({"strict": True} if strict else {}))

    def graph(self, graph, output=State, name=None, **options):
        if graph.is_entrypoint:
            return entrypoint(**options)(self._action(graph.layers[0][0]))
        builder, previous = StateGraph(State, input_schema=Job, output_schema=output), START
        for depth, layer in enumerate(graph.layers):
            for node in layer:
                builder.add_node(node.name, self.graph(node.graph, Log) if node.graph else self._action(node))
                if node.sends:
                    sends = [Send(node.name, {"job": f"s{number}"}) for number in range(node.sends)]
                    builder.add_conditional_edges(previous, lambda _, sends=sends: sends)
                else:
                    builder.add_edge(previous, node.name)
            if depth + 1 < len(graph.layers):
                previous = f"after{depth}"
                builder.add_node(previous, lambda _: None)
                for node in layer:
                    builder.add_edge(node.name, previous)
        return builder.compile(name=name, **options)

    def _action(self, node):
        loops = [Loop(self, node, step) for step in node.steps]
        if self.plan.kind == "reordered":
            self.plan.dice(node.name, self.world.start).shuffle(loops)

        def blocking(state):
            return finish(self._run(node, loops, state))

        async def awaitable(state):
            return await self._run(node, loops, state)

        action = awaitable if node.is_async else blocking
        action.__name__ = action.__qualname__ = node.name
        return action

    async def _run(self, node, loops, state):
        world, job, within = self.world, state["job"], state.get("within", [])
        site = f"{job}/{node.name}"
        left = threading.Event()
        self.nodes_running.append(left)
        try:
            work = [(loop, loop.calls(site, within)) for loop in loops]
            script = [[call.label, *call.spelling] for _, calls in work for call in calls]
            caller = CALL.get() and CALL.get().describe()
            world.note("enter", site=site, node=node.name, within=within, script=script, caller=caller)
            await _wait_for_its_turn(CALL.get(), node.is_async)
            world.moment()
            results = [await loop.run(site, calls) for loop, calls in work]
            world.note("leave", site=site, results=results)
            world.moment()
            return {"job": job, "log": [[site, results]]} if within else {"log": [[site, results]]}
        finally:
            left.set()


class Loop:
    """One step of a node's program, with the functions that it calls."""

    def __init__(self, deploy, node, step):
        self.deploy, self.world, self.node, self.step = deploy, deploy.world, node, step
        self.dice = deploy.plan.dice(step.name, self.world.start)
        is_changed = self.world.start >= step.since
        self.name = f"{step.name}_new" if step.twist == "renamed" and is_changed else step.name
        self.is_async = node.is_async and step.twist not in ("pool", "thread")
        self.spelt = self.dice.choice(["by place", "by name", "with default"])
        fields = [("number", str)]
        if step.twist == "respelled" and is_changed:
            fields.append(("note", str, field(default="")))
        self.order_class = make_dataclass("Order", fields, namespace={"__module__": "shop"})
        module = self.dice.choice(["shop", "billing", "__main__"]) if step.twist == "moved" else "shop"
        if step.call == "subgraph":
            if step.graph.is_entrypoint:  # it is named after its function
                self.name = step.graph.layers[0][0].name
            self.function = deploy.graph(step.graph, name=step.name)
        elif step.call == "question":
            self.function = interrupt
        elif step.twist == "twins":
            self.twins = {item: self._define(self.name, f"service_{item}", step.call) for item in step.items}
        else:
            self.function = self._define(self.name, module, step.call)
        if step.call == "nested":
            self.inner = self._define(f"{step.name}_inner", module, "effect")
        if step.twist == "race":
            self.book = self._define(f"{step.name}_book", module, "effect")

    # The services

    def _define(self, name, module, kind):
        def blocking(order, stamp=None):
            return finish(self._serve())

        async def awaitable(order, stamp=None):
            return await self._serve()

        function = awaitable if self.is_async else blocking
        function.__name__ = function.__qualname__ = name
        function.__module__ = module
        if kind == "task":
            return task(function)
        key = (lambda order, stamp=None: order) if kind == "keyed" else None
        return effect(function, key=key, on_doubt="ask" if kind == "ask" else "retry")

    async def _serve(self):
        call, world = CALL.get(), self.world
        if call.is_down:
            raise Down
        await _wait_for_its_turn(call, self.is_async)
        if call.kind == "nested":
            around = [*call.within, _outline(call)]
            name = f"{self.step.name}_inner"
            await self._make(
                Call(f"{call.label}/in", "effect", call.node, name, "x", None, around, self.inner)
            )
        world.moment()
        result = world.receipt(call.label)
        world.note("act", **call.describe(), result=result, key=_key())
        world.moment(may_fail=False)
        return result

    # Which calls this start makes

    def calls(self, site, within):
        step, start = self.step, self.world.start
        numbered = list(enumerate(step.items))
        if step.twist == "added" and start >= step.since:
            numbered.insert(self.deploy.plan.dice(step.name).randrange(len(numbered)), (9, "z"))
        if step.twist == "reordered":
            self.deploy.plan.dice(step.name, start).shuffle(numbered)
        calls = [self._call(f"{site}.{step.name}{item}{n}", item, within) for n, item in numbered]
        if step.twist == "shrinking":
            done = {act.label for act in self.world.acts()}
            done |= {outer["label"] for act in self.world.acts() for outer in act.within}
            calls = [call for call in calls if call.label not in done]
        return calls

    def _call(self, label, item, within):
        step, start = self.step, self.world.start
        stamp = start if step.twist == "volatile" or step.call == "keyed" else None
        call = Call(label, step.call, self.node.name, self.name, item, stamp, within)
        call.is_recorded = step.twist != "thread"
        if step.twist == "twins":  # one name and one argument, in several modules
            call.function, call.order = self.twins[item], "x"
            call.is_down = item == "a" and start <= step.since
        else:
            call.function = self.function
        return call

    # Making them

    async def run(self, site, calls):
        twist = self.step.twist
        if twist == "folder":
            self._read_the_folder()
        if twist == "fork":
            _fork_a_helper()
        if twist == "race":
            return await self._race(site, calls)
        if twist == "thread":
            return [self._in_a_thread(call) for call in calls]
        if not self.step.side_by_side:
            return [await self._make(call) for call in calls]
        if self.is_async:
            return list(await asyncio.gather(*map(self._make, calls)))
        with futures.ThreadPoolExecutor(self.deploy.plan.dice(self.step.name).randint(2, 3)) as pool:
            jobs = [self._submit(pool, call) for call in calls]
            if self.node.is_async:
                return list(await asyncio.gather(*map(asyncio.wrap_future, jobs)))
            return [job.result() for job in jobs]

    def _submit(self, pool, call):
        if self.step.twist == "pool":
            return pool.submit(finish, self._make(call))
        return pool.submit(copy_context().run, finish, self._make(call))

    def _in_a_thread(self, call):
        outcome = futures.Future()

        def work():
            try:
                outcome.set_result(finish(self._make(call)))
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=work).start()
        return outcome.result()

    async def _race(self, site, calls):
        """Book the first quote. Each start has its own fastest service."""
        decided = threading.Event()
        for call in self.dice.sample(calls, len(calls) - 1):
            call.held_until = decided
        arrived = []

        async def quote(call):
            try:
                await self._make(call, arrived.append)
            finally:
                decided.set()

        if self.is_async:
            await asyncio.gather(*map(quote, calls))
        else:
            with futures.ThreadPoolExecutor(len(calls)) as pool:
                for job in [pool.submit(copy_context().run, finish, quote(call)) for call in calls]:
                    job.result()
        name = f"{self.step.name}_book"
        booking = Call(
            f"{site}.{name}", "effect", self.node.name, name, arrived[0]["for"], None, calls[0].within
        )
        booking.function = self.book
        return [await self._make(booking)]

    async def _make(self, call, on_result=lambda _: None):
        try:
            with making(call):
                result = await self._invoke(call)
        except Down:
            return None
        on_result(result)  # at once: no runtime can order what the caller dawdles over
        self.world.note("got", **call.describe(), result=result)
        if call.kind == "question" and self.step.twist == "shrinking":  # the answer closes the matter
            self.world.note("act", **{**call.describe(), "kind": "closing"}, result=None, key=None)
        self.world.moment()
        return result

    async def _invoke(self, call):
        if call.kind == "question":
            return interrupt([call.label, call.stamp])
        if call.kind == "subgraph":
            job = {"job": call.label, "stamp": call.stamp, "within": [*call.within, _outline(call)]}
            output = await call.function.ainvoke(job) if self.is_async else call.function.invoke(job)
            return {"for": output["job"], "log": output["log"]}
        if self.step.twist != "respelled":
            result = call.function(call.order, call.stamp)
        elif self.spelt == "by place":
            result = call.function(self.order_class(call.order))
        elif self.spelt == "by name":
            result = call.function(order=self.order_class(call.order))
        else:
            result = call.function(self.order_class(call.order), stamp=None)
        if self.is_async:
            return await result
        return result.result() if call.kind == "task" else result

    def _read_the_folder(self):
        for path in self.deploy.folder.rglob("*"):
            with suppress(OSError):  # a folder, or a file that has gone
                path.read_bytes()
        self.world.visit_once()


async def _wait_for_its_turn(call, is_async):
    """In a race, all but the fastest wait until the caller has seen a result."""
    held_until = call and call.held_until
    if held_until and is_async:
        await asyncio.to_thread(held_until.wait, WAIT_SECONDS)
    elif held_until:
        held_until.wait(WAIT_SECONDS)
    elif is_async:
        await asyncio.sleep(0)


def _outline(call):
    return {"label": call.label, "node": call.node, "name": call.name, "spelling": call.spelling}


def _key():
    try:
        return idempotency_key()
    except RuntimeError:  # the call is not being recorded
        return None


def _fork_a_helper():
    if (helper := os.fork()) == 0:
        os._exit(0)
    os.waitpid(helper, 0)
