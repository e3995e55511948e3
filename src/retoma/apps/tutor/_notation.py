"""From arithmetic as people type it, in signs or in words, to the few tokens that the parser knows."""

from __future__ import annotations

import re
from collections.abc import Callable

from retoma.apps.tutor._numbers import LITERAL, Refusal
from retoma.apps.tutor._spelled import SPELLED, to_digits
from retoma.apps.tutor._text import fold, pattern

_Rewrite = tuple[re.Pattern[str], str | Callable[[re.Match[str]], str]]

_RAISED = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻", "0123456789-")
_VULGAR = {"½": "1/2", "⅓": "1/3", "⅔": "2/3", "¼": "1/4", "¾": "3/4", "⅕": "1/5", "⅛": "1/8"}
_ORDINALS = {
    name: number
    for number, names in enumerate(
        """meio/halve/half/segunda/second terco/third/terceira quarto/quarter/fourth/quarta
        quinto/fifth/quinta sexto/sixth/sexta setimo/seventh/setima oitavo/eighth/oitava nono/ninth/nona
        decimo/tenth/decima""".split(),  # noqa: SIM905
        start=2,
    )
    for name in names.split("/")
}
NUMBER_WORDS = frozenset({*_ORDINALS, *(f"{name}s" for name in _ORDINALS), *SPELLED})
_NTH = rf"({'|'.join(_ORDINALS)}|[0-9]+(?:st|nd|rd|th|ª))"
_PARTS = "|".join(n for n in _ORDINALS if not n.endswith("a") and n != "second")
_OF = r"(?: (?:de|do|da|of)\b)?"
_FRACTION = r"(?<![0-9.,/^])([0-9]+/[0-9]+)(?![0-9.,/^!])"
_AND = r"(?:e|and|com|with)"


def _nth(word: str) -> int:
    return _ORDINALS.get(word) or int(re.sub("[^0-9]", "", word)[:9])


def _rules(*rules: tuple[str, str | Callable[[re.Match[str]], str]]) -> list[_Rewrite]:
    return [(pattern(source), replacement) for source, replacement in rules]


_BEFORE_NUMBERS = _rules(
    (r"\b(?:por ?cento|per ?cent)\b", "%"),
    (r"(?:r|us)?\$ ?|[€£] ?| (?:reais|real|dolares|dollars?|euros?)\b", ""),
    (r"[⁰¹²³⁴⁵⁶⁷⁸⁹⁻]+", lambda found: f"^({found[0].translate(_RAISED)})"),
    (f"[{''.join(_VULGAR)}]", lambda found: f" {_VULGAR[found[0]]} "),
    (r"[\[{]", "("),
    (r"[\]}]", ")"),
    (r"\*\*", "^"),
    # In Brazil a dot also multiplies: 3 . 4 and 6,02.10^23.
    (r"(?<=[0-9)]) \. (?=[0-9(])|(?<=[0-9)])\.(?=\()|(?<=\))\.(?=[0-9])", " * "),
    (r"(?<![0-9.,])([0-9]+,[0-9]+)\.(?=10 ?\^)", r"\1 * "),
    (r"\s+", " "),
    (r"\b(?:disso|disto|dele|desse (?:resultado|valor|numero))\b", "de ans"),
    (
        r"""\b(?:(?:ultim[oa]|last|previous) )?(?:(?:esse|este|that|this) )?
        (?:resultado|resposta|result|answer)(?: anterior)?\b
        |\b(?:esse|este|that|this) (?:valor|numero|number)\b
        |\b(?:isso|isto|that|it|this)\b""",
        "ans",
    ),
    (r"\b(?:o|the) ", ""),
    (r"\ba (?=raiz|metade|soma|diferenca|media|divisao|multiplicacao|subtracao)", ""),
)
_AFTER_NUMBERS = _rules(
    ("√", " sqrt "),
    (rf"\braiz {_NTH}{_OF}|\b{_NTH} root{_OF}", lambda found: f"√{_nth(found[1] or found[2])}√ "),
    (rf"\b(?:raiz cubica|cubed? root|cubic root|cbrt){_OF}|∛", "√3√ "),
    (rf"\b(?:raiz(?!es)(?: quadrada)?|(?:square )?root(?!s)|sqrt){_OF}", "√2√ "),
    (
        rf"\b(?:(?:elevad[oa] )?n?a(?= \w+[aª]\b)|(?:raised )?to(?! half)) {_NTH}(?: potencia| power)?",
        lambda found: f"↑ {_nth(found[1])}",
    ),
    (r"(?<=[0-9]) (?:e meio|and a half)\b", " 1/2"),
    (rf"\b([0-9]+|an?)[ -]({_PARTS})s?\b", lambda m: f"{m[1] if m[1].isdigit() else 1}/{_ORDINALS[m[2]]}"),
    (r"(?<![0-9.,/^])([0-9]+) (?:e |and )?([0-9]+/[0-9]+)(?![0-9.,/^])", r"(\1 + \2)"),
    (r"\b(?:elevad[oa] )?ao quadrado\b|(?<=\bx )quadrado\b|\bsquared\b", "↑ 2"),
    (r"\b(?:elevad[oa] )?ao cubo\b|\bcubed\b", "↑ 3"),
    (
        r"""\b(?:elevad[oa](?: (?:a potencia(?: de)?|ao?|na))?|n?a potencia(?: de)?
        |(?:raised )?to power(?: of)?|raised to)\b""",
        "↑",
    ),
    (r"\b(?:dividid[oa] (?:por|pel[oa])|divided by|a dividir por|over|sobre)\b|:| / ", " ÷ "),
    (r"\b(?:multiplicad[oa] (?:por|pel[oa])|multiplied by|vezes|vez|times)\b", "*"),
    (r"\b(?:mais|plus|somado (?:a|com)|added to)\b", "+"),
    (r"\b(?:menos|minus|negative|take away)\b", "-"),
    (r"(?:[/÷^]|mod) *(?:dobro|double|twice|triplo|triple)\b", "?"),  # it needs brackets
    (r"\b(?:metade|half)\b" + _OF, "(1/2) of"),
    (r"\bmeio\b", "(1/2)"),
    (r"\b(?:dobro|double|twice)\b" + _OF, "2 *"),
    (r"\b(?:triplo|triple)\b" + _OF, "3 *"),
    (r"\b(?:quadrado d[eo]|square of) (-?[0-9.,]+|ans)", r"(\1)^2"),
    (r"\b(?:cubo d[eo]|cube of) (-?[0-9.,]+|ans)", r"(\1)^3"),
    (r"\b(?:fatorial d[eo]|factorial of) (-?[0-9.,]+|ans)", r"(\1)!"),
    (r" (?:fatorial|factorial)\b", "!"),
    (r"\bmodulo\b", "mod"),
    ("π", " pi "),
    (r"\s+", " "),
    # A fraction is one number to the looser operation beside it, as in 1/2 ÷ 1/4.
    (rf"([÷↑√] ?){_FRACTION}", r"\1(\2)"),
    (rf"{_FRACTION}(?= ?↑)", r"(\1)"),
    ("↑", "^"),
)


def _terms(text: str) -> list[str]:
    return [f"({term})" for term in re.split(rf",? {_AND} |[,;] ", text)]


_MORE_BY, _LESS_BY = r"(?:aument[ae]r?|increase)", r"(?:diminu(?:a|i|ir)|reduza|decrease|reduce)"
# The operation is named first. Each of these takes the whole text. The first gives up on "tire um terço",
# which may mean the number or that share.
_NAMED = _rules(
    (
        rf"(?:{_MORE_BY}|{_LESS_BY}|tir[ae]r?|take)(?: ans)?(?: by| em)? [0-9]+/[0-9]+(?: d[eo] [0-9.,]+)?",
        "?",
    ),
    (rf"{_MORE_BY} ([^%]+?) (?:em|by) (\S+ ?%|[0-9.,]+)", r"(\1) + \2"),
    (rf"{_LESS_BY} ([^%]+?) (?:em|by) (\S+ ?%|[0-9.,]+)", r"(\1) - \2"),
    (r"([0-9.,]+ ?%?) more than ([0-9.,]+)", r"\2 + \1"),
    (r"([0-9.,]+ ?%?) less than ([0-9.,]+)", r"\2 - \1"),
    (r"(?:som[ae]r?|add) ([0-9.,]+(?: ?\+ ?[0-9.,]+)+)", r"\1"),
    (r"(?:subtra(?:ia|i|ir)|subtract) ([0-9.,]+ ?- ?[0-9.,]+)", r"\1"),
    (r"(?:multipli(?:que|ca|car)|multiply) ([0-9.,]+(?: ?\* ?[0-9.,]+)+)", r"\1"),
    (r"divid(?:a|e|ir) ([0-9.,]+ ?[/÷] ?[0-9.,]+)", r"\1"),
    (r"(?:add|some|somar|adicione|adicionar) (.+?) (?:to|ao?) (.+)", r"(\2) + (\1)"),
    (
        rf"(?:soma(?: de| entre)?|some|somar|adicione|sum(?: of)?|add) (?=.*(?: {_AND}|[,;]) )(.+)",
        lambda found: " + ".join(_terms(found[1])),
    ),
    (
        r"(?:media(?: aritmetica)?(?: de| entre)?|(?:average|mean)(?: of)?) (?=.*(?: e| and|[,;]) )(.+)",
        lambda found: f"({' + '.join(_terms(found[1]))}) ÷ {len(_terms(found[1]))}",
    ),
    (r"(?:subtra(?:ia|i|ir)|tir[ae]r?|subtract|take) (.+?) (?:de|do|from) (.+)", r"(\2) - (\1)"),
    (r"(?:diferenca (?:entre|de)|difference (?:between|of)) (.+?) (?:e|and) (.+)", r"(\1) - (\2)"),
    (
        r"""(?:multipli(?:que|ca|car|cacao de)|multiply|produto (?:de|entre)|product of) (.+?)
        [ ](?:por|by|e|and) (.+)""",
        r"(\1) * (\2)",
    ),
    (
        r"(?:resto(?: da divisao)? de|remainder (?:of|when)) (.+?) ?(?:por|(?:is )?÷|/) ?(.+)",
        r"(\1) mod (\2)",
    ),
    (r"(?:divid(?:a|e|ir)|divisao de|quociente de|quotient of) (.+?) (?:por|by|e|and) (.+)", r"(\1) ÷ (\2)"),
    (r"(?:eleve|elevar|raise) (.+?) (?:ao?|to) (.+)", r"(\1) ^ (\2)"),
    (r"(?:eleve|elevar|raise) (.+\^.+)", r"\1"),
    (r"(.+?) (?:com|with)(?: an?| 1)? (\S+ ?%)(?: de desconto| off| discount)", r"(\1) - \2"),
    (r"(.+?) com(?: 1)? desconto de (\S+ ?%)", r"(\1) - \2"),
    (r"(.+?) (?:com|with)(?: an?)? (\S+ ?%) (?:de aumento|de acrescimo|increase)", r"(\1) + \2"),
    (r"(?:1 )?desconto de (\S+ ?%) (?:em|de) (.+)", r"(\2) - \1"),
    (r"(?:take )?(\S+ ?%) (?:off(?: of)?|de desconto (?:em|de)) (.+)", r"(\2) - \1"),
    (r"(\S+) (?:de|em|out of|of) (\S+) (?:e|da|is) (?:quantos?|what) (?:%|percentage)", r"(\1) ÷ (\2) * 100"),
    (r"(?:quantos?|what) (?:%|percentage) (?:e|is) (\S+) (?:de|out of|of) (\S+)", r"(\1) ÷ (\2) * 100"),
    (r"(.+?) (?:e|is|representa) (?:quantos?|what) (?:%|percentage) (?:de|of) (.+)", r"(\1) ÷ (\2) * 100"),
    (r"(?:quantos|what) (?:%|percentage) (?:de|of) (.+?) (?:e|is) (.+)", r"(\2) ÷ (\1) * 100"),
)
# With one operand missing, the operation goes on from the last result.
_CONTINUED = _rules(
    (
        rf"""(?:som[ae]r?|adicion[ae]r?|acrescent[ae]r?|add|{_MORE_BY})
        (?: ans)?(?: by| em| com| a)? (?:\+ )?(.+)""",
        r"ans + (\1)",
    ),
    (
        rf"(?:subtra(?:ia|i|ir)|tir[ae]r?|subtract|{_LESS_BY})(?: ans)?(?: by| em)? (?!√)(.+)",
        r"ans - (\1)",
    ),
    (r"(?:multipli(?:que|ca|car)|multiply)(?: tudo)? (?:por|by) (.+)", r"ans * (\1)"),
    (r"divid(?:a|e|ir)(?: tudo)? (?:por|by) (.+)", r"ans ÷ (\1)"),
    (r"(?:eleve|eleva|elevar|raise) (?:(?:ao?|to) |\^ ?)(.+)", r"ans ^ (\1)"),
    (r"(?:dobre|dobra|duplique)(?: ans)?", "ans * 2"),
    (r"triplique(?: ans)?", "ans * 3"),
    (r"halve(?: ans)?", "ans ÷ 2"),
    (r"square(?: ans)?", "ans ^ 2"),
    (r"cube(?: ans)?", "ans ^ 3"),
    (r"(?:(?:tir[ae]r?|extraia|take) )?(√[0-9]+√|\S+ of|[23] \*)(?: ans)?", r"\1 ans"),
    (r"(?:tir[ae]r?|extraia|take) (√.+)", r"\1"),
    (r"([*/÷^].+|\+ .+|- [0-9.,]+ ?%?)", r"ans \1"),
)
_TIMES = re.compile(r"(?<=[0-9)%]) ?x ?(?=[0-9(√])|(?<=[0-9)%s] )x(?= -?[0-9(√a])")  # but 2x-3 is algebra
_TOKEN = re.compile(rf" *(√[0-9]+√|{LITERAL}|[-+*/÷^()%!]|(?:ans|pi|mod|of)(?![a-z]))")

FUNCTIONS, RELATIONS = "sin|cos|tan|exp|ln|log|abs", "=<>≤≥"
_FORMULA_TOKEN = re.compile(rf" *(√[0-9]+√|{LITERAL}|[-+*/÷^()%!{RELATIONS}]|{FUNCTIONS}|pi|mod|of|[a-z])")
# In a formula a letter is a variable, and "this" or "um" beside it is only a word.
_BEFORE_FORMULA = _rules(
    (r"\b(?:isso|isto|disso|this|that|it|resultado|resposta|result|answer)\b|:(?= |[a-z])", ";"),
    (r"\b(?:uma?|one)\b(?= [a-z]{2}| ?[;?]|$)(?! mais| menos| vezes| plus| minus| times)", ";"),
    (r"(?<=[a-z]):|(?<=[a-z]{3}) sobre\b", ";"),
    (r"\b(?:(?:e )?igual(?: a)?|equals?|is equal to)\b", "="),
    (r"\b(?:raiz|root) (?=d[ae] equa|of the equa|(?:de|of) [^=]+= ?0$)", "; "),
    ("<=", "≤"),
    (">=", "≥"),
    (r"\|([^|]+)\|", r"abs(\1)"),
    (r"(?<![a-z])(?:seno?|sine)(?![a-w])", "sin"),
    (r"\b(?:coss?eno|cosine)\b", "cos"),
    (r"\b(?:tg|tangente?)\b", "tan"),
    (r"\b(?:logaritmo|logarithm)\b", "log"),
    (r"\blog_?([0-9]+) ?(?:de |of )?(\([^()]*\)|(?<= )[0-9a-z]+)", r"(ln(\2)/ln(\1))"),
    (r"\blog (?:de |of )?(\S+) (?:na |in )?base ([0-9]+)", r"(ln(\1)/ln(\2))"),
    (rf"\b({FUNCTIONS}) (?:de|of)\b", r"\1"),
    (r"(?<=[0-9]) ?(?:°|graus|degrees)", ""),
    (r"(?<=[0-9)]) x (?=[0-9])|(?<=[0-9a-z)])\.(?=[xyz(])", " * "),
    (r"(?<![a-z])([xyz])([2-9])(?![0-9])", r"\1^\2"),  # x2, for want of a key for ²
)


def tokens(text: str) -> list[str]:
    """Raises a `Refusal` if any part of the text is not arithmetic: nothing is ever left out."""
    text = " ".join(_TIMES.sub(" * ", _without_words(fold(text))).split())
    return _split(re.sub(r"(?<=[%)0-9]) d[eoa]s?\b", " of", _unnamed(text)), _TOKEN)


def in_signs(text: str) -> str:
    """Folded text that has formulas in it, with signs for the words that name them."""
    return re.sub(r"(?<=%) d[eo]\b", " of", _without_words(_rewritten(text, _BEFORE_FORMULA)))


def formula_tokens(signs: str) -> list[str]:
    return _split(signs, _FORMULA_TOKEN)


def _without_words(text: str) -> str:
    return _rewritten(to_digits(_rewritten(text, _BEFORE_NUMBERS)), _AFTER_NUMBERS)


def _split(text: str, form: re.Pattern[str]) -> list[str]:
    found, position = [], 0
    while position < len(text):
        if not (token := form.match(text, position)):
            raise Refusal("unreadable")
        found.append(token[1])
        position = token.end()
    return found


def _rewritten(text: str, rules: list[_Rewrite]) -> str:
    for form, replacement in rules:
        text = form.sub(replacement, text)
    return text.strip()


def _unnamed(text: str) -> str:
    for form, replacement in (*_NAMED, *_CONTINUED):
        if found := form.fullmatch(text):
            return replacement(found) if callable(replacement) else found.expand(replacement)
    return text
