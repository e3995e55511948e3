"""Equations on one line, as people type them: Word's (Office Math) and the web's (MathML)."""

from __future__ import annotations

from typing import Any

from retoma.apps._documents.inline import grouped, subscript

OFFICE_MATH = "{http://schemas.openxmlformats.org/officeDocument/2006/math}"


def office_math(element: Any) -> str:
    name = element.tag.rpartition("}")[2]

    def parts(tag: str) -> list[str]:
        return [office_math(child) for child in element.findall(OFFICE_MATH + tag)]

    def part(tag: str) -> str:
        return "".join(parts(tag))

    def setting(tag: str, default: str) -> str:
        found = element.find(f"{OFFICE_MATH}{name}Pr/{OFFICE_MATH}{tag}")
        return default if found is None else str(found.get(f"{OFFICE_MATH}val", ""))

    match name:
        case "t":
            return element.text or ""
        case "del" | "moveFrom":
            return ""
        case "f" if setting("type", "bar") == "noBar":
            return f"{part('num')}; {part('den')}"
        case "f":
            return _fraction(part("num"), part("den"), is_alone=_is_set_apart(element))
        case "sSup" | "sSub" | "sSubSup":
            return _scripts(part("e"), part("sub"), part("sup"), is_last=_ends_term(element))
        case "sPre":
            return f"{_scripts('', part('sub'), part('sup'))} {part('e')}"
        case "limLow":
            return _scripts(part("e"), part("lim"), "")
        case "limUpp":
            return _scripts(part("e"), "", part("lim"))
        case "rad":
            return _root(part("e"), part("deg"))
        case "nary":
            return f"{_scripts(setting('chr', '∫'), part('sub'), part('sup'))} {part('e')}"
        case "d":
            return setting("begChr", "(") + setting("sepChr", "|").join(parts("e")) + setting("endChr", ")")
        case "func":
            argument = part("e")
            return part("fName") + (argument if argument.startswith("(") else f"({argument})")
        case "acc" | "bar":
            return grouped(part("e")) + setting("chr", "\u0302" if name == "acc" else "\u0305")
        case "m" | "eqArr" | "oMathPara":
            return "; ".join(parts("mr") + parts("e") + parts("oMath"))
        case "mr":
            return ", ".join(parts("e"))
    return "".join(map(office_math, element.iterchildren("*")))


def mathml(element: Any) -> str:
    parts = [mathml(child) for child in element.iterchildren("*")]
    match element.tag.rpartition(":")[2], parts:
        case "annotation" | "annotation-xml" | "mphantom", _:
            return ""
        case "mfrac", [above, below]:
            return _fraction(above, below, is_alone=_is_set_apart(element))
        case "msup" | "mover", [base, above]:
            return _scripts(base, "", above, is_last=_ends_term(element))
        case "msub" | "munder", [base, below]:
            return _scripts(base, below, "", is_last=_ends_term(element))
        case "msubsup" | "munderover", [base, below, above]:
            return _scripts(base, below, above, is_last=_ends_term(element))
        case "msqrt", _:
            return _root("".join(parts), "")
        case "mroot", [base, degree]:
            return _root(base, degree)
        case "mfenced", _:
            return f"{element.get('open', '(')}{', '.join(parts)}{element.get('close', ')')}"
        case "mtable", _:
            return "; ".join(parts)
        case "mtr", _:
            return ", ".join(parts)
        case "mspace", _:
            return " "
        case "mtext", []:
            return element.text or ""
    return (element.text or "").strip() + "".join(parts)


def _fraction(above: str, below: str, *, is_alone: bool) -> str:
    text = f"{grouped(above)}/{grouped(below)}"
    return text if is_alone else f"({text})"


def _scripts(base: str, below: str, above: str, *, is_last: bool = True) -> str:
    base = base if base.isalnum() or len(base) < 2 else grouped(base)
    text = base + (subscript(below) if below else "") + (f"^{grouped(above)}" if above else "")
    return text if is_last else f"{text} "


def _root(base: str, degree: str) -> str:
    return f"({base})^(1/{grouped(degree)})" if degree else f"√({base})"


def _is_set_apart(element: Any) -> bool:
    """Whether no factor touches it: two and a half must not become 21/2."""
    return _ends_term(element) and not _shown(element.getprevious())[-1:].isalnum()


def _ends_term(element: Any) -> bool:
    following = _shown(element.getnext())[:1]
    return not (following.isalnum() or following == "(")


def _shown(element: Any) -> str:
    return "" if element is None else "".join(element.itertext()).strip()
