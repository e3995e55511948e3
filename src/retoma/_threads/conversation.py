"""A thread as a chat, with what each turn spent. A turn is one input and all that followed from it.

There are two kinds. A thread of *messages* keeps a list of them in its state. A thread of *exchanges* takes
a question as its input and leaves an answer in its state, as the three applications do.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from msgpack import Unpacker

from retoma._journal.codec import decode_plain
from retoma._journal.fold import Fold
from retoma._journal.frame import Encoded, Frame
from retoma._threads import messages
from retoma._threads.rules import is_subgraph_node
from retoma._threads.status import Status
from retoma._threads.timeline import Turn, total_of
from retoma._threads.trace import Trace
from retoma._threads.views import Data

_QUESTIONS = ("question", "message", "query", "paths")
_ANSWERS = ("answer", "report", "response", "reply")


def conversation_of(trace: Trace) -> Messages | Exchanges | None:
    """This decodes next to nothing, however long the chat is."""
    values, turns = trace.fold.root.values, trace.turns_to_head()
    for key in sorted(values, key=lambda key: key != "messages"):
        if messages.read(_first_item(values[key])):
            return Messages(trace, key)
    asked = next((key for turn in reversed(turns) for key in _QUESTIONS if key in turn.input), None)
    answers = {*_ANSWERS} & {*values, *(trace.fold.run.outputs or ())}
    return Exchanges(trace, asked) if asked and answers else None


def _first_item(stored: Encoded) -> Any:
    unpacker = Unpacker(max_buffer_size=len(stored))
    unpacker.feed(stored)
    try:
        if not unpacker.read_array_header():
            return None
    except ValueError:  # it is no list
        return None
    start = unpacker.tell()
    unpacker.skip()
    return decode_plain(stored[start : unpacker.tell()])


class Messages:
    def __init__(self, trace: Trace, key: str) -> None:
        self._trace, self._key = trace, key

    def box(self) -> Data | None:
        """How to send the next message. Without a reducer, it would replace all the others."""
        return {"key": self._key, "takes": "message"} if self._key in self._trace.fold.root.reduced else None

    def entries(self, start: int) -> tuple[list[Data], int]:
        """Those from `start`, which may count from the end, and how many there are in all."""
        found = list(_with_results(self._messages()))
        for entries, turns in self._by_turn(found):
            spent = entries[-1]["spent"] = total_of(turns)
            # A model that is not durable is not counted by the journal, but its replies may say.
            spent["tokens"] = spent["tokens"] or sum(entry.get("tokens", 0) for entry in entries)
        return found[start:], len(found)

    def _messages(self) -> list[Any]:
        """With the new ones of an unfinished subgraph that is a node, and so will hand them on."""
        fold = self._trace.fold
        found = self._of(fold.root)
        known = {None, *map(_id_of, found)}
        for frame in _unfinished_subgraphs(fold, fold.root):
            new = [item for item in self._of(frame) if _id_of(item) not in known]
            known.update(map(_id_of, new))
            found += new
        return found

    def _of(self, frame: Frame) -> list[Any]:
        stored = frame.shown_values().get(self._key)
        value = stored and decode_plain(stored)
        return value if isinstance(value, list) else []

    def _by_turn(self, found: Sequence[Data]) -> Iterator[tuple[Sequence[Data], Sequence[Turn]]]:
        """The entries of each turn. A turn is known by the text of its input, looking from the newest.

        Positions would not do, since a graph may trim or summarise its messages.
        """
        turns, by_text = self._trace.turns_to_head(), defaultdict(list)
        for number, turn in enumerate(turns):
            for stored in turn.input.values():
                for text in _said_in(decode_plain(stored)):
                    by_text[text].append(number)
        end, following = len(found), len(turns)
        for index, entry in reversed(list(enumerate(found))):
            numbers = by_text[entry["text"]] if entry["role"] == "user" else []
            while numbers and numbers[-1] >= following:
                numbers.pop()
            if numbers:
                yield found[index:end], turns[numbers[-1] : following]
                end, following = index, numbers[-1]


def _unfinished_subgraphs(fold: Fold, frame: Frame) -> Iterator[Frame]:
    for task in frame.tasks.values():
        if task.writes is None and is_subgraph_node(task):
            for inner in fold.subgraphs(task):
                yield inner
                yield from _unfinished_subgraphs(fold, inner)


def _id_of(item: Any) -> str | None:
    return str(item["id"]) if isinstance(item, dict) and item.get("id") else None


def _said_in(given: Any) -> Iterator[str]:
    """The texts in an input that a user's message may have been made of."""
    if message := messages.read(given):
        yield from [message["text"]] if message["role"] == "user" else []
    elif isinstance(given, str):
        yield given
    elif isinstance(given, list):  # it may repeat the whole chat, of which only the end is new
        yield from next((said for item in reversed(given) if (said := list(_said_in(item)))), [])
    elif isinstance(given, dict):
        for part in given.values():
            yield from _said_in(part)


def _with_results(items: Sequence[Any]) -> Iterator[Data]:
    """A tool's message goes into the call that it answers."""
    open_calls: dict[str, Data] = {}
    for item in items:
        message = messages.read(item) or _entry("other", messages.text_of(item))
        if call := open_calls.pop(str(message.get("answers")), None):
            call.update(
                result=message["text"], is_error=message["is_error"], attachments=message["attachments"]
            )
        else:
            open_calls |= {str(call["id"]): call for call in message["calls"] if call["id"]}
            yield message


class Exchanges:
    def __init__(self, trace: Trace, key: str) -> None:
        self._trace, self._key = trace, key
        self._turns = [turn for turn in trace.turns_to_head() if key in turn.input]

    def box(self) -> Data:
        """The `last` input has whatever else the graph may require."""
        last = {key: decode_plain(stored) for key, stored in self._turns[-1].input.items()}
        return {
            "key": self._key,
            "takes": "lines" if isinstance(last[self._key], list) else "text",
            "last": last,
        }

    def entries(self, start: int) -> tuple[list[Data], int]:
        """As for `Messages`. Each turn is two entries."""
        numbers = range(2 * len(self._turns))
        return [self._entry(self._turns[n // 2], is_answer=bool(n % 2)) for n in numbers[start:]], len(
            numbers
        )

    def _entry(self, turn: Turn, *, is_answer: bool) -> Data:
        if not is_answer:
            return _entry("user", messages.text_of(decode_plain(turn.input[self._key])))
        spent = total_of([turn])
        if turn.status != Status.DONE:  # the state may still hold the answer before
            return _entry("assistant", "", spent=spent)
        values = self._trace.reader.fold_until(turn.last).root.values

        def value(key: str, kind: type) -> Any:
            found = decode_plain(values[key]) if key in values else None
            return found if isinstance(found, kind) else kind()

        def listed(key: str, field: str) -> list[Data]:
            return [item for item in value(key, list) if isinstance(item, dict) and field in item]

        cited = {str(citation["number"]): citation for citation in listed("citations", "number")}
        return _entry(
            "assistant",
            next((text for key in _ANSWERS if (text := value(key, str))), ""),
            calls=[_step_as_call(step) for step in listed("steps", "tool")],
            sources=[
                _source(n, found, cited.get(str(n))) for n, found in enumerate(listed("sources", "text"), 1)
            ],
            notes=[str(note) for note in value("notes", list)],
            outcome=value("outcome", str),
            spent=spent,
        )


def _entry(role: str, text: str, **more: Any) -> Data:
    return {"role": role, "text": text, "calls": [], **more}


def _step_as_call(step: Data) -> Data:
    result = messages.text_of(step.get("error") or step.get("output"))
    return {
        "name": str(step["tool"]),
        "args": step.get("input"),
        "result": result,
        "is_error": bool(step.get("error")),
    }


def _source(number: int, source: Data, citation: Data | None) -> Data:
    """A citation may know the place more exactly."""
    known = {**source, **(citation or {})}
    shown = {name: str(known.get(name) or "") for name in ("path", "place", "text")}
    return {**shown, "number": number, "is_cited": citation is not None}
