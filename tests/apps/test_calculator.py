"""The tutor's calculator: what people type, exact results, and refusals in place of doubtful numbers."""

import random
from contextlib import suppress
from fractions import Fraction

import pytest

from retoma.apps.tutor._calculator import calculate
from retoma.apps.tutor._numbers import Refusal, Value, plain

RESULTS = """
    28*3/4 = 21 | 2^10 = 1024 | 2**10 = 1024 | 3,5 × 2 = 7 | -4 + 1 = -3 | −4 + 1 = -3 | 0.1+0.2 = 0.3
    7x8 = 56 | 7 X 8 = 56 | 9 ÷ 2 = 4.5 | 10:2 = 5 | .5*4 = 2 | +8 = 8 | 1e3+1 = 1001 | [2+3]*{4-1} = 15
    1.234,56*2 = 2469.12 | 1,234.56*2 = 2469.12 | 1.000.000/4 = 250000 | 1 000 000 ÷ 8 = 125000
    1.234 + 0,5 = 1234.5 | 1.234 + 0.5 = 1.734 | 0,125*8 = 1 | R$ 12,50 * 4 = 50
    5² + 2³ = 33 | 2⁻¹ = 0.5 | -2^2 = -4 | (-2)^2 = 4 | 2^3^2 = 512 | 2(3+4) = 14 | 5! = 120 | 8^(1/3) = 2
    15% de 80 = 12 | 15 percent of 80 = 12 | quinze por cento de 200 = 30 | 80 + 10% = 88 | 10% + 20% = 0.3
    20% off 50 = 40 | 200 com 15% de desconto = 170 | 20 é quantos por cento de 80 = 25
    raiz de 144 = 12 | √16 + 9 = 13 | square root of 0.25 = 0.5 | raiz cúbica de -27 = -3
    raiz quarta de 81 = 3 | one and a half times 4 = 6 | um milhão e meio vezes 2 = 3000000
    7 / three point five million = 0.000002
    raiz de 9/4 = 1.5 | sqrt(2) = 1.4142135623731 | √2*√2-2 = 0 | 2*pi = 6.28318530717959
    1/3 = 0.333333333333333 | 1/3*3 = 1 | 1/2 ÷ 1/4 = 2 | 100/5/2 = 10 | 1 1/2 + 2 = 3.5 | 2½ * 2 = 5
    1/2 ao quadrado = 0.25 | dois terços de 90 = 60 | 3/4 de 80 = 60 | metade de 10 = 5 | twice 21 = 42
    vinte e cinco vezes quatro = 100 | two hundred and five minus twenty-one = 184 | 3 mil e 500 mais 2 = 3502
    1,5 milhão / 3 = 500000 | três vírgula cinco vezes dois = 7 | 2 elevado à quinta potência = 32
    some dois e três = 5 | subtract 3 from 10 = 7 | divida 10 por 4 = 2.5 | média de 7, 8 e 9 = 8
    resto de 10 por 3 = 1 | 10^20 + 1 = 100000000000000000001 | 1.0001^100000 = 22015.4560485522
    6,02.10^3 = 6020 | 3 . 4 + 1 = 13 | aumente 200 em 15% = 230 | 3 less than 10 = 7 | take 10% off 50 = 45
    30 de 120 é quantos % = 25 | desconto de 15% em 200 = 170 | subtract 1/3 from 1/2 = 0.166666666666667
"""
REFUSALS = {
    "division_by_zero": ["1/0", "5 ÷ (2-2)", "0^-1", "5 mod 0"],
    "too_big": ["9**9**9", "10^10^10", "99999!", "1e999999999", "0.5^999999999", "(10^2000)*(10^2000)"],
    "ambiguous_number": ["1.234 + 1", "1,000 * 2"],
    "malformed_number": ["1,2,3 + 1", "1.23.456 * 2"],
    "ambiguous_order": ["6/2(1+2)", "6 ÷ 50% de 4"],
    "unreadable": ["", "2 +", "(2+3", "2 3", "2x-3", "10 % 3", "5!!", "7 de 1822", "__import__('os')"],
    "too_long": ["(" * 100 + "1" + ")" * 100, "1+" * 2000 + "1", "-" * 300 + "1", "1" + "+1%" * 100],
    "dot_or_times": ["3.10^8", "2.10³"],
    "not_real": ["raiz de -4"],
    "undefined": ["0^0"],
    "factorial": ["2.5!"],
    "imprecise": ["1/(√2*√2-2)"],
    "no_last_result": ["some 10"],
}


@pytest.mark.parametrize("case", [case.strip() for case in RESULTS.strip().replace("\n", "|").split("|")])
def test_what_people_type(case):
    text, expected = case.split(" = ")
    assert plain(calculate(text).value) == expected


@pytest.mark.parametrize(("reason", "text"), [(r, text) for r, texts in REFUSALS.items() for text in texts])
def test_refusals(reason, text):
    with pytest.raises(Refusal, match=reason):
        calculate(text)


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("1.200", "pt", "1200"),
        ("1,234", "pt", "1.234"),
        ("1,200", "en", "1200"),
        ("1.234", "en", "1.234"),
        ("3.142", "pt", None),
        ("1,000", "pt", None),
        ("1.200 * 0.5", "pt", None),
    ],
)
def test_the_language_settles_a_number_only_when_its_own_notation_is_likely(text, language, expected):
    if expected is None:
        with pytest.raises(Refusal, match="ambiguous_number"):
            calculate(text, language)
    else:
        assert calculate(text, language).assumed == {text: expected}


@pytest.mark.parametrize(
    ("text", "expected"),
    [("some 10", 6), ("ao quadrado", 16), ("multiply it by 1+1", -8), ("o dobro disso", -8), ("menos 1", -5)],
)
def test_going_on_from_the_last_result(text, expected):
    assert calculate(text, last=Value(Fraction(-4))).value == Value(Fraction(expected))


@pytest.mark.parametrize(
    ("caution", "doubtful", "clear"),
    [
        ("short_root", ["raiz de 9+16", "√3²+4²"], ["sqrt(9)+16", "√9 + √16", "raiz de (9+16)"]),
        ("short_exponent", ["8^1/3"], ["8^(1/3)", "8 elevado a 1/3", "4^2/2"]),
        ("sign_after_power", ["-3 ao quadrado", "1 + -2²"], ["(-3)^2", "5 - 3^2", "-2^3"]),
        ("assumed_factorial", ["2+2!"], ["5!", "5!/3!"]),
    ],
)
def test_a_reading_that_is_often_not_the_one_meant_is_pointed_out(caution, doubtful, clear):
    assert [calculate(text).cautions for text in doubtful] == [[caution]] * len(doubtful)
    assert not any(calculate(text).cautions for text in clear)


def test_random_expressions_are_exact_and_their_readings_mean_the_same():
    chance = random.Random(0)

    def expression(depth):
        if depth == 0:
            whole, cents = chance.randint(1, 9999), chance.randint(0, 99)
            return f"{whole}{chance.choice('.,')}{cents:02}", whole + Fraction(cents, 100)
        (left, a), (right, b) = expression(depth - 1), expression(chance.randrange(depth))
        sign, value = chance.choice([("+", a + b), ("menos", a - b), ("×", a * b), ("divided by", a / b)])
        return f"({left} {sign} {right})", value

    for _ in range(200):
        text, value = expression(3)
        done = calculate(text)
        assert done.value == calculate(done.reading).value == Value(value)


def test_any_jumble_gives_a_number_or_a_refusal():
    chance, numbers = random.Random(0), 0
    pieces = [
        *"0129+-*/^()%!√²., x",
        "99999",
        " de ",
        "raiz ",
        " mil",
        "pi",
        "e9",
        " 0th root ",
        " mod ",
        "½",
    ]
    for _ in range(4000):
        with suppress(Refusal):
            Fraction(plain(calculate("".join(chance.choices(pieces, k=chance.randint(1, 7)))).value))
            numbers += 1
    assert numbers > 100
