"""Algebra with SymPy, step by step. Only the worker process imports this file (see `_worker`).

A problem arrives as the trees of our own parser. `_Work._built` turns each node into a SymPy object with
that object's constructor, so SymPy is never given text to evaluate. SymPy finds every result. The steps
beside it are those taught in school, for the kinds of problem that have them.
"""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

import sympy
from sympy.printing.str import StrPrinter

from retoma.apps._documents.language import Language
from retoma.apps.tutor._numbers import Refusal
from retoma.apps.tutor._phrases import say

Expr = Any  # SymPy has no annotations

_OPERATIONS: dict[str, Callable[..., Expr]] = {
    "+": operator.add,
    "-": operator.sub,
    **dict.fromkeys(("*", "of", "beside"), operator.mul),
    **dict.fromkeys(("/", "÷"), operator.truediv),
    "^": operator.pow,
    "mod": sympy.Mod,
    "neg": operator.neg,
    "()": operator.pos,
    "%": lambda share: share / 100,
    "!": sympy.factorial,
    "sin": sympy.sin,
    "cos": sympy.cos,
    "tan": sympy.tan,
    "exp": sympy.exp,
    "ln": sympy.log,
    "log": lambda number: sympy.log(number, 10),
    "abs": sympy.Abs,
}
_INEQUALITIES = {"<": sympy.Lt, ">": sympy.Gt, "≤": sympy.Le, "≥": sympy.Ge}
_CONSTANTS = {"pi": sympy.pi, "e": sympy.E}
_LONGEST_REPLY = 6000


def work_out(request: dict[str, Any]) -> dict[str, Any]:
    work = _Work(request["language"], request["numbers"])
    result = work.run(request["operation"], request["trees"], request["variable"], request["given"])
    if len(result) + sum(map(len, work.steps)) > _LONGEST_REPLY:
        raise Refusal("too_big")
    return {"result": result, "steps": list(dict.fromkeys(work.steps))}


class _Printer(StrPrinter):  # type: ignore[misc]
    def _print_Exp1(self, _: Expr) -> str:
        return "e"

    def _print_exp(self, power: Expr) -> str:
        exponent = power.args[0]
        return f"e**{self._print(exponent)}" if exponent.is_Symbol else f"e**({self._print(exponent)})"


def _text(expression: Expr) -> str:
    """As a student writes it, and as our parser reads it."""
    text = _Printer().doprint(expression).replace("**", "^").replace("log(", "ln(").replace("Abs(", "abs(")
    text = re.sub(r"sqrt\(([0-9]+|[a-z])\)", r"√\1", text).replace("sqrt", "√")
    text = re.sub(r"(?<![\^√/0-9])([0-9]+)\*(?=[a-z]\b|[(√])", r"\1", text)
    return re.sub(r"(?<![\^√/])([a-z)])\*(?=\()", r"\1", text).replace("*", "·")


def _operand(expression: Expr) -> str:
    is_bare = expression.is_Symbol or (expression.is_Integer and expression >= 0)
    return _text(expression) if is_bare else f"({_text(expression)})"


def _equation(left: Expr, right: Expr) -> str:
    return f"{_text(left)} = {_text(right)}"


class _Work:
    def __init__(self, language: Language, numbers: dict[str, list[int]]) -> None:
        self._language, self._numbers = language, numbers
        self._divisors: list[Expr] = []  # SymPy cancels x/x at once, and would forget that x is not 0
        self.steps: list[str] = []

    def run(self, operation: str, trees: list[Any], variable: str, given: list[Any]) -> str:
        x = sympy.Symbol(variable, real=True)
        values = {self._built(name): self._built(value) for _, (name, value) in given}
        if operation in ("solve", "same_roots"):
            relations = [(sign, *(self._built(side).subs(values) for side in sides)) for sign, sides in trees]
            return self._same_roots(relations, x) if operation == "same_roots" else self._solve(relations, x)
        first, *others = map(self._built, trees)
        if operation == "same":
            return "yes" if sympy.simplify(first - others[0]) == 0 else "no"
        if operation in ("gcd", "lcm", "prime") or (operation == "factor" and first.is_Integer):
            return self._of_whole_numbers(operation, [first, *others])
        if operation == "integrate":
            return self._integral(first, x)
        if operation in ("derive", "derive_twice"):
            result = self._derivative(first, x)
            result = self._derivative(result, x) if operation == "derive_twice" else result
        else:
            result = first if values else self._rewritten(operation, first)
        if values:
            self._step(
                "substitute", ", ".join(_equation(*pair) for pair in values.items()), into=_text(result)
            )
            self._defined(1 / sympy.Mul(*self._divisors).subs(values))
            result = sympy.simplify(result.subs(values))
        return self._with_decimal(self._defined(result))

    def _built(self, tree: Any) -> Expr:
        op, operands = tree[0], [self._built(operand) for operand in tree[1]]
        if not operands:
            if op in self._numbers:
                return sympy.Rational(*self._numbers[op])
            return _CONSTANTS[op] if op in _CONSTANTS else sympy.Symbol(op, real=True)
        if op.startswith("√"):
            degree = int(op.strip("√"))
            return (sympy.real_root if operands[0].is_number and degree % 2 else sympy.root)(
                *operands, degree
            )
        if op in ("/", "÷"):
            self._divisors.append(operands[1])
        if op == "^" and operands == [0, 0]:
            raise Refusal("undefined")
        if op in ("sin", "cos", "tan") and operands[0].is_Rational and operands[0] != 0:
            self.steps.append(say("degrees", self._language))
            operands = [sympy.rad(operands[0])]
        return self._defined(_OPERATIONS[op](*operands))

    def _defined(self, value: Expr) -> Expr:
        if value.has(sympy.zoo, sympy.nan):
            raise Refusal("division_by_zero" if 0 in self._divisors else "no_value")
        if value.has(sympy.I):
            raise Refusal("no_value")
        return value

    def _step(self, phrase: str, line: str, **details: str) -> None:
        if not any(step.endswith(f": {line}") for step in self.steps):
            self.steps.append(f"{say(phrase, self._language, **details)}: {line}")

    def _with_decimal(self, value: Expr) -> str:
        is_irrational = value.is_number and not value.is_Rational
        return f"{_text(value)} ≈ {value.evalf(6)}" if is_irrational else _text(value)

    # Equations

    def _solve(self, relations: list[tuple[str, Expr, Expr]], x: Expr) -> str:
        if len(relations) > 1:
            return self._system([left - right for _, left, right in relations])
        sign, left, right = relations[0]
        if sign != "=":
            self._step("to_one_side", f"{_text(sympy.factor(left - right))} {sign} 0")
            return self._described(self._allowed(_INEQUALITIES[sign](left, right), x, sympy.Reals), x)
        self._show_solving(left, right, x)
        if (left - right).free_symbols - {x}:
            return self._roots(sympy.solve(left - right, x) or self._unsolved(), x)
        domain = sympy.Reals
        if (left - right).has(sympy.sin, sympy.cos, sympy.tan) and sympy.periodicity(left - right, x):
            domain = sympy.Interval.Ropen(0, period := sympy.periodicity(left - right, x))
            self.steps.append(say("periodic", self._language, period=_text(period)))
        return self._described(self._allowed(sympy.expand(left - right), x, domain), x)

    def _allowed(self, relation: Expr, x: Expr, domain: Expr) -> Expr:
        found = sympy.solveset(relation, x, domain)
        for divisor in self._divisors:
            if divisor.has(x) and (zeros := sympy.solveset(divisor, x, domain)).is_FiniteSet:
                self._step("not_zero", ", ".join(f"{x} ≠ {_text(zero)}" for zero in zeros))
                found -= zeros
        return found

    def _unsolved(self) -> Any:
        raise Refusal("unsolved")

    def _described(self, found: Expr, x: Expr) -> str:
        if found is sympy.EmptySet:
            return say("no_solution", self._language)
        if found == sympy.Reals:
            return say("any_number", self._language, x=x)
        if found.is_FiniteSet:
            return self._roots(sorted(found, key=lambda root: sympy.re(root.evalf())), x)
        if found.is_Union:
            return say("or", self._language).join(self._described(part, x) for part in found.args)
        if not found.is_Interval:
            self._unsolved()
        if found.end is sympy.oo:
            return f"{x} {'>' if found.left_open else '≥'} {_text(found.start)}"
        below = f"{x} {'<' if found.right_open else '≤'} {_text(found.end)}"
        above = f"{_text(found.start)} {'<' if found.left_open else '≤'} "
        return below if found.start.is_infinite else above + below

    def _roots(self, roots: list[Expr], x: Expr) -> str:
        # A root with no short formula is worth more to a student as a decimal.
        return say("or", self._language).join(
            f"{x} ≈ {sympy.re(root.evalf(6))}"
            if root.is_number and (root.has(sympy.CRootOf) or sympy.count_ops(root) > 10)
            else f"{x} = {self._with_decimal(sympy.simplify(root) if root.has(sympy.log) else root)}"
            for root in roots
        )

    def _show_solving(self, left: Expr, right: Expr, x: Expr) -> None:
        divisor = sympy.denom(sympy.together(left - right))
        if divisor != 1:
            left, right = sympy.cancel(left * divisor), sympy.cancel(right * divisor)
            self._step("multiply_by", _equation(left, right), number=_text(divisor))
        left, right = sympy.expand(left), sympy.expand(right)
        self._step("tidy_sides", _equation(left, right))
        polynomial = (left - right).as_poly(x)
        degree = polynomial.degree() if polynomial is not None else 0
        if degree == 1:
            a, b = polynomial.all_coeffs()
            self._step("isolate", _equation(a * x, -b), x=str(x))
            if a != 1:
                self._step("divide_by", f"{x} = {_operand(-b)}/{_operand(a)}", number=_text(a))
        elif degree == 2:
            a, b, c = polynomial.all_coeffs()
            delta = b**2 - 4 * a * c
            self._step("to_one_side", _equation(left - right, 0))
            worked = f"{_operand(b)}^2 - 4·{_operand(a)}·{_operand(c)}"
            self._step("discriminant", f"Δ = b^2 - 4ac = {worked} = {_text(delta)}")
            if not delta.is_negative:
                self._step("formula", f"{x} = ({_text(-b)} ± √{_operand(delta)})/{_operand(2 * a)}")
        else:
            self._step("to_one_side", _equation(sympy.factor(left - right), 0))

    def _system(self, zeros: list[Expr]) -> str:
        unknowns = sorted(set().union(*(zero.free_symbols for zero in zeros)), key=str)
        first, *others = zeros
        for x in sorted(first.free_symbols, key=str)[:1]:
            if len(isolated := sympy.solve(first, x)) == 1:
                self._step("isolate", _equation(x, isolated[0]), x=str(x))
                for other in others:
                    rest = sympy.expand(other.subs(x, isolated[0]))
                    self._step("substitute", _equation(rest, 0), into=_equation(other, 0))
        solutions = [
            ", ".join(_equation(*pair) for pair in solution.items())
            for solution in sympy.solve(zeros, unknowns, dict=True)
            if all(divisor.subs(solution) != 0 for divisor in self._divisors)
        ]
        return say("or", self._language).join(solutions) or say("no_solution", self._language)

    def _same_roots(self, relations: list[tuple[str, Expr, Expr]], x: Expr) -> str:
        """Whether the roots of the other equations are all of the first one's, some of them, or not."""
        wanted, *offered = (self._allowed(left - right, x, sympy.Reals) for _, left, right in relations)
        together = sympy.Union(*offered)
        return "yes" if together == wanted else "some" if together and together.is_subset(wanted) else "no"

    # Calculus

    def _derivative(self, function: Expr, x: Expr) -> Expr:
        self._show_deriving(function, x)
        result = sympy.diff(function, x)
        return min(result, sympy.simplify(result), key=sympy.count_ops)

    def _show_deriving(self, function: Expr, x: Expr) -> None:
        """The rule for the outermost operation, and then those for its parts."""
        _, varying = function.as_independent(x, as_Add=False)
        top, bottom = sympy.fraction(varying)
        parts, worked = [], _text(sympy.diff(function, x))
        if not function.has(x):
            rule = "constant_rule"
        elif function.is_Add:
            rule, parts = "sum_rule", function.as_ordered_terms()
            worked = " + ".join(f"({_text(part)})'" for part in parts)
        elif varying.is_Add:
            rule, parts = "multiple_rule", [varying]
        elif top.has(x) and bottom.has(x):
            rule, parts = "quotient_rule", [top, bottom]
        elif varying.is_Mul:
            rule, parts = "product_rule", list(varying.as_two_terms())
        elif inner := [part for part in varying.args if part.has(x) and part != x]:
            rule, parts = "chain_rule", inner
        else:
            rule = (
                "power_rule" if varying == x or (varying.is_Pow and not varying.exp.has(x)) else "known_rule"
            )
        self._step(rule, f"({_text(function)})' = {worked}")
        for part in parts:
            self._show_deriving(part, x)

    def _integral(self, function: Expr, x: Expr) -> str:
        terms = {term: sympy.integrate(term, x) for term in function.as_ordered_terms()}
        if any(integral.has(sympy.Integral) for integral in terms.values()):
            self._unsolved()
        self.steps += (f"∫ {_text(term)} d{x} = {_text(integral)}" for term, integral in terms.items())
        return f"{_text(sympy.Add(*terms.values()))} + C"

    # Expressions and whole numbers

    def _rewritten(self, operation: str, expression: Expr) -> Expr:
        if expression.is_number:
            return sympy.simplify(expression)
        top, bottom = sympy.fraction(sympy.together(expression))
        if operation == "factor":
            result = sympy.factor(expression)
            if (common := sympy.factor_terms(expression)) != expression:
                self._step("common_factor", _text(common))
            self._step("factored", _text(result))
        elif bottom.free_symbols and operation != "expand":
            self._step("factored", f"{_operand(sympy.factor(top))}/{_operand(sympy.factor(bottom))}")
            result = sympy.simplify(sympy.factor(expression))
            self._step("cancel", _text(result))
        else:
            result = sympy.expand(expression)
            if result != expression:
                spread = (_operand(sympy.expand(term)) for term in expression.as_ordered_terms())
                self._step("distribute", " + ".join(spread))
            self._step("like_terms", _text(result))
            if operation != "expand" and not result.is_polynomial():
                result = min(result, sympy.simplify(expression), key=sympy.count_ops)
        for divisor in self._divisors:
            if divisor.free_symbols:
                self._step("not_zero", f"{_text(divisor)} ≠ 0")
        return result

    def _of_whole_numbers(self, operation: str, numbers: list[Expr]) -> str:
        if not all(number.is_Integer and number > 0 for number in numbers):
            raise Refusal("whole_numbers")
        for number in numbers:
            powers = sorted(sympy.factorint(number).items())
            primes = " × ".join(f"{prime}^{n}" if n > 1 else f"{prime}" for prime, n in powers) or "1"
            self._step("factored", f"{number} = {primes}")
        if operation == "factor":
            return primes
        if operation == "prime":
            return say("yes" if sympy.isprime(numbers[0]) else "no", self._language)
        return str((sympy.gcd_list if operation == "gcd" else sympy.lcm_list)(numbers))
