"""The tools that both controllers use, and the checks that a call passes before it runs."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from retoma.apps._documents.language import LANGUAGES, Language
from retoma.apps._index import Hit, Index, Quote
from retoma.apps.tutor import _algebra as algebra
from retoma.apps.tutor import _material as material
from retoma.apps.tutor import _numbers as numbers
from retoma.apps.tutor import _teaching as teaching
from retoma.apps.tutor._calculator import Calculation, calculate
from retoma.apps.tutor._exercises import SKILLS, skill_named
from retoma.apps.tutor._intents import is_a_request, mentions_erasing
from retoma.apps.tutor._memory import LastResult, Memory, Notebook, related, value_of
from retoma.apps.tutor._numbers import Refusal
from retoma.apps.tutor._phrases import say
from retoma.apps.tutor._rules import is_small_talk
from retoma.apps.tutor._state import SAY, Call, Done, Outcome, State, outcome
from retoma.apps.tutor._sums import uses_last
from retoma.apps.tutor._text import fold
from retoma.apps.tutor._words import Words

_FACT = re.compile(r"(name|topic|difficulty|understood): *(\S.*)")
_PARTS = ("name", "topics", "difficulties", "mistakes", "last_result")
_LONGEST_FACT, _LONGEST_INPUT = 120, 4000
_FEW_WORDS = 2  # a question with no more may lean on the last topic without saying so


class Tool(NamedTuple):
    run: Callable[[Call, State, Notebook], Done]
    argument: str
    description: str


def run(call: Call, state: State, notebook: Notebook) -> Done:
    try:
        return TOOLS[call["tool"]].run(call, state, notebook)
    except Refusal as refusal:
        said = say(refusal.reason, state["language"], **refusal.details)
        return Done(outcome(call, said, error=said))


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
    elif tool == "search" and "id" in call and _needs_no_material(state["by_rules"]):
        problem = "The message is small talk or a calculation. Answer it without the material."
    elif (
        tool == "check"
        and "id" in call
        and fold(input).replace(" ", "") not in fold(state["message"]).replace(" ", "")
    ):
        problem = "Give the student's answer exactly as they typed it."
    else:
        return None
    return outcome(call, "", error=problem)


def _needs_no_material(by_rules: list[Call]) -> bool:
    return all(is_small_talk(call) or call["tool"] in ("calculator", "algebra") for call in by_rules)


def _chain_is_broken(outcomes: list[Outcome]) -> bool:
    """Whether "add 10" would take an older number than the one that the student means."""
    for earlier in reversed(outcomes):
        if earlier["id"]:  # a model's call is no part of the rules' chain
            continue
        if earlier["tool"] == "calculator":
            return earlier["output"] is None
        if earlier["tool"] in ("search", "algebra") or (earlier["tool"], earlier["input"]) == (SAY, "beyond"):
            return True
    return False


def remark(call: Call, state: State) -> Outcome:
    """Words that need no tool, fitted to what is known of the student."""
    phrase, memory, language = call["input"], state["memory"], state["language"]
    if phrase == "steps":
        return outcome(call, _steps(state))
    if phrase.startswith("claim "):
        return outcome(call, _verdict(phrase.removeprefix("claim "), state))
    if mistakes := memory.get("mistakes"):
        suggestion = say("retry", language, question=mistakes[0]["question"])
    elif memory["difficulties"]:
        suggestion = say("practise", language, topic=memory["difficulties"][-1])
    elif memory["topics"]:
        suggestion = say("go_on", language, topic=memory["topics"][-1])
    else:
        suggestion = say("invite", language)
    if phrase == "suggest":
        return outcome(call, suggestion)
    said = say(phrase, language, name=f", {memory['name']}" if memory["name"] else "")
    return outcome(call, f"{said} {suggestion}" if phrase == "hello" else said)


def _verdict(claimed: str, state: State) -> str:
    """Whether the student's own result is the one that the call before gave."""
    made, last = state["outcomes"][-1], state["memory"]["last_result"]
    if made["output"] is None or last is None:
        return ""
    try:
        given = calculate(claimed, state["notation"]).value
    except Refusal:
        return ""
    if made["tool"] == "algebra":
        is_right = str(given.number) in re.findall(r"= (\S+)(?= o|$)", made["output"])
    else:
        is_right = given == value_of(last)
    return say("claim_right" if is_right else "claim_wrong", state["language"], claimed=claimed)


def _steps(state: State) -> str:
    """How the last result came about, unless this turn has said so or has failed to give one."""
    language, last = state["language"], state["memory"]["last_result"]
    working = [numbers.localised(line, language) for line in last["working"]] if last else []
    made = [earlier for earlier in state["outcomes"] if earlier["tool"] in ("calculator", "algebra")]
    if made and (made[-1]["output"] is None or all(line in made[-1]["said"] for line in working)):
        return ""
    if len(working) > 1:
        return "\n  ".join([say("steps", language), *working])
    return "" if made else say("one_step", language, step=working[0]) if working else say("invite", language)


def _calculator(call: Call, state: State, notebook: Notebook) -> Done:
    language, last = state["language"], value_of(state["memory"]["last_result"])
    done = calculate(call["input"], _notation(call, state), last)
    shown: Call = {**call, "input": done.reading} if uses_last(call["input"]) else call
    result = LastResult(
        fraction=str(done.value.number),
        exact=done.value.exact,
        working=done.working,
        asked=call["input"] if shown is call else numbers.localised(done.reading, language),
    )
    notebook.write("last_result", result)
    return Done(outcome(shown, _worded(done, state), numbers.plain(done.value)), result)


def _algebra(call: Call, state: State, notebook: Notebook) -> Done:
    found = algebra.problems(call["input"])
    if len(found) != 1:
        raise Refusal("unreadable")
    solution = algebra.solve(found[0], _notation(call, state), state["language"])
    formula = solution.result.partition(" ≈ ")[0].removesuffix(" + C")
    result = LastResult(
        fraction=formula if re.fullmatch("-?[0-9]+(?:/[0-9]+)?", formula) else None,
        exact=True,
        working=[*solution.steps, solution.result],
        asked=found[0].text,
        formula=formula,
    )
    notebook.write("last_result", result)
    return Done(outcome(call, algebra.worded(found[0], solution, state["language"]), solution.result), result)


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
        if (skill := skill_named(difficulty)) and re.search(SKILLS[skill].signs, reading):
            return difficulty
    return None


def _search(call: Call, state: State, notebook: Notebook) -> Done:
    language, memory, words = state["language"], state["memory"], Words(call["input"])
    # No list holds all slang. What asks nothing, and has no word of the material, was only a remark.
    may_be_a_remark = not ("id" in call or is_a_request(words) or re.search("[0-9?]", state["message"]))
    passed_over = Done(outcome(Call(tool=SAY, input="no_question"), say("no_question", language)))
    if not (folder := state.get("material")):
        if may_be_a_remark:
            return passed_over
        raise Refusal("no_material")
    with material.opened(folder) as index:
        found, opening = _looked_up(index, words, memory)
        mentioned = [] if found.hits else material.mentioned_words(index, found.topic)
    if may_be_a_remark and not (found.hits or mentioned):
        return passed_over
    if not found.hits:
        said = say("not_found", language, topic=found.topic[:_LONGEST_FACT])
        said += f" {say('mentioned', language, words=', '.join(mentioned))}" if mentioned else ""
        return Done(outcome(call, said, said))
    studied = found.topic.partition("; ")[0]
    hard = related(found.topic, memory["difficulties"], language)
    is_known = fold(found.topic) in map(fold, memory["topics"])
    opening = opening or ("found_hard" if hard else "found_again" if is_known else "found")
    cited: Sequence[Hit | Quote] = (found.quotes if opening == "found" else []) or found.best
    if "id" in call:
        cited = found.hits  # a model gets them all, and whole
    sources = [material.source(text) for text in cited]
    if len(studied) <= _LONGEST_FACT:
        notebook.write("topics", studied)
    said = f"{say(opening, language, topic=hard or studied)}\n{material.quoted(sources, language)}"
    return Done({**outcome(call, said, material.numbered(sources, state)), "sources": sources})


def _looked_up(index: Index, words: Words, memory: Memory) -> tuple[material.Found, str | None]:
    """A follow-up is sought within the last topic. It comes with the phrase that opens its reply."""
    subject, topic = words.asked_about, memory.get("newest_subject")
    is_short = sum(not word.is_known for word in words.own) <= _FEW_WORDS
    leans = not subject or (words.has("pointer") and is_short and "; " not in words.clause)
    may_lean = is_short and words.has("question") and not (words.is_defining or memory["ended_on_a_sum"])
    if topic and (leans or may_lean):
        question = words.question if subject else words.clause
        if (found := material.follow_up(index, question, topic)).hits:
            return found, "found" if subject else None
    found = material.look_up(index, words.question, subject or words.clause)
    if (
        topic
        and leans
        and not (
            subject and any(related(subject, [topic], language) for language in LANGUAGES) and found.hits
        )
    ):
        return material.look_up(index, topic, topic), "found_near" if subject else None
    return found, None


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
    last, exercise = value_of(memory["last_result"]), memory.get("exercise")
    parts = {
        "name": memory["name"],
        "topics": "; ".join(memory["topics"]),
        "difficulties": "; ".join(memory["difficulties"]),
        "mistakes": "; ".join(mistake["question"] for mistake in memory.get("mistakes", [])),
        "open_exercise": exercise and exercise["question"],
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
    "algebra": Tool(
        _algebra,
        "problem",
        "Exact algebra, with the steps: `solve 2x + 3 = 11`, `solve x + y = 3; x - y = 1`, "
        "`derive x^2 sin(x)`, and likewise simplify, expand, factor and integrate.",
    ),
    "example": Tool(teaching.find_example, "topic", "Find an example in the material, or make a worked one."),
    "exercise": Tool(teaching.set_exercise, "topic", "Set the student an exercise on a topic, or on `any`."),
    "check": Tool(
        teaching.check_answer, "answer", "Mark the student's answer to the open exercise, as typed."
    ),
    "hint": Tool(
        teaching.give_hint, "kind", "Help with the open exercise: `hint`, or `solution` if asked for."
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
