"""What a message's words are for, whatever their order and however they are spelt.

Students do not type set phrases, so the rules look for none. Each word that the tutor knows has one or more
senses, and a rule asks which senses a clause has. The words that are left over are what it is about.
"""

from __future__ import annotations

import re
from functools import lru_cache
from typing import NamedTuple

from retoma.apps._documents.language import LANGUAGES, Language
from retoma.apps._index.terms import term
from retoma.apps.tutor._notation import NUMBER_WORDS
from retoma.apps.tutor._text import fold

# Each sense has its Portuguese words, a bar, and its English ones. A word on both sides tells no language.
_COURTESIES = {
    "hello": "oi oie ola opa eae eai iae salve | hi hello hey heya yo sup",
    "thanks": "obrigado obrigada brigado brigada valeu vlw obg grato | thanks thank thx ty tysm cheers",
    "bye": "tchau xau adeus flw falou fui sair | bye goodbye cya gtg exit quit",
    "filler": """ok ai ae aqui la ne mano vei gente prof professor professora tutor favor pf pfv pfvr
        entao agora depois mesmo rapido rapidinho assim aff eita nossa ah ata hm k kk rs ha haha blz
        beleza sim bora vamos vou vai ta to tava estou fica ficou fico seria sera novo hoje amanha
        preciso devo desculpa
        | ok okay tutor please pls plz bro dude lol lmao omg ah oh hm um uh haha yes yeah yep just really
        actually pretty quick again now lets let wait gonna wanna got get go today tomorrow thing
        need sorry""",
    "ask": """explica explique explicar fala fale falar conte diga diz dizer ensina ensine ensinar
        responda defina define pesquise procure busque resuma mostra mostre mostrar ver liste saber quero
        queria gostaria pode poderia consegue significa quer aprender entender definicao significado
        conceito resumo
        | explain tell teach describe define search look show list want like mean means learn definition
        meaning summarize summarise summary""",
    "give": "da de dar passa passe manda mande faz faca cria | give gimme ask send set get",
    "help": "ajuda ajude ajudar socorro | help",
    "i": "eu me mim meu meus minha minhas sou estou tenho acho vou | i me my im ive am",
    "you": "voce seu sua te | you your youre",
    "not": "nao nada nem nunca | not no dont don didnt didn cant cannot t nothing never",
    "understand": """entendi entendo entendendo aprendi saquei consigo conseguindo
        | understand understood get got""",
    "know": "sei sabe lembra | know remember",
    "question": """qual quais quem quando onde aonde como porque quanto quantos quantas
        | what whats who when where why how hows which""",
    "pointer": """isso disso nisso isto disto ele ela eles elas dele dela deles delas
        | it its they them this that""",
}
_REQUESTS = {
    "hard": """dificuldade dificuldades dificil dificeis duvida duvidas problema problemas ruim pessimo
        pessima mal
        | struggle struggling trouble difficulty difficulties problems hard difficult confusing bad weak
        suck""",
    "lost": "perdido perdida confuso confusa travei boiando ideia | confused lost stuck idk dunno idea",
    "more": "mais melhor continua continue direito | more better continue",
    "another": "outro outra proximo proxima pula | another next different skip",
    "example": "exemplo exemplos exemplifique | example examples instance",
    "exercise": """exercicio exercicios treinar treino praticar testa quiz desafio
        | exercise exercises practice practise quiz drill challenge""",
    "task": "questao questoes pergunta perguntas problema conta teste | question questions problem test",
    "hint": "dica dicas pista | hint hints tip clue",
    "solution": "resposta solucao resolucao gabarito desisto | answer solution",
    "guess": "acho deu resposta chuto | think guess answer got maybe",
    "steps": "passo passos chegou fez calculou certeza | step steps working sure",
    "wrong": "errei errado errada erros | wrong missed mistakes",
    "review": "revisar revisao rever estudar | review revise study",
    "studying": """estudando aprendendo estudei estudamos estudou vimos assuntos
        | studying learning studied topics""",
    "memory": "memoria dados | memory data",
    "name": "nome chamo | name",
    "last": "ultimo | last",
    "compute": """quanto quantos calcule calcula calcular calculo resolva resolve resolver efetue faz
        faca faco fazer pegue considere comece resultado valor vale simplifica simplifique simplificar
        | much calculate compute evaluate solve work start result value simplify reduce""",
    "light": "serve servem funciona acontece ocorre usa usado usada | happen happens work works used use",
}
# These may be what a question is about, so they count among its subject's words.
_NOUNS = {
    "pleasantry": """bom boa dia tarde noite bem certo legal show top massa otimo perfeito demais cara
        tipo logo tranquilo interessante claro
        | good morning afternoon evening night cool great nice awesome perfect fine well right lot see
        later interesting clear going time man real sense makes""",
    "maths": """equacao equacoes sistema funcao expressao fracao decimal raizes bhaskara grau relacao
        sabendo ache encontre acha achar determine descubra igual
        | equation equations system function expression fraction decimal roots find respect given equals
        out""",
    "solve": "resolva resolve resolver raizes isole | solve roots isolate",
    "derive": "derivada deriva derive derivar | derivative derive differentiate",
    "integrate": "integral integra integre integrar | integral integrate antiderivative",
    "simplify": "simplifica simplifique simplificar reduza | simplify simplified reduce",
    "expand": "expanda expande expandir desenvolva desenvolve | expand",
    "factor": "fatora fatore fatorar fatoracao | factor factorise factorize",
    "erase": "esqueca esquece apague | forget erase delete",
    "gcd": "mdc | gcd gcf hcf",
    "lcm": "mmc | lcm",
    "prime": "primo | prime",
}
# These belong to a calculation. They are listed to have their slips mended and to tell the language.
_SIGNS = """vezes menos dividido multiplicado elevado quadrado cubo cubica raiz quadrada porcento metade
    dobro triplo fatorial desconto aumento media soma somar subtraia tire multiplique multiplica divida
    dividir eleve dobre aumente aumenta diminua dobra tira arredonde dois tres mil
    | times plus minus divided multiplied squared cubed square root percent half twice double power
    discount average add subtract multiply divide triple increase decrease two three thousand
   """

_TALK = frozenset({*_COURTESIES, *_REQUESTS, "stop"})
_COURTEOUS = frozenset({*_COURTESIES, "stop"})
_WORD = re.compile(r"[^\W_]+")
# A short word is a slip away from too many others. Beside numbers it has fewer meanings.
_SHORTEST_MENDED, _SHORTEST_IN_PROSE = 5, 7


def _listed() -> tuple[dict[str, set[str]], dict[Language, set[str]]]:
    senses: dict[str, set[str]] = {}
    spoken: dict[Language, set[str]] = {"pt": set(), "en": set()}
    for sense, both in {**_COURTESIES, **_REQUESTS, **_NOUNS, "sign": _SIGNS}.items():
        for known, side in zip(spoken.values(), both.split("|"), strict=True):
            known.update(side.split())
            for word in side.split():
                senses.setdefault(word, set()).add(sense)
    return senses, spoken


def _shortened(word: str) -> list[str]:
    """Two words that share one of these differ by a letter added, lost, mistaken or moved."""
    return [word, *(word[:i] + word[i + 1 :] for i in range(1, len(word)))]


_SENSES, _SPOKEN = _listed()
_NEAR = {
    short: word for word in reversed(_SENSES) if len(word) >= _SHORTEST_MENDED for short in _shortened(word)
}


# These verbs have many endings, and no other word starts as they do.
_START = 7
_STARTS = {word[:_START]: word for word in ("simplified", "exemplifique")}


def _is_stop_word(word: str) -> bool:
    return not all(term(word, language) for language in LANGUAGES)


@lru_cache(maxsize=10_000)
def _meant(word: str, shortest: int) -> str:
    """The known word that this one stands for, as "valeuuu" and "exmaple" do; or else itself."""
    if word in _SENSES or word in NUMBER_WORDS or _is_stop_word(word) or not word.isalpha():
        return word
    for unstretched in (re.sub(r"(.)\1+$", r"\1", word), re.sub(r"(..?)\1{2,}", r"\1", word)):
        if unstretched in _SENSES:
            return unstretched
    if inflected := _STARTS.get(word[:_START]):
        return inflected
    # People seldom get the first letter wrong.
    near = (_NEAR[short] for short in _shortened(word) if short in _NEAR and _NEAR[short][0] == word[0])
    near = (
        known for known in near if len(known) >= _SHORTEST_IN_PROSE or _SENSES[known] & {"sign", "compute"}
    )
    return next((known for known in near if min(len(known), len(word) + 1) >= shortest), word)


def mended(text: str) -> str:
    """Folded, and with no slips in the words of mathematics."""

    def meant(found: re.Match[str]) -> str:
        word = _meant(found[0], _SHORTEST_MENDED)
        return word if _SENSES.get(word, set()) - {*_TALK - {"compute"}, "pleasantry"} else found[0]

    return _WORD.sub(meant, fold(text))


class Word(NamedTuple):
    text: str
    start: int
    end: int
    senses: frozenset[str]

    @property
    def is_known(self) -> bool:
        """Whether a calculation beside it can do without it."""
        return bool(self.senses) and "sign" not in self.senses


class Words:
    """A clause, as its senses and its subject."""

    def __init__(self, clause: str) -> None:
        self.clause, self.text = clause, fold(clause)
        self._shortest_mended = _SHORTEST_MENDED if re.search("[0-9]", clause) else _SHORTEST_IN_PROSE
        self.all = [self._word(found) for found in _WORD.finditer(self.text)]
        self._senses = {sense for word in self.all for sense in word.senses}
        self.own = [word for word in self.all if not word.senses & _TALK]
        """Those that say what it is about."""
        self.unknown = [word for word in self.all if not word.is_known]

    def _word(self, found: re.Match[str]) -> Word:
        text = _meant(found[0], self._shortest_mended)
        senses = {*_SENSES.get(text, ()), *(["stop"] if _is_stop_word(text) else [])}
        if text == "to" and re.match(r" (?:com|sem|\w+d[oa])\b", self.text[found.end() :]):  # tô
            senses.add("i")
        if text == "que" and re.search(r"\b(?:o|por|pra|para|em|no) $", self.text[: found.start()]):
            senses.add("question")
        return Word(text, found.start(), found.end(), frozenset(senses))

    def has(self, *senses: str) -> bool:
        """Whether it has any of them."""
        return not self._senses.isdisjoint(senses)

    def says(self, form: str | re.Pattern[str]) -> bool:
        """For the few meanings that lie in the order of words."""
        return re.search(form, self.text) is not None

    @property
    def names_a_subject(self) -> bool:
        return any("pleasantry" not in word.senses for word in self.own)

    @property
    def subject(self) -> str:
        """As typed, from the first of its own words to the last."""
        return self._span(self.own)

    @property
    def asked_about(self) -> str:
        """As `subject`, for a question, which may well be about "memory" or "exercise"."""
        return self._span([word for word in self.all if not word.senses & {*_COURTEOUS, "light", "more"}])

    @property
    def question(self) -> str:
        """Without the words that only a chat has, since no passage would hold them."""
        text = self.clause
        for word in reversed(self.all):
            if word.senses & _COURTEOUS and not word.senses & {"stop", "question"}:
                text = text[: word.start] + text[word.end :]
        return " ".join(text.split())

    @property
    def is_defining(self) -> bool:
        return (
            re.search(r"\b(?:o que (?:e|sao|significa)|what(?: is|'?s| are)|quem|who)\b", self.text)
            is not None
        )

    def _span(self, words: list[Word]) -> str:
        return self.clause[words[0].start : words[-1].end] if words else ""


def language_of(message: str) -> Language | None:
    """None when nothing tells, as in "2+2". Lone letters beside signs are variables."""
    prose = re.sub(r"\S*[=^+*/(]\S*|\b[b-df-hj-np-z]\b", " ", message)
    lead = 2 * bool(re.search(r"[ãõçáéíóúâêô]|\bsome [0-9]|r\$", message.lower()))
    for word in Words(prose).all:
        portuguese, english = (
            word.text in _SPOKEN[language] or not term(word.text, language) for language in ("pt", "en")
        )
        lead += portuguese - english
    return None if not lead else "pt" if lead > 0 else "en"
