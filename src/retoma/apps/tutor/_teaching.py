"""The tools that teach: `exercise`, `check`, `hint` and `example`.

One exercise is open at a time. A wrong answer or a call for help earns a hint, and the solution never comes
before one. An exercise that went wrong is kept among the mistakes, and is set again until the student gets
it right unaided. Each tool works from the turn's copy of the memory, so running it twice changes nothing.
"""

from __future__ import annotations

import re
from difflib import SequenceMatcher
from fractions import Fraction
from random import Random

from retoma.apps._documents.language import LANGUAGES, Language, words
from retoma.apps._index.terms import term
from retoma.apps.tutor import _algebra as algebra
from retoma.apps.tutor import _material as material
from retoma.apps.tutor import _numbers as numbers
from retoma.apps.tutor._answers import offered
from retoma.apps.tutor._calculator import calculate
from retoma.apps.tutor._exercises import SKILLS, gapped, skill_named, skill_used
from retoma.apps.tutor._memory import Exercise, Memory, Notebook, Practice, related
from retoma.apps.tutor._parser import Node, parse, parse_formula
from retoma.apps.tutor._phrases import say
from retoma.apps.tutor._state import Call, Done, State, outcome
from retoma.apps.tutor._text import fold

ANY, ANOTHER = "any", "another"
"""In place of a topic: whatever suits the student; and the same, but not the last exercise again."""
RECALL = "recall"
_HINTS = 2
_NEAR_ENOUGH = 0.85  # of a word's letters, for a slip in typing it
_EXAMPLE_KEY = 80  # characters


def set_exercise(call: Call, state: State, notebook: Notebook) -> Done:
    memory, language = state["memory"], state["language"]
    topic = "" if call["input"] in (ANY, ANOTHER) else call["input"]
    current, practice = memory.get("exercise"), memory.get("practice")
    if current and call["input"] == ANY and not current["was_missed"]:
        return _said(call, f"{say('still_open', language)} {current['question']}")
    mistakes = [old for old in memory.get("mistakes", []) if not topic or _is_on(old, topic, language)]
    last_question = practice["question"] if practice and call["input"] == ANOTHER else None
    if due := [old for old in mistakes if old["question"] != last_question]:
        opening, exercise = "exercise_again", due[0]
    else:
        topic = topic or _topic_in_hand(memory)
        opening = "exercise_alike" if mistakes else "exercise"
        if not (made := _made(topic, state, is_named=call["input"] == topic)):
            return _failed(call, say("no_exercise", language, topic=topic))
        exercise = made
    notebook.write("exercise", {**exercise, "hints": 0, "was_missed": False})
    _count(notebook, memory, exercise["topic"], exercise["question"])
    return _said(call, f"{say(opening, language)} {exercise['question']}\n{say('how_to_answer', language)}")


def _is_on(exercise: Exercise, topic: str, language: Language) -> bool:
    return exercise["skill"] == skill_named(topic) or bool(related(topic, [exercise["topic"]], language))


def _topic_in_hand(memory: Memory) -> str:
    last, practice = memory["last_result"], memory.get("practice")
    if practice and memory.get("ended_on_an_exercise"):
        return practice["topic"]
    if last and memory["ended_on_a_sum"]:
        asked = last.get("asked", "")
        return say(skill_used(asked if "formula" in last else " ".join(last["working"]) or "0"), "en")
    return memory.get("newest_subject") or ""


def _made(topic: str, state: State, *, is_named: bool) -> Exercise | None:
    skill = skill_named(topic)
    if not skill and topic and (exercise := _from_the_material(topic, state)):
        return exercise
    return _from_a_seed(skill or "arithmetic", state) if skill or not is_named else None


def _from_a_seed(skill: str, state: State) -> Exercise:
    language, practice = state["language"], state["memory"].get("practice")
    problem = SKILLS[skill].make(Random(f"{state.get('student')} {_made_so_far(state['memory'])}"))
    operation, _, formula = problem.partition(" ")
    if not operation.isalpha():
        operation, formula = "calculate", problem.replace(" of ", say("of", language))
    question = say(f"do_{operation}", language, formula=numbers.localised(formula, language))
    if practice and question == practice["question"]:  # chance repeats itself
        return _from_a_seed(skill, {**state, "student": f"{state.get('student')}'"})
    return _new(skill, say(skill, language), question, problem, _solution(problem, language).result)


def _from_the_material(topic: str, state: State) -> Exercise | None:
    if not (folder := state.get("material")):
        return None
    with material.opened(folder) as index:
        found = material.look_up(index, topic, topic)
    if not (choices := gapped(found.hits, found.topic)):
        return None
    chosen = choices[_made_so_far(state["memory"]) % len(choices)]
    whole = material.quoted([{**material.source(chosen.hit), "text": chosen.sentence}], state["language"])
    return _new(
        RECALL, found.topic, say("do_recall", state["language"], formula=chosen.question), whole, chosen.word
    )


def _new(skill: str, topic: str, question: str, problem: str, answer: str) -> Exercise:
    return Exercise(
        skill=skill, topic=topic, question=question, problem=problem, answer=answer, hints=0, was_missed=False
    )


def _made_so_far(memory: Memory) -> int:
    practice = memory.get("practice")
    return practice["count"] if practice else 0


def _count(notebook: Notebook, memory: Memory, topic: str, question: str) -> None:
    notebook.write("practice", Practice(count=_made_so_far(memory) + 1, topic=topic, question=question))


def _solution(problem: str, language: Language) -> algebra.Solution:
    if problem[0].isalpha():
        return algebra.solve(algebra.problems(problem)[0], "en", language)
    done = calculate(problem, "en")
    return algebra.Solution(numbers.written(done.value, in_fractions="/" in problem), done.working)


def _worked(exercise: Exercise, language: Language) -> str:
    if exercise["skill"] == RECALL:
        return f"{say('result', language, result=exercise['answer'])}\n{exercise['problem']}"
    solution = _solution(exercise["problem"], language)
    steps = "\n  ".join([say("steps", language), *solution.steps])
    return numbers.localised(f"{steps}\n{say('result', language, result=solution.result)}", language)


def give_hint(call: Call, state: State, notebook: Notebook) -> Done:
    if not (exercise := state["memory"].get("exercise")):
        return _failed(call, say("none_open", state["language"]))
    return _said(
        call, _help(exercise, state["language"], notebook, wants_solution=call["input"] == "solution")
    )


def _help(exercise: Exercise, language: Language, notebook: Notebook, *, wants_solution: bool = False) -> str:
    if exercise["hints"] >= (1 if wants_solution else _HINTS):
        worked = _worked(exercise, language)
        notebook.write("mistakes", exercise)
        notebook.erase("exercise")
        return f"{worked}\n{say('will_return', language)}"
    hint = say("hint", language, hint=_hint(exercise, language))
    notebook.write("exercise", {**exercise, "hints": exercise["hints"] + 1})
    return f"{hint}\n{say('hint_first', language)}" if wants_solution else hint


def _hint(exercise: Exercise, language: Language) -> str:
    """First the method, and then its first step."""
    answer = exercise["answer"]
    if exercise["skill"] == RECALL:
        start = answer[: len(answer) // 2 if exercise["hints"] else 1]
        return say("hint_recall", language, start=start, letters=len(answer))
    steps = _solution(exercise["problem"], language).steps if exercise["hints"] else []
    if len(steps) > 1 and not steps[0].endswith(f" {answer}"):
        return numbers.localised(steps[0], language)
    return say(f"hint_{exercise['skill']}", language)


def check_answer(call: Call, state: State, notebook: Notebook) -> Done:
    language = state["language"]
    if not (exercise := state["memory"].get("exercise")):
        return _failed(call, say("none_open", language))
    verdict = _verdict(exercise, call["input"], state)
    if verdict == "wrong":
        exercise = {**exercise, "was_missed": True}
        notebook.write("mistakes", exercise)
        return _said(call, f"{say('wrong', language)} {_help(exercise, language, notebook)}")
    if verdict != "right":
        return _said(call, say(verdict, language))
    notebook.erase("exercise")
    is_unaided = not (exercise["hints"] or exercise["was_missed"])
    was_a_mistake = any(
        old["question"] == exercise["question"] for old in state["memory"].get("mistakes", [])
    )
    if is_unaided:
        notebook.remove("mistakes", exercise)
    phrase = "right_at_last" if is_unaided and was_a_mistake else "right"
    return _said(call, say(phrase, language, answer=numbers.localised(exercise["answer"], language)))


def _verdict(exercise: Exercise, text: str, state: State) -> str:
    """The name of a phrase: "right", "wrong", or why it is neither."""
    if exercise["skill"] == RECALL:
        return "right" if any(_is_the_word(word, exercise["answer"]) for word in words(text)) else "wrong"
    if not (answers := offered(text)):
        return "no_answer"
    if not exercise["problem"][0].isalpha():
        return _verdict_on_a_number(exercise["problem"], answers, state["notation"])
    problem = algebra.problems(exercise["problem"])[0]
    trees = [parse_formula(answer) for answer in answers]

    def compared(operation: str, *trees: Node) -> str:
        return algebra.solve(algebra.Problem(operation, trees), state["notation"], state["language"]).result

    if problem.operation == "solve":
        roots = [tree if tree.op == "=" else Node("=", (Node("x"), tree)) for tree in trees]
        is_finished = all(algebra.is_a_value(root) for root in roots)
        verdicts = {"yes": "right" if is_finished else "unfinished", "some": "more_roots", "no": "wrong"}
        return verdicts[compared("same_roots", *problem.trees, *roots)]
    tree = trees[-1].operands[1] if trees[-1].op == "=" else trees[-1]
    if compared("same", parse_formula(exercise["answer"]), tree) == "no":
        return "wrong"
    is_unfactored = problem.operation == "factor" and tree.op in ("+", "-")
    is_unsimplified = problem.operation == "simplify" and len(tree.leaves()) >= len(problem.trees[0].leaves())
    return "unfinished" if is_unfactored or is_unsimplified else "right"


def _verdict_on_a_number(problem: str, answers: list[str], notation: Language | None) -> str:
    if len(answers) > 1:
        return "no_answer"
    answer = answers[0].rpartition("=")[2].strip()
    wanted = calculate(problem, "en").value.number
    # 0,375 has one reading, but 1.125 has two, and the student is given the benefit of the doubt.
    readings = {calculate(answer, language).value.number for language in _readable(answer, notation)}
    if wanted in readings:
        is_a_number = len(parse(answer).leaves()) == 1 or re.fullmatch(
            r"(?:[0-9]+ )?[0-9]+ ?/ ?[0-9]+", answer
        )
        return "right" if is_a_number else "unfinished"
    places = re.fullmatch(r"[0-9]+[.,]([0-9]{2,})", answer)
    is_rounded = places and any(abs(wanted - given) < Fraction(1, 10 ** len(places[1])) for given in readings)
    return "right" if is_rounded and not numbers.is_written_in_full(numbers.Value(wanted)) else "wrong"


def _readable(answer: str, notation: Language | None) -> list[Language | None]:
    return ["pt" if "," in answer else "en"] if numbers.has_two_readings(answer) else [notation]


def _is_the_word(typed: str, word: str) -> bool:
    is_inflected = any(term(typed, language) == term(word.lower(), language) != "" for language in LANGUAGES)
    return is_inflected or SequenceMatcher(None, fold(typed), fold(word)).ratio() >= _NEAR_ENOUGH


def find_example(call: Call, state: State, notebook: Notebook) -> Done:
    """From the material if it has one, and else, for a kind of sum, one made up and worked."""
    memory, language = state["memory"], state["language"]
    topic = _topic_in_hand(memory) if call["input"] == ANY else call["input"]
    if not topic:
        return _failed(call, say("no_topic", language))
    found = []
    is_on_a_sum = call["input"] == ANY and (memory["ended_on_a_sum"] or memory.get("ended_on_an_exercise"))
    if (folder := state.get("material")) and not (is_on_a_sum and skill_named(topic)):
        with material.opened(folder) as index:
            found = material.examples(index, topic)
    if fresh := [one for one in found if one["text"][:_EXAMPLE_KEY] not in memory.get("examples", [])]:
        found = fresh
    elif skill := skill_named(topic):
        made = _from_a_seed(skill, state)
        _count(notebook, memory, made["topic"], made["question"])
        return _said(call, f"{say('worked_example', language)} {made['question']}\n{_worked(made, language)}")
    if not found:
        return _failed(call, say("no_example" if folder else "no_material", language, topic=topic))
    notebook.write("examples", found[0]["text"][:_EXAMPLE_KEY])
    notebook.write("topics", topic)
    opening = say("example" if fresh else "example_again", language)
    said = f"{opening}\n{material.quoted(found[:1], language)}"
    return Done({**outcome(call, said, material.numbered(found[:1], state)), "sources": found[:1]})


def _said(call: Call, said: str) -> Done:
    return Done(outcome(call, said, said))


def _failed(call: Call, said: str) -> Done:
    return Done(outcome(call, said, error=said))
