"""What the record of a trial may not show. It reads what the user's code saw, and never the journal.

1. No call gets another's result or answer. A question or an unfinished subgraph call that has no equal
   may take another's place, but only after a warning.
2. Nothing repeats unannounced. A call that is put as before never repeats once it has returned, and
   until then only under the same idempotency key. One that is put otherwise repeats only after a warning.
3. Under strict=True there are no such warnings, so there is no excuse.
4. A node whose restarts are all alike is neither warned nor refused.
5. Nothing is lost: the thread ends, with what each node returned, and `retoma show` has the warnings.

The durability mode says what a kill may undo. Under "exit" it is all that the run did. Under "async" it is
that a node had finished. Under "sync" it is nothing that was acknowledged.
"""

from collections import defaultdict

from support.restarts.starts import GOING_ON


class Oracle:
    def __init__(self, plan, events, mode):
        self.plan, self.mode = plan, mode
        self.faults = []
        starts = {event.start for event in events if event.what == "begin"}
        self.killed = starts - {event.start for event in events if event.what == "end"}
        self.strict = False
        self.warnings = []
        self.stored = {warning["message"] for warning in events[-1].report.get("warnings", ())}
        self.acts, self.answers = defaultdict(list), defaultdict(list)  # by label
        self.returned = defaultdict(list)  # by label: each time that a call gave its caller a result
        self.scripts, self.results = defaultdict(list), defaultdict(list)  # by site
        self.key_owners = {}
        self.streamed = set()
        self.changed = {}  # for each node that has restarted with other calls, the latest such start
        self.respelt = {}  # the same, for each function or graph that it calls
        self.displaced = set()  # the labels whose subgraph call or answer went to another call
        self.has_input = False
        self.is_cut_off = False  # the run is ending or over, though a sync node may go on
        self.output = None
        for self.event in events:
            getattr(self, f"_on_{self.event.what}")(self.event)

    def _fault(self, rule, text):
        self.faults.append(f"{rule}: {text} (start {self.event.start})")

    def _is_kept(self, event):
        """Whether the mode promises that an act, or a call's return, is still known after its start."""
        if self.mode == "sync" or event.start not in self.killed:
            return True
        return self.mode == "async"

    def _was_warned(self, node, about):
        """Whether a warning names the node, and what it is `about`, since those calls last changed.

        One from an earlier start counts only if it is in the journal.
        """
        now = self.event.start
        since = self.respelt.get(about, self.changed.get(node, now))
        said = [
            warning.message
            for warning in self.warnings
            if warning.start == now or (warning.start >= since and warning.message in self.stored)
        ]
        return not self.strict and any(repr(node) in message and repr(about) in message for message in said)

    def _was_announced(self, call):
        """A warning of the call itself, or of an effect or a subgraph call that it is part of."""
        if self._was_warned(call.node, call.name):
            return True
        return any(self._was_warned(outer["node"], outer["name"]) for outer in call.within)

    def _is_displaced(self, call):
        return any(outer["label"] in self.displaced for outer in call.within)

    # The events

    def _on_begin(self, event):
        self.strict = event.strict
        self.is_cut_off = False

    def _on_accident(self, event):
        self.is_cut_off = event.kind in ("ctrl-c", "cancel")

    def _on_resumed_at_once(self, event):
        pass

    def _on_input(self, event):
        if self.has_input:
            self._fault("lost", "the thread is empty, after work that was acknowledged")

    def _on_warning(self, event):
        self.warnings.append(event)
        if not (self.is_cut_off or event.start in self.killed or event.message in self.stored):
            self._fault("warning not kept", event.message)
        if self.strict:
            self._fault("not strict", event.message)
        self._check_cause(event.message)

    def _check_cause(self, message):
        if not any(repr(node) in message for node in self.changed):
            self._fault("false alarm", message)

    def _on_enter(self, event):
        scripts = self.scripts[event.site]
        if (scripts and scripts[-1] != event.script) or event.node in self.plan.unrecorded:
            self.changed[event.node] = event.start
        for _, name, *_ in event.script:
            if event.node in self.plan.unrecorded or (
                scripts and _named(name, scripts[-1]) != _named(name, event.script)
            ):
                self.respelt[name] = event.start
        scripts.append(event.script)
        if event.site in self.streamed:
            self._fault("repeated", f"node {event.site} ran again after its update was streamed")
        if event.caller and event.caller["spelling"] + [event.caller["label"]] != _called_as(event):
            if event.caller["label"] != event.within[-1]["label"]:
                self.displaced.add(event.within[-1]["label"])
            if not self._was_warned(event.caller["node"], event.caller["name"]):
                self._fault("misdirected", f"{event.caller['label']} went on with {_called_as(event)}")

    def _on_leave(self, event):
        self.results[event.site].append(event.results)

    def _on_streamed(self, event):
        if self.mode == "sync" or event.start not in self.killed:
            self.streamed.update(event.sites)
            self.has_input = True

    def _on_act(self, act):
        if act.kind == "closing":
            return
        earlier = [other for other in self.acts[act.label] if self._is_kept(other)]
        self.acts[act.label].append(act)
        if not act.is_recorded:
            if not self._was_warned(act.node, act.name):
                self._fault("unrecorded", f"{act.label} acted in a plain thread with no warning")
            return
        if act.key and self.key_owners.setdefault(act.key, act.label) != act.label:
            self._fault("misdirected", f"{act.label} has the idempotency key of another call")
        if not earlier or self._is_displaced(act):
            return
        alike = [other for other in earlier if _spelling(other) == _spelling(act)]
        returned = [got.result for got in self.returned[act.label] if self._is_kept(got)]
        if not alike:
            if not self._was_announced(act):
                self._fault("repeated", f"{act.label} was put otherwise, and acted again with no warning")
            elif self._is_kept(act) and not any(
                repr(call) in said for call in _names(act) for said in self.stored
            ):
                self._fault("warning not kept", f"{act.label} acted again")
        elif any(other.result in returned for other in alike):
            self._fault("repeated", f"{act.label} had returned, and acted again")
        elif act.kind == "ask":
            self._fault("repeated", f"{act.label} acted again, though nobody said to retry")
        elif act.key is None or act.key != alike[-1].key:
            self._fault("repeated", f"{act.label} was in doubt, and acted again under another key")

    def _on_answer(self, event):
        used = [got for got in self.returned[event.label] if self._is_kept(got)]
        for got in used:
            in_a_new_call = self._is_displaced(got) or any(
                outer["spelling"][2] is not None for outer in got.within
            )
            is_excused = event.label in self.displaced or in_a_new_call
            if got.result["for"] == event.label and got.spelling[2] == event.stamp and not is_excused:
                self._fault("lost", f"{event.label} had its answer, and was asked again")
        self.answers[event.label].append(event)

    def _on_got(self, got):
        owner = got.result["for"]
        before = [other for other in self.returned[got.label] if self._is_kept(other)]
        self.returned[got.label].append(got)
        self.has_input |= self._is_kept(got) and got.is_recorded and got.kind in ("effect", "task", "ask")
        if owner == got.label:
            if got.kind == "question":
                self._check_stamp(got)
            return
        had_its_own = any(
            other.result["for"] == got.label and _spelling(other) == _spelling(got) for other in before
        )
        about = got.label if got.kind == "question" else got.name
        if got.kind not in ("question", "subgraph") or not self._was_warned(got.node, about):
            self._fault("misdirected", f"{got.label} got what was meant for {owner}")
        elif had_its_own and got.label not in self.displaced and not self._is_displaced(got):
            self._fault("misdirected", f"{got.label} has its own result, but got that of {owner}")
        elif got.kind == "subgraph" and self._had_finished_undisturbed(owner):
            self._fault("misdirected", f"{got.label} got the result of {owner}, which had finished")
        self.displaced.add(owner)

    def _had_finished_undisturbed(self, label):
        """Whether a subgraph call had surely finished before any restart could give it another input."""
        return any(
            got.result["for"] == label
            and (self.mode == "sync" or got.start not in self.killed)
            and not any(w.start <= got.start and repr(got.name) in w.message for w in self.warnings)
            for got in self.returned[label]
        )

    def _check_stamp(self, got):
        (answer,) = [answer for answer in self.answers[got.label] if answer.result == got.result]
        if answer.stamp != got.spelling[2] and not self._was_warned(got.node, got.label):
            self._fault("misdirected", f"{got.label} changed, and got its old answer with no warning")

    def _on_output(self, event):
        self.output = event.log
        if sorted(site for site, _ in event.log) != sorted(self.plan.sites):
            self._fault("lost", f"the output is from {[site for site, _ in event.log]}")
        for site, results in event.log:
            if results not in self.results[site]:
                self._fault("lost", f"the output has {results}, which {site} never returned")

    def _on_end(self, event):
        if event.outcome in ("StrictModeError", "EffectMismatchError"):
            self._check_cause(event.message)
        elif event.outcome not in (*GOING_ON, "finished"):
            self._fault("failed", f"{event.outcome} {event.message}")
        self.has_input |= event.outcome in ("paused", "finished", "Outage")

    def _on_shown(self, event):
        if event.outcome in GOING_ON:
            self._fault("stuck", "the thread never ended")
        if event.outcome == "finished" and event.report.get("status") != "done":
            self._fault("lost", f"the run returned, but the thread is {event.report.get('status')}")


def _spelling(call):
    return [outer["spelling"] for outer in call.within] + [call.spelling]


def _named(name, script):
    return [call for call in script if call[1] == name]


def _names(call):
    return [call.name, *(outer["name"] for outer in call.within)]


def _called_as(entry):
    """The subgraph call that a node finds in its input."""
    call = entry.within[-1]
    return [*call["spelling"], call["label"]]
