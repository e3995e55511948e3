"""One call of an effect: whether it has already happened, and the records that it leaves.

    EffectStarted is on disk  ->  the function runs  ->  EffectFinished is on disk  ->  the caller goes on

A restart that finds both records returns the result. One that finds only the first has a call *in
doubt*: it calls again under the same idempotency key, or asks a person. `effect_keys` decides which
records are this call's, `order` when it may return, and `overlap` that it never runs beside itself.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

from retoma._io.drivers import Program, Request
from retoma._journal import ids, prompts
from retoma._journal.codec import decode, encode
from retoma._journal.progress import Effect
from retoma._journal.records import EffectFinished, EffectStarted, Failed
from retoma._running import overlap, questions, replies, sending
from retoma._running.answers import Checked
from retoma._running.attempts import attempts
from retoma._running.effect_keys import EffectKeys
from retoma._running.identity import Identity
from retoma._running.order import FinishOrder
from retoma._running.scope import Scope, is_cut_off, is_fault
from retoma.errors import EffectMismatchError, GraphDrained, GraphInterrupt, RetomaError, SerializationError
from retoma.retry import RateLimit, RetryPolicy

Body = Callable[[Scope], Request | Program[Any]]
"""Given the scope of one attempt, the work to do in it."""

_KEEP_STABLE = (
    "Keep timestamps and random values out of its arguments, produce them in an effect, or identify the "
    "call with key=."
)


class Rules(NamedTuple):
    name: str
    policies: Sequence[RetryPolicy] = ()
    limit: RateLimit | None = None
    ask: bool = False  # in doubt, ask a person rather than call again
    model_call: bool = False
    is_task: bool = False
    has_key: bool = False  # its author has said what identifies a call
    can_race: bool = True  # its caller can see when it finishes, compared with other calls
    provider: str | None = None  # of a model, for observers
    tool_call: str | None = None  # the id of the tool call that it answers, for observers


class EffectCall:
    """Takes its key when it is made, so that the order of later threads and tasks cannot matter.

    `perform` must then be run, or `flight.end()` called.
    """

    replayed = finished = False
    start_may_lag = end_may_lag = False
    """These records need not wait for the disk, only for the operating system: see `Log.flush`."""
    changed_arguments: Callable[[], bool] | None = None
    """Says whether the call has written into its arguments."""
    on_unstorable: Callable[[SerializationError], None] | None = None
    """If set, a result that cannot be stored is reported to this, and returned all the same."""
    prompt: Callable[[Sequence[str]], bytes] | None = None
    """For a chat model: given the run's secrets, its prompt as the journal is to keep it."""
    arguments: tuple[Sequence[Any], Mapping[str, Any]] = ((), {})
    """For a replay to show. They are never stored."""
    _has_started = False
    _latest_attempt: Scope | None = None
    _running: overlap.RunningEffect | None = None  # the attempt that succeeded, until that is recorded

    def __init__(self, scope: Scope, rules: Rules, identity: Identity | str) -> None:
        self.scope = scope
        self.rules = rules
        self._identity = Identity.of(identity) if isinstance(identity, str) else identity
        run = scope.task.run
        if rules.ask and (run.log is None or run.durability == "exit"):
            raise RetomaError(
                f'Effect {rules.name!r} has on_doubt="ask", so its start must reach the disk before it acts. '
                'Compile the graph with a checkpointer, and do not use durability="exit".'
            )
        self._races = rules.can_race and (rules.is_task or not scope.is_own_worker())
        with run.lock:
            self._order = scope.part(FinishOrder)
            self._keys = scope.part(EffectKeys)
            self.key, self._doubt = self._keys.take(rules.name, self._identity)
        self._order.started(self.key)
        self.flight = scope.begin_call(f"Effect {rules.name!r}")

    def perform(self, body: Body) -> Program[Any]:
        try:
            return (yield from self.outcome(body))
        except GraphInterrupt:
            self.scope.halt()
            raise
        finally:
            self.flight.end()

    def outcome(self, body: Body) -> Program[Any]:
        """The recorded result, or else that of the work. The flight is left for the caller to end."""
        scope = self.scope
        work = self._outcome(body)
        for hook in scope.task.run.hooks:
            work = hook.effect(self, work)
        try:
            result = yield from work
            yield from self._order.hand_over(self.key, self.rules.name, races=self._races)
        except GraphInterrupt:
            raise
        except BaseException as error:
            with scope.task.run.lock:
                self._keys.give_back(self.key, self.rules.name, self._identity)
            if isinstance(error, GraphDrained):
                scope.end_in(error)
            raise
        replies.keep_if_a_reply(scope, result)
        return result

    def answered_in_its_place(self) -> str | None:
        """If this call once failed: another model that answered after it, whose reply nobody has taken."""
        task = self.scope.task
        with task.run.lock:
            own = task.progress.effects.get(self.key)
            if own is None or not own.has_failed:
                return None
            for key, other in task.progress.effects_of(self.scope.key).items():
                is_later_model = other.model_call and other.name != own.name and other.began > own.began
                if is_later_model and other.status == "finished" and not self._keys.is_taken(key):
                    return other.name
        return None

    def _outcome(self, body: Body) -> Program[Any]:
        task, rules = self.scope.task, self.rules
        if self._doubt:
            self.scope.doubt(self._doubt)
        found = yield from overlap.wait_for_earlier(task.run, self.key, rules.name, task.name)
        before = task.progress.effects.get(self.key)
        if before is None:
            if self._may_be_a_restart():
                yield from self._check_for_a_repeat()
        elif before.status == "finished":
            return self._replay(before)
        elif before.status == "started" and rules.ask and not found:
            found = self._ask_a_person(before)
        result = found[0] if before and found else (yield from self._call(body))
        yield from self._finish(result)
        return result

    def _replay(self, before: Effect) -> Any:
        self.replayed = True
        if before.changed_arguments:
            self.scope.doubt(
                f"Node {self.scope.task.name!r} restarted, and got the result of {self.rules.name!r}, but "
                "not what that call had written into its arguments. Have the effect return it instead."
            )
        if before.sent:
            sending.replay(self.scope, before.sent)
        return decode(before.result) if isinstance(before.result, bytes) else before.result[0]

    def _may_be_a_restart(self) -> bool:
        scope = self.scope
        has_callers = scope.parent or scope.task.caller  # whose records it would have to look at too
        return bool(has_callers or self._keys.has_records or scope.task.progress.questions)

    def _check_for_a_repeat(self) -> Program[None]:
        """A call with no record is about to act. Speak up if it looks like one that has acted already."""
        if self._races and (self._lookalike() or self._former_caller()):
            yield from self._order.wait_for_all()  # a call beside this one may yet take that record
        node, name = self.scope.task.name, self.rules.name
        if self.scope.is_own_worker() and self.scope.task.progress.questions:
            self.scope.part(questions.QuestionKeys).check_before_new_work(self.scope, name)
        earlier = self._lookalike()
        if earlier is None:
            if caller := self._former_caller():
                self.scope.doubt(
                    f"Node {node!r} restarted and called {name!r} as {caller} had called it before. If the "
                    "call has only moved, its work is done twice. Let the thread finish on the earlier code."
                )
            return
        if self.rules.ask and earlier.name == name:
            raise EffectMismatchError(
                f"Node {node!r} called effect {name!r} with other arguments than before it restarted, and "
                f"calling it could act twice. {_KEEP_STABLE}"
            )
        if earlier.name == name and self.prompt:
            self.scope.doubt(
                f"Node {node!r} restarted and asked the model {name!r} something other than before, so the "
                "same work may be paid for twice. If the prompt holds the time or a random value, produce "
                "that in an effect or keep it in the state."
            )
        elif earlier.name == name:
            self.scope.doubt(
                f"Node {node!r} restarted and called {name!r} with other arguments than an earlier call, "
                f"which may be the same work done twice. {_KEEP_STABLE}"
            )
        elif earlier.model_call and self.rules.model_call:
            self.scope.doubt(
                f"Node {node!r} restarted and called the model {name!r} before it had taken the reply of "
                f"{earlier.name!r}. If one replaces the other, that reply is paid for twice."
            )
        else:
            self.scope.doubt(
                f"Node {node!r} restarted and called {name!r} before it had taken the record of "
                f"{earlier.name!r}. If that was renamed, its work is done twice. A renamed effect keeps its "
                f"records with aliases=[{earlier.name!r}], or with name={earlier.name!r}."
            )

    def _lookalike(self) -> Effect | None:
        rules = self.rules
        with self.scope.task.run.lock:
            by_name = rules.ask or not rules.has_key
            return self._keys.lookalike(
                rules.name, self._identity, by_name=by_name, model_call=rules.model_call
            )

    def _former_caller(self) -> str | None:
        """Who made this very call before a deploy moved it into a task or a subgraph, or out of a task."""
        name, meaning = self.rules.name, self._identity.meaning
        if not meaning:
            return None
        with self.scope.task.run.lock:
            if around := self._keys.untaken_around(name, meaning):
                return repr(around.name)
            for outer in self.scope.outwards():
                if outer is not self.scope and outer.part(EffectKeys).has_untaken(name, meaning):
                    return f"node {outer.task.name!r}"
        return None

    def _ask_a_person(self, before: Effect) -> list[Any]:
        """The result that a person found out, in a list; or an empty list to call again."""
        question = {
            "question": f"Effect {self.rules.name!r} was cut off, and may or may not have happened. "
            'Answer "retry" to call it again, or {"result": value} if it did happen.',
            "effect": self.rules.name,
            "node": self.scope.task.name,
            "idempotency_key": ids.public_id(self.scope.task.run.seed, self.key),
        }
        verdict: list[Any] = questions.ask(self.scope, question, _VERDICT, f"{self.key}?doubt{before.starts}")
        return verdict

    def _call(self, body: Body) -> Program[Any]:
        task, rules = self.scope.task, self.rules
        try:
            attempt = partial(self._attempt, body)
            return (
                yield from attempts(
                    task, self.key, rules.name, rules.policies, rules.limit, attempt, self.scope
                )
            )
        except Exception as error:  # a cancellation is no Exception, and leaves the call in doubt
            yield from self._fail(error)
            raise

    def _attempt(self, body: Body, number: int) -> Program[Any]:
        task, name = self.scope.task, self.rules.name
        if number > 1:
            yield from overlap.wait_for_earlier(task.run, self.key, name, task.name)
        if self.scope.cut_off:  # it was waiting in a thread, and the node's next attempt will make this call
            self.scope.check_open(f"Effect {name!r}")
        if self._latest_attempt:
            sending.withdraw(self._latest_attempt)
        inner = self._latest_attempt = self.scope.child(self.key, name, number)
        inner.is_task = self.rules.is_task
        running = inner.running_effect = overlap.RunningEffect(task.run, self.key)
        cut_off = False
        try:
            yield from self._start()
            running.begin()
            result = yield from inner.guard(body(inner))
            running.result.append(result)
            return result
        except BaseException as error:
            cut_off = is_cut_off(error)
            raise
        finally:
            if cut_off:
                running.let_go()
            elif not running.result:
                running.end()
            else:
                self._running = running

    def _start(self) -> Program[None]:
        task, rules = self.scope.task, self.rules
        record = EffectStarted(
            *task.place,
            self.key,
            rules.name,
            self.scope.key,
            rules.model_call,
            rules.is_task,
            self._identity.meaning,
            self._identity.origin or (),
            rules.has_key,
        )
        log = task.run.log
        prompt = self.prompt(task.run.known_secrets()) if self.prompt and log else None
        with task.run.lock:  # checking and reserving are one act, so parallel tasks cannot overshoot
            if rules.model_call:
                task.check_budgets("model_calls")
                for budget in task.subgraph_budgets:
                    budget.charge(model_calls=1)
            if prompt and log and (frame := log.fold.frames.get(record.frame)):
                record = record._replace(prompt=prompts.shortest(frame.prompts, prompt))
            task.run.note(record, task.progress)
        self._has_started = True
        if sent := task.run.commit(urgent=True, may_lag=self.start_may_lag):
            yield sent

    def _finish(self, result: Any) -> Program[None]:
        try:
            if (stored := self._freeze(result)) is not None:
                changed = self.changed_arguments is not None and self.changed_arguments()
                record = EffectFinished(*self.scope.task.place, self.key, stored, changed, self._sent())
                yield from self._record(record)
        finally:
            if self._running:  # only now, so that a retry which waits for it finds the record
                self._running.end()
        self.finished = True

    def _sent(self) -> bytes | None:
        task = self.scope.task
        if not (task.sent and self._latest_attempt):
            return None
        try:
            return sending.stored(self._latest_attempt)
        except SerializationError as error:
            if task.run.log is None:
                return None
            raise SerializationError(
                f"Effect {self.rules.name!r} in node {task.name!r} ran, but what it wrote to the state "
                f"cannot be stored, so it stays in doubt. {error}"
            ) from None

    def _fail(self, error: Exception) -> Program[None]:
        task = self.scope.task
        if is_fault(error):
            yield from self._record(
                Failed(*task.place, self.key, self.rules.name, "failed", task.run.describe(error))
            )
            return
        effect = task.progress.effects.get(self.key)
        if self._has_started and effect and effect.status == "started":
            yield from self._record(Failed(*task.place, self.key, self.rules.name, "paused", None))

    def _record(self, record: EffectFinished | Failed) -> Program[None]:
        task = self.scope.task
        self.scope.touch()
        task.run.note(record, task.progress)
        if sent := task.run.commit(urgent=True, may_lag=self.end_may_lag):
            yield sent

    def _freeze(self, result: Any) -> bytes | list[Any] | None:
        try:
            return encode(result)
        except SerializationError as error:
            if self.scope.task.run.log is None:
                return [result]
            if self.on_unstorable:
                self.on_unstorable(error)
                return None
            raise SerializationError(
                f"Effect {self.rules.name!r} in node {self.scope.task.name!r} ran, but its result cannot be "
                f"stored, so it stays in doubt. {error}"
            ) from None


def _read_verdict(answer: Any) -> list[Any]:
    if isinstance(answer, dict) and answer.keys() == {"result"}:
        return [answer["result"]]
    if isinstance(answer, str) and answer == "retry":
        return []
    raise ValueError(f'An effect in doubt takes the answer "retry" or {{"result": value}}, not {answer!r}.')


_VERDICT = Checked({"anyOf": [{"const": "retry"}, {"type": "object", "required": ["result"]}]}, _read_verdict)
