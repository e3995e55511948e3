"""The tools that both controllers use, and the checks that a call passes before it runs."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from retoma.apps._documents.language import Language
from retoma.apps._index import Hit, Index, Quote
from retoma.apps.tutor import _numbers as numbers
from retoma.apps.tutor._calculator import Calculation, calculate
from retoma.apps.tutor._material import look_up, mentioned_words
from retoma.apps.tutor._memory import LastResult, Notebook, related, value_of
from retoma.apps.tutor._numbers import Refusal
from retoma.apps.tutor._phrases import say
from retoma.apps.tutor._rules import mentions_erasing
from retoma.apps.tutor._state import SAY, Call, Outcome, Source, State
from retoma.apps.tutor._subjects import subject
from retoma.apps.tutor._sums import uses_last
from retoma.apps.tutor._text import fold

_FACT = re.compile(r"(name|topic|difficulty|understood): *(\S.*)")
_PARTS = ("name", "topics", "difficulties", "last_result")
_LONGEST_FACT, _LONGEST_INPUT = 120, 4000
# The words of a difficulty, and the signs of a calculation that it bears on.
_SKILLS = {
    r"frac|divis": "[/÷]",
    r"porcent|percent": "%",
    r"potenc|expoente|power|exponent": r"\^",
    r"raiz|radic|root": "[√∛]",
    r"multiplica|tabuada|times table": "×",
    r"decima": r"\.",
    r"subtra|negativ": "-",
    r"soma|adicao|addition": r"\+",
    r"\bmat(?:h|em)|\bcontas?\b|arit|express": ".",
}


class Done(NamedTuple):
    outcome: Outcome
    result: LastResult | None = None


class Tool(NamedTuple):
    run: Callable[[Call, State, Notebook], Done]
    argument: str
    description: str


def outcome(call: Call, said: str, output: str | None = None, *, error: str | None = None) -> Outcome:
    return Outcome(
        tool=call["tool"],
        input=call["input"],
        output=output,
        error=error,
        id=call.get("id"),
        said=said,
        sources=[],
    )


def rejection(call: Call, state: State) -> Outcome | None:
    """Why the call must not run. A model is told, and can try again."""
    tool, input = call["tool"], call["input"]
    if tool == "calculator" and "id" not in call and uses_last(input) and _chain_is_broken(state["outcomes"]):
        said = say("nothing_to_pass_on", state["language"])
        return outcome(call, said, error=said)
    if tool not in TOOLS:
        problem = f"There is no such tool. The tools are {', '.join(TOOLS)}."
    elif not input.strip() or len(input) > _LONGEST_INPUT:
        problem = f"Give `{TOOLS[tool].argument}`, as text of at most {_LONGEST_INPUT} characters."
    elif tool == "remember" and not _FACT.fullmatch(input):
        problem = "Write the fact as `name: …`, `topic: …`, `difficulty: …` or `understood: …`."
    elif tool == "forget" and input not in ("all", *_PARTS):
        problem = f"The part is one of all, {', '.join(_PARTS)}."
    elif tool == "forget" and not mentions_erasing(state["message"]):
        problem = "The student did not ask for anything to be erased."
    else:
        return None
    return outcome(call, "", error=problem)


def _chain_is_broken(outcomes: list[Outcome]) -> bool:
    """Whether "add 10" would take an older number than the one that the student means."""
    for earlier in reversed(outcomes):
        if earlier["id"]:  # a model's call is no part of the rules' chain
            continue
        if earlier["tool"] == "calculator":
            return earlier["output"] is None
        if earlier["tool"] == "search" or (earlier["tool"], earlier["input"]) == (SAY, "beyond"):
            return True
    return False


def remark(call: Call, state: State) -> Outcome:
    """Words that need no tool, fitted to what is known of the student."""
    phrase, memory, language = call["input"], state["memory"], state["language"]
    if phrase == "steps":
        return outcome(call, _steps(state))
    if memory["difficulties"]:
        suggestion = say("practise", language, topic=memory["difficulties"][-1])
    elif memory["topics"]:
        suggestion = say("go_on", language, topic=memory["topics"][-1])
    else:
        suggestion = say("invite", language)
    if phrase == "suggest":
        return outcome(call, suggestion)
    said = say(phrase, language, name=f", {memory['name']}" if memory["name"] else "")
    return outcome(call, f"{said} {suggestion}" if phrase == "hello" else said)


def _steps(state: State) -> str:
    """How the last result came about, unless this turn has said so or has failed to give one."""
    language, last = state["language"], state["memory"]["last_result"]
    working = [numbers.localised(line, language) for line in last["working"]] if last else []
    made = [earlier for earlier in state["outcomes"] if earlier["tool"] == "calculator"]
    if made and (made[-1]["output"] is None or all(line in made[-1]["said"] for line in working)):
        return ""
    if len(working) > 1:
        return "\n  ".join([say("steps", language), *working])
    return "" if made else say("one_step", language, step=working[0]) if working else say("invite", language)


def _calculator(call: Call, state: State, notebook: Notebook) -> Done:
    language, last = state["language"], value_of(state["memory"]["last_result"])
    try:
        done = calculate(call["input"], _notation(call, state), last)
    except Refusal as refusal:
        said = say(refusal.reason, language, **refusal.details)
        return Done(outcome(call, said, error=said))
    result = LastResult(fraction=str(done.value.number), exact=done.value.exact, working=done.working)
    notebook.write("last_result", result)
    shown: Call = {**call, "input": done.reading} if uses_last(call["input"]) else call
    return Done(outcome(shown, _worded(done, state), numbers.plain(done.value)), result)


def _notation(call: Call, state: State) -> Language | None:
    """A model is told to write a decimal point, but may copy the student's 1.200 as it stands."""
    copied = set(re.findall(numbers.LITERAL, call["input"])) & set(
        re.findall(numbers.LITERAL, state["message"])
    )
    return state["notation"] if "id" not in call or any(map(numbers.has_two_readings, copied)) else "en"


def _worded(done: Calculation, state: State) -> str:
    is_asked = re.search(r"\b(?:fracao|fraction)\b", fold(state["message"])) is not None
    in_fractions = is_asked or ("/" in state["message"] and "/" in done.reading and "." not in done.reading)
    language, plain, short = (
        state["language"],
        numbers.plain(done.value),
        numbers.written(done.value, in_fractions),
    )
    fraction = f" = {short}" if short not in (plain, done.reading) else ""
    sign = "=" if numbers.is_written_in_full(done.value) else "≈"
    result = "" if fraction and plain == done.reading else f" {sign} {plain}"
    lines = [f"{done.reading}{fraction}{result}"]
    if hard := _difficulty_with(done.reading, state["memory"]["difficulties"]):
        working = done.working if len(done.working) > 1 else []
        lines = [*(f"  {line}" for line in working), *lines]
    lines = [numbers.localised(line, language) for line in lines]
    if hard and len(lines) > 1:
        lines.insert(0, say("working", language, topic=hard))
    lines += (say(caution, language) for caution in done.cautions)
    for literal, reading in done.assumed.items():
        if "." not in reading:
            lines.append(say("assumed", language, number=literal, reading=reading))
        else:
            lines.append(say("assumed_decimal", language, number=literal))
    return "\n".join(lines)


def _difficulty_with(reading: str, difficulties: list[str]) -> str | None:
    for difficulty in reversed(difficulties):
        if any(
            re.search(word, fold(difficulty)) and re.search(sign, reading) for word, sign in _SKILLS.items()
        ):
            return difficulty
    return None


def _search(call: Call, state: State, notebook: Notebook) -> Done:
    language, memory, topic = state["language"], state["memory"], subject(call["input"])
    if not (material := state.get("material")):
        return Done(outcome(call, say("no_material", language), error=say("no_material", language)))
    with Index(material) as index:
        index.update()
        found = look_up(index, topic)
        mentioned = [] if found.hits else mentioned_words(index, topic)
    if not found.hits:
        said = say("not_found", language, topic=topic[:_LONGEST_FACT])
        said += f" {say('mentioned', language, words=', '.join(mentioned))}" if mentioned else ""
        return Done(outcome(call, said, said))
    topic = found.topic
    studied = topic.partition("; ")[0]
    hard = related(topic, memory["difficulties"], language)
    is_known = fold(topic) in map(fold, memory["topics"])
    opening = "found_hard" if hard else "found_again" if is_known else "found"
    cited: Sequence[Hit | Quote] = found.best if hard or is_known else found.quotes or found.best
    if "id" in call:
        cited = found.hits  # a model gets them all, and whole
    sources = [Source(path=text.path, place=text.place, text=text.text) for text in cited]
    if len(studied) <= _LONGEST_FACT:
        notebook.write("topics", studied)
    first = 1 + sum(len(earlier["sources"]) for earlier in state["outcomes"])
    output = "\n".join(f"[{n}] {s['text']} ({citation(s, state)})" for n, s in enumerate(sources, first))
    quoted = "\n".join(f"“{source['text']}” ({citation(source, state)})" for source in sources)
    return Done(
        {**outcome(call, f"{say(opening, language, topic=hard)}\n{quoted}", output), "sources": sources}
    )


def citation(source: Source, state: State) -> str:
    unit, _, number = source["place"].partition(" ")
    return f"{source['path']}, {say(unit, state['language'])} {number}"


def _remember(call: Call, state: State, notebook: Notebook) -> Done:
    kind, _, text = call["input"].partition(":")
    text = text.strip()[:_LONGEST_FACT]
    if kind != "understood":
        notebook.write({"topic": "topics", "difficulty": "difficulties"}.get(kind, kind), text)
    elif overcome := related(text, state["memory"]["difficulties"], state["language"]):
        notebook.remove("difficulties", overcome)
    said = say(f"kept_{kind}", state["language"], text=text)
    return Done(outcome(call, said, said))


def _recall(call: Call, state: State, notebook: Notebook) -> Done:
    said = described(state)
    return Done(outcome(call, said, said))


def described(state: State) -> str:
    memory, language = state["memory"], state["language"]
    last = value_of(memory["last_result"])
    parts = {
        "name": memory["name"],
        "topics": "; ".join(memory["topics"]),
        "difficulties": "; ".join(memory["difficulties"]),
        "last_result": last and numbers.localised(numbers.written(last), language),
        "recent": len(memory["recent"]),
    }
    lines = [f"- {say(part, language)}: {value}" for part, value in parts.items() if value]
    return "\n".join([say("memory" if lines else "no_memory", language), *lines])


def _forget(call: Call, state: State, notebook: Notebook) -> Done:
    part, language = call["input"], state["language"]
    if part == "all":
        notebook.erase()
        said = say("erased", language)
    else:
        notebook.erase(part)
        notebook.erase("recent")  # which may repeat it
        said = say("erased_part", language, part=say(part, language).lower())
    return Done(outcome(call, said, said))


TOOLS = {
    "calculator": Tool(
        _calculator,
        "expression",
        "Exact arithmetic: + - * / ^ ( ) sqrt() ! mod pi, and percentages such as 15% of 80. Use a decimal "
        "point and no thousands separator. `ans` is the last result.",
    ),
    "search": Tool(_search, "query", "Search the study material, with key words in the material's language."),
    "remember": Tool(
        _remember,
        "fact",
        "Keep a fact about the student, as `name: …`, `topic: …` or `difficulty: …`. "
        "`understood: …` drops a difficulty.",
    ),
    "recall": Tool(_recall, "part", "Show what is remembered about the student. The part is `all`."),
    "forget": Tool(
        _forget, "part", f"Erase memory, only when the student asks: `all`, or one of {', '.join(_PARTS)}."
    ),
}
