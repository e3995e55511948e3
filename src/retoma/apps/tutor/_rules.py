"""The controller with no model: it plans the whole turn from the message, and quotes what the tools say."""

from __future__ import annotations

import re
from typing import Any

from retoma.apps._documents.language import Language
from retoma.apps.tutor import _sums as sums
from retoma.apps.tutor._clauses import GREETING, bare, clauses
from retoma.apps.tutor._memory import Memory
from retoma.apps.tutor._numbers import LITERAL
from retoma.apps.tutor._state import SAY, Call, State
from retoma.apps.tutor._subjects import stands_alone, subject
from retoma.apps.tutor._text import fold, in_full, pattern

_ERASE = r"""(?:esquec(?:a|e|er)|apag(?:ue|a|ar)|limp(?:e|a|ar)|delet(?:e|a|ar)|exclu(?:a|ir)|forget|erase
    |clear|reset|wipe)"""
_MY = r"(?:(?:[oa]s?|tod[oa]s(?: [oa]s)?|toda a|all(?: of)?|the) )?(?:(?:meus?|minhas?|sua|my|your) )?"
_ABOUT_ME = r"(?:sobre mim|de mim|a meu respeito|about me|of me|on me)"
_KNOWN = r"(?:(?:o )?que (?:voce )?(?:sabe|lembra)|(?:what |that )?(?:do )?you (?:know|remember))"
_SO = r"(?:(?:muita|bastante|um pouco de|a lot of|some|a) )?"
_I = r"(?:(?:eu|ainda|tambem|ja) )*"
_I_AM = r"(?:i'?m|i am)(?: still| really| also)?"

# Each form takes a whole clause. It gives a tool and an input, in which {} stands for the group that matched.
_FORMS = [
    (pattern(source), tool, input)
    for source, tool, input in (
        (
            rf"""/(?:forget|esquecer)|me esquec[ae]|{_ERASE}(?: me|-me| {_ABOUT_ME}
            | (?:tudo|everything|all|{_MY}(?:memoria|dados|historico|memory|data
            |history))(?: {_KNOWN})?(?: {_ABOUT_ME})?
            | {_KNOWN}(?: {_ABOUT_ME})?)""",
            "forget",
            "all",
        ),
        (rf"{_ERASE} {_MY}(?:nome|name)", "forget", "name"),
        (rf"{_ERASE} {_MY}(?:dificuldades?|difficult(?:y|ies))", "forget", "difficulties"),
        (rf"{_ERASE} {_MY}(?:assuntos|topicos|temas|topics)", "forget", "topics"),
        (rf"{_ERASE} {_MY}(?:(?:ultimo )?resultado|(?:last )?result)", "forget", "last_result"),
        (
            rf"{_ERASE}(?: isso| it| that)?|(?:como|how)\b.* {_ERASE} {_MY}(?:memoria|dados|memory|data)",
            SAY,
            "how_to_erase",
        ),
        (
            rf"""/(?:memory|memoria)|(?:(?:(?:me )?mostr(?:e|a|ar)|ver|show(?: me)?|list[ea]?) )?
            (?:{_MY}(?:memoria|memory)|{_KNOWN}(?: {_ABOUT_ME})?)
            |(?:me )?(?:mostr[ae]|show(?: me)?) {_MY}(?:dados|data)
            |(?:(?:qua(?:l|is)(?: e| sao| foi| era)?|what(?: is|'?s| are| was| were)
            |(?:voce )?(?:se )?lembra(?: d[eoa]s?)?
            |(?:do you )?(?:remember|know)|mostr[ae]|show(?: me)?) )?(?:[oa]s? |the )?
            (?:(?:meus?|minhas?|my) (?:nome|name|dificuldades?|difficult(?:y|ies)|assuntos|topics)
            |(?:meu |my )?(?:ultimo resultado|last result|last answer))
            |como (?:eu )?me chamo|quem sou eu|who am i|(?:voce )?(?:se )?lembra de mim
            |(?:do you )?remember me
            |(?:em|com|no) que (?:eu )?tenho dificuldades?|what do i (?:struggle|have trouble) with
            |o que (?:eu |nos |a gente )?(?:ja )?(?:estudei|estudamos|estudou|vimos)(?: \w+){{,3}}
            |what (?:did|have) (?:i|we) (?:stud(?:y|ied)|cover(?:ed)?)(?: \w+){{,3}}""",
            "recall",
            "all",
        ),
        (
            rf"""{_I}(?:tenho|(?:estou|to) (?:com|tendo)|sinto) {_SO}(?:dificuldades?|duvidas?|problemas?)
            [ ](?:com|em|n[oa]s?|sobre|de|para|pra) (.+)
            |minha (?:maior )?dificuldade (?:e|sao)(?: com| em)? (.+)
            |{_I}(?:sou ruim|sou pessim[oa]|vou mal) (?:em|de|com) (.+)
            |{_I}acho (.+?) (?:muito )?dific(?:il|eis)
            |(?:i(?: still| really| also)? (?:struggle
            |have {_SO}(?:trouble|difficult(?:y|ies)|problems?|hard time))
            |{_I_AM} (?:struggling|having {_SO}(?:trouble|difficulty|hard time)|bad|not good|weak)) (?:with
            |in|at) (.+)
            |i find (.+?) (?:very |really )?(?:hard|difficult|confusing)
            |(.+?) (?:is|are) (?:very |really )?(?:hard|difficult) for me|i suck at (.+)
            |(?!o |qual|que|wh|how|quem)(\w+) (?:e|sao) (?:muito )?dific(?:il|eis)(?: pa?ra mim)?""",
            "remember",
            "difficulty: {}",
        ),
        (
            rf"""{_I}(?:entendi|aprendi) (?!nada)(.+)|{_I}nao tenho (?:mais )?dificuldades? (?:com|em) (.+)
            |i (?:now |finally )?understand (.+?)(?: now)?
            |i (?:no longer|don'?t) struggle with (.+?)(?: any ?more)?""",
            "remember",
            "understood: {}",
        ),
        (
            rf"""{_I}(?:(?:estou|to) (?:estudando|aprendendo)|quero estudar) (.+)
            |{_I_AM} (?:studying|learning) (.+)""",
            "remember",
            "topic: {}",
        ),
        (
            r"""/?(?:help|ajuda)|me ajud[ae]r?|help me|o que voce (?:faz|(?:sabe|pode) fazer)
            |what can you do|quem e voce|who are you
            |qual (?:e )?(?:o )?seu nome|what(?: is|'?s) your name""",
            SAY,
            "help",
        ),
        (
            r"""(?:muito )?(?:obrigad[oa]|brigad[oa]|valeu|vlw|obg)|thanks(?: a lot)?
            |thank you(?: (?:so|very) much)?|thx""",
            SAY,
            "thanks",
        ),
        (r"tchau|adeus|ate (?:logo|mais|amanha)|(?:good)?bye|see you|/?(?:sair|exit|quit)", SAY, "goodbye"),
        (
            r"""k{3,}|(?:ha|rs){2,}|lol|sim|nao|certo|legal|blz|(?:ja )?entendi|yes|no|cool|great|nice
            |got it|i see|i understand""",
            SAY,
            "ok",
        ),
        (r"(?:eu )?tenho (?:uma )?(?:duvida|pergunta)|i have a question", SAY, "invite"),
        (r"tudo (?:bem|bom)|como vai(?: voce)?|how are you|there", SAY, "hello"),
        (
            r"""o que (?:eu )?(?:devo|preciso|posso|deveria) (?:estudar|revisar|praticar)(?: \w+)?
            |what (?:should|do|can) i (?:need to )?(?:study|review|practi[cs]e)(?: \w+)?""",
            SAY,
            "suggest",
        ),
    )
]
_NAME = pattern(
    rf"""(?:(?:o )?meu nome e|(?:eu )?me chamo|chamo-me|(?:pode )?me cham(?:e|a|ar) de
    |my name(?: is|'s)|call me
    |(?P<loosely>(?:eu )?sou(?: [oa])?|aqui e [oa]
    |{_I_AM})) (?P<name>[^\W\d_][\w'.-]*(?: (?!e |and )[^\W\d_][\w'.-]*){{,4}})
    (?(loosely)|(?:(?:,| e| and) .*)?)"""
)
_CONFUSED = pattern(
    rf"""(?:{_I}nao (?:entend[oi]|consigo entender|(?:estou|to) entendendo)(?: nada(?: de)?| muito bem| bem
    | direito)?
    |i (?:still )?(?:don'?t|do not|didn'?t|can'?t) (?:understand|get)
    |{_I_AM} (?:so )?(?:confused|lost)(?: about| by| in| with)?
    |{_I}(?:estou|to) (?:perdid|confus)[oa](?: em| com)?)(?: (.+))?"""
)
_MORE = pattern(
    r"""(?:(?:me )?(?:expli(?:que|ca|car)|fal[ae]|cont[ae])|explain
    |tell me)(?: (?:isso|it|that))?(?: (?:mais|melhor|more|better))?
    |(?:(?:me )?(?:de|da|dar)|give me) (?:um |an )?ex[ea]mpl[oe]|(?:um |an )?ex[ea]mpl[oe]|mais|more
    |continu[ae]|go on|como assim"""
)
_HOW = pattern(
    r"""(?:(?:me )?(?:expli(?:que|ca)|mostr[ae]|fa(?:z|ca))|explain|show(?: me)?|do it)?
    (?: (?:o|os|the|your))? ?(?:passo a passo|passos|step by step|steps|(?<=your )work(?:ing)?)
    |como (?:voce )?(?:chegou|fez|calculou|deu)(?: \w+){,3}|how did you (?:get|do|work)(?: \w+){,3}
    |por que|why|como|how|(?:es)?ta errado|tem certeza|are you sure|that(?:'?s| is) wrong"""
)


class Rules:
    def plan(self, state: State) -> dict[str, Any]:
        return {"plan": plan(state["message"], state["memory"], state["language"])}

    def decide(self, state: State) -> dict[str, Any]:
        return {}

    def answer(self, state: State) -> str:
        return "\n".join(outcome["said"] for outcome in state["outcomes"] if outcome["said"])


def plan(message: str, memory: Memory, language: Language) -> list[Call]:
    planner, message = _Planner(memory, language), in_full(message)
    for clause in clauses(message):
        planner.take(bare(clause))
    planner.settle_prose()
    is_greeting = re.match(GREETING + r"\b", fold(message))
    return planner.calls or [Call(tool=SAY, input="hello" if is_greeting else "invite")]


def mentions_erasing(message: str) -> bool:
    return pattern(rf"\b{_ERASE}\b").search(fold(message)) is not None


def _capitalised(name: str) -> str:
    parts = name.split()
    return " ".join(
        p.title() if p.islower() and p not in ("da", "de", "do", "das", "dos") else p for p in parts
    )


class _Planner:
    """Prose is held back until it ends, since a word problem runs over several clauses."""

    def __init__(self, memory: Memory, language: Language) -> None:
        self.calls: list[Call] = []
        self._prose: list[str] = []
        self._language = language
        self._topic = next(reversed(memory["topics"] or memory["difficulties"]), None)
        self._has_last = memory["last_result"] is not None
        self._is_on_a_sum = memory["ended_on_a_sum"]

    def take(self, clause: str) -> None:
        if not clause:
            return
        if not (
            calls := self._again(clause) or self._about_the_student(clause) or self._calculations(clause)
        ):
            self._prose.append(clause)
            return
        self.settle_prose()
        self.calls += calls

    def settle_prose(self) -> None:
        prose, self._prose = self._prose, []
        if not (any(map(sums.is_symbolic, prose)) or sums.is_a_problem(", ".join(prose))):
            self.calls += map(self._search, self._questions(prose))
            return
        for position, clause in enumerate(prose):  # a question that only stands beside the problem
            is_asked = sums.is_conceptual(clause) or (position == 0 and fold(clause).startswith("what"))
            if is_asked and len(prose) > 1 and not re.search("[0-9=^]", clause):
                self.calls.append(self._search(clause))
        self.calls.append(Call(tool=SAY, input="beyond"))

    def _questions(self, prose: list[str]) -> list[str]:
        """A clause joins the one before it, unless each names a subject of its own."""
        questions: list[str] = []
        for clause in prose:
            is_new = subject(clause) != clause or clause[0].isupper()
            if questions and not (
                is_new and all(stands_alone(q, self._language) for q in (clause, questions[-1]))
            ):
                questions[-1] += f"; {clause}"
            else:
                questions.append(clause)
        return questions

    def _search(self, question: str) -> Call:
        if any(stands_alone(part, self._language) for part in question.split("; ")):
            self._topic, self._is_on_a_sum = subject(question), False
            return Call(tool="search", input=question)
        return Call(tool="search", input=self._topic) if self._topic else Call(tool=SAY, input="no_topic")

    def _calculations(self, clause: str) -> list[Call]:
        opens_with_a_number = len(self._prose) == 1 and re.fullmatch(rf"-?{LITERAL}", self._prose[0])
        found = sums.expressions(clause, has_last=self._has_last or bool(opens_with_a_number))
        if not found:
            return []
        if opens_with_a_number and sums.uses_last(found[0]):  # "50, some 10"
            found.insert(0, self._prose.pop())
        self._has_last = self._is_on_a_sum = True
        calls = [Call(tool="calculator", input=expression) for expression in found]
        return [*calls, Call(tool=SAY, input="steps")] if sums.wants_steps(clause) else calls

    def _about_the_student(self, clause: str) -> list[Call]:
        text = fold(clause)
        for form, tool, input in _FORMS:
            if found := form.fullmatch(text):
                if not found.lastindex:
                    return [Call(tool=tool, input=input)]
                said = clause[slice(*found.span(found.lastindex))]
                topic = subject(said) if stands_alone(said, self._language) else self._topic
                self._topic, self._is_on_a_sum = topic, False
                return [
                    Call(tool=tool, input=input.format(topic)) if topic else Call(tool=SAY, input="no_topic")
                ]
        if found := _NAME.fullmatch(text):
            name = clause[slice(*found.span("name"))]
            # "I'm Ana", but not "I'm tired" or "I'M TIRED"
            if not found["loosely"] or (name == _capitalised(name) and not name.isupper()):
                return [Call(tool="remember", input=f"name: {_capitalised(name)}")]
        return []

    def _again(self, clause: str) -> list[Call]:
        """A request to go over a subject, by default the last one, or over the calculation just made."""
        text = fold(clause)
        found, wants_more = _CONFUSED.fullmatch(text), _MORE.fullmatch(text) or _HOW.fullmatch(text)
        names_nothing = wants_more or (found and not stands_alone(found[1] or "", self._language))
        if self._is_on_a_sum and names_nothing and not self._prose:
            return [Call(tool=SAY, input="steps")]
        if wants_more:
            return [] if self._prose else [self._search("")]
        if not found:
            return []
        search = self._search(clause[found.start(1) :] if found[1] else "")
        difficulty = Call(tool="remember", input=f"difficulty: {self._topic}")
        return [search] if search["tool"] == SAY else [difficulty, search]
