"""The controller with no model: it plans the whole turn from the message, and quotes what the tools say.

Each clause is tried as something said about the student, a part of a lesson, and a calculation. What is none
of these is prose: a problem if it has formulas or amounts, small talk if it asks for nothing, or a search.
"""

from __future__ import annotations

import re
from typing import Any

from retoma.apps.tutor import _intents as intents
from retoma.apps.tutor import _sums as sums
from retoma.apps.tutor._answers import is_an_answer
from retoma.apps.tutor._clauses import bare, clauses
from retoma.apps.tutor._everyday import everyday, varied
from retoma.apps.tutor._memory import Memory
from retoma.apps.tutor._numbers import LITERAL
from retoma.apps.tutor._problems import algebra_calls
from retoma.apps.tutor._state import SAY, Call, State
from retoma.apps.tutor._teaching import ANOTHER, ANY
from retoma.apps.tutor._text import fold, in_full
from retoma.apps.tutor._words import Words

SMALL_TALK = ("hello", "thanks", "goodbye", "ok")


class Rules:
    def plan(self, state: State) -> dict[str, Any]:
        return {"plan": plan(state["message"], state["memory"])}

    def decide(self, state: State) -> dict[str, Any]:
        return {}

    def answer(self, state: State) -> str:
        return "\n".join(outcome["said"] for outcome in state["outcomes"] if outcome["said"])


def plan(message: str, memory: Memory) -> list[Call]:
    planner = _Planner(message, memory)
    for clause in clauses(in_full(message)):
        planner.take(clause)
    planner.settle_prose()
    # Courtesies get a reply only when they are all that was said.
    requests = [call for call in planner.calls if not is_small_talk(call)]
    return (
        requests or sorted(planner.calls, key=lambda call: call["input"] == "ok")[:1] or [_remark("invite")]
    )


def is_small_talk(call: Call) -> bool:
    return call["tool"] == SAY and call["input"] in SMALL_TALK


def _remark(phrase: str) -> Call:
    return Call(tool=SAY, input=phrase)


class _Planner:
    """Prose is held back until it ends, since a problem runs over several clauses."""

    def __init__(self, message: str, memory: Memory) -> None:
        self._message = message
        self.calls: list[Call] = []
        self._prose: list[str] = []
        self._topic = memory.get("newest_subject")
        self._exercise = memory.get("exercise")
        self._is_practising = bool(memory.get("ended_on_an_exercise"))
        self._has_mistakes = bool(memory.get("mistakes"))
        last = memory["last_result"]
        self._has_last = last is not None
        self._is_on_a_sum = memory["ended_on_a_sum"]
        self._asked = last.get("asked", "") if last else ""
        self._formula = last.get("formula") if last else None

    def take(self, typed: str) -> None:
        if not (clause := bare(typed)):
            return
        words = Words(clause)
        goes_on = (
            bool(self.calls) or re.match(r"(?:ok,? )?(?:e|and|mas|but|agora|now)\b", fold(typed)) is not None
        )
        calls = (
            self._erasure(words)
            or self._practice(words)
            or self._attempt(words)
            or self._about_the_student(words)
            or self._calculations(words, goes_on)
            or self._again(words)
        )
        if not calls:
            self._prose.append(clause)
            return
        self.settle_prose()
        self.calls += calls

    def _erasure(self, words: Words) -> list[Call]:
        if part := intents.part_to_erase(words):
            return [Call(tool="forget", input=part)]
        return [_remark("how_to_erase")] if intents.asks_how_to_erase(words) else []

    def _practice(self, words: Words) -> list[Call]:
        """A request for an example or an exercise."""
        topic = re.sub(r"^[0-9]+(?: (?!grau)|$)", "", words.subject) if words.names_a_subject else ""
        if intents.wants_an_example(words):
            return [Call(tool="example", input=topic or ANY)]
        is_implied = not words.names_a_subject and (
            (self._is_practising and intents.wants_one_more(words))
            or (self._has_mistakes and intents.wants_to_review(words))
        )
        if not (is_implied or intents.wants_an_exercise(words)):
            return []
        if sums.is_a_problem(self._message) and not words.has(
            "i"
        ):  # "she practises 3 hours a day" asks for no exercise
            return []
        self._is_practising, self._is_on_a_sum = True, False
        return [Call(tool="exercise", input=topic or (ANOTHER if intents.wants_one_more(words) else ANY))]

    def _attempt(self, words: Words) -> list[Call]:
        """An answer to the open exercise, or a call for help with it."""
        earlier = [call for call in self.calls if call["tool"] in ("check", "hint")]
        if self._exercise and is_an_answer(words, self._exercise, is_in_hand=self._is_practising):
            for call in earlier:  # "x = 2; x = 3" is one answer, and "I don't know, 5?" is an answer
                self.calls.remove(call)
            before = [call["input"] for call in earlier if call["tool"] == "check"]
            return [Call(tool="check", input="; ".join([*before, words.clause]))]
        if any(not word.is_known for word in words.own):
            return []
        is_stuck = words.has("help", "hard") or intents.is_confused(words) or intents.wants_explaining(words)
        if self._exercise and intents.wants_the_solution(words) and (self._is_practising or not words.own):
            kind = "solution"
        elif words.has("hint") or (self._exercise and self._is_practising and is_stuck and not words.own):
            kind = "hint"
        else:
            return []
        return [_remark("ok") if earlier else Call(tool="hint", input=kind)]  # one hint a turn

    def _about_the_student(self, words: Words) -> list[Call]:
        if name := intents.name_given(words):
            return [Call(tool="remember", input=f"name: {name}")]
        points_at_the_topic = words.has("pointer") and not (words.own or self._is_on_a_sum)
        topic = words.subject if words.names_a_subject else self._topic if points_at_the_topic else None
        if topic and (kind := intents.fact_told(words)) and not sums.is_a_problem(words.clause):
            self._topic, self._is_on_a_sum = topic, False
            return [Call(tool="remember", input=f"{kind}: {topic}")]
        if words.own:
            return []
        if (
            words.has("review", "exercise")
            and words.has("question")
            and words.says(r"\b(?:i|eu|devo|posso|preciso)\b")
        ):
            return [_remark("suggest")]
        if intents.asks_for_memory(words):
            return [Call(tool="recall", input="all")]
        if intents.asks_about_the_tutor(words):
            return [_remark("help")]
        return [_remark("invite")] if words.says(r"(?:duvida|pergunta|question)$") else []

    def _calculations(self, words: Words, goes_on: bool) -> list[Call]:
        opens_with_a_number = len(self._prose) == 1 and re.fullmatch(rf"-?{LITERAL}", self._prose[0])
        found = sums.sums_in(words, has_last=self._has_last or bool(opens_with_a_number))
        is_a_follow_up = goes_on or words.says(r"%|\b(?:se|if|about|instead|vez|same|mesm[oa])\b")
        may_vary = is_a_follow_up and not self._prose and (not found or _is_one_number(found[0].expression))
        if may_vary and (call := self._variation(words.clause)):
            return [call]
        if not found:
            return []
        if opens_with_a_number and sums.uses_last(found[0].expression):  # "50, some 10"
            found.insert(0, sums.Sum(self._prose.pop()))
        calls: list[Call] = []
        for expression, claimed in found:
            # In "15% of 80 and 20%" the second is a follow-up too.
            variation = self._variation(expression) if calls and _is_one_number(expression) else None
            calls.append(variation or self._sum(expression))
            calls += [_remark(f"claim {claimed}")] if claimed else []
        return [*calls, _remark("steps")] if sums.wants_steps(words) else calls

    def _sum(self, expression: str) -> Call:
        self._has_last = self._is_on_a_sum = True
        self._asked, self._formula = expression, None
        return Call(tool="calculator", input=expression)

    def _variation(self, clause: str) -> Call | None:
        if not self._is_on_a_sum or not (changed := varied(clause, self._asked)):
            return None
        return Call(tool="algebra", input=changed) if self._formula else self._sum(changed)

    def _again(self, words: Words) -> list[Call]:
        """A request to go over a subject, by default the last one, or over the calculation just made."""
        is_confused = intents.is_confused(words)
        if words.names_a_subject:
            is_a_question = words.has("question") and words.has("pointer")
            is_of_others = not words.has("i") and not words.says(
                r"^(?:ainda |still )?(?:nao|don|didn|can)|entend"
            )
            if not is_confused or is_a_question or is_of_others or words.says("[0-9=]"):
                return []
            return [Call(tool="remember", input=f"difficulty: {words.subject}"), self._search(words.clause)]
        if self._prose or words.has("thanks", "bye") or not (is_confused or intents.wants_explaining(words)):
            return []
        if self._is_on_a_sum:
            return [_remark("steps")]
        if words.has("steps", "wrong") and words.has("question") and words.asked_about:
            return []  # "what are the steps?" asks the material
        if not self._topic:
            return [_remark("no_topic")]
        noted = [Call(tool="remember", input=f"difficulty: {self._topic}")] if is_confused else []
        is_answered = any(call["tool"] in ("search", "example") for call in self.calls)
        return (noted or [_remark("ok")]) if is_answered else [*noted, Call(tool="search", input=self._topic)]

    def settle_prose(self) -> None:
        prose, self._prose = self._prose, []
        questions = [clause for clause in prose if len(prose) > 1 and _stands_beside(clause)]
        if calls := self._problem([clause for clause in prose if clause not in questions]):
            self.calls += [*map(self._search, questions), *calls]
            return
        remarks = {clause: intents.small_talk(Words(clause)) for clause in prose}
        self.calls += [_remark(phrase) for phrase in remarks.values() if phrase]
        self.calls += map(self._search, _questions([clause for clause in prose if not remarks[clause]]))

    def _problem(self, prose: list[str]) -> list[Call]:
        last = (self._asked, self._formula) if self._is_on_a_sum and self._formula else None
        if calls := algebra_calls(prose, last):
            self._is_on_a_sum = True
            return calls
        if expression := everyday(", ".join(prose)):
            return [self._sum(expression)]
        is_beyond = any(map(sums.is_symbolic, prose)) or sums.is_a_problem(", ".join(prose))
        return [_remark("beyond")] if is_beyond else []

    def _search(self, question: str) -> Call:
        words = Words(question)
        if words.asked_about and not words.has("pointer"):
            self._topic = words.asked_about
        elif not (self._topic or words.asked_about):
            return _remark("no_topic")
        self._is_on_a_sum = False
        return Call(tool="search", input=question)


def _is_one_number(expression: str) -> bool:
    return re.fullmatch(rf"{LITERAL} ?(?:%|por ?cento|percent)?", fold(expression)) is not None


def _stands_beside(clause: str) -> bool:
    """Whether it is a question of its own, and no part of a problem."""
    words = Words(clause)
    is_a_question = words.is_defining or sums.is_conceptual(clause)
    asks_for_a_number = re.search(r"[0-9=^]|\b[xyz]\b|price|cost|total|average|discount|roots", words.text)
    return is_a_question and words.names_a_subject and not asks_for_a_number


def _questions(prose: list[str]) -> list[str]:
    """A clause joins the one before it, unless each asks about a subject of its own."""
    questions: list[str] = []
    for clause in prose:
        words = Words(clause)
        is_new = (words.is_defining or words.has("ask") or clause[0].isupper()) and not words.has("pointer")
        if questions and not (is_new and words.asked_about and Words(questions[-1]).asked_about):
            questions[-1] += f"; {clause}"
        else:
            questions.append(clause)
    return questions
