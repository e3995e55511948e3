"""A patch gives the new bytes, and is about as small as the change."""

import copy
import random
from collections import deque
from dataclasses import dataclass
from typing import Any

import msgpack
import pydantic
import pytest

from retoma._journal import patch
from retoma._journal.codec import encode


@dataclass
class Holder:
    before: str
    inner: Any


class Model(pydantic.BaseModel):
    inner: Any
    after: str


def text(rng, size=100):
    return rng.randbytes(size // 2).hex()


def patch_size(old, new):
    """The stored size of the patch, once it is shown to be right. None if there is no patch."""
    buffer, wanted = bytearray(encode(old)), encode(new)
    splices = patch.diff(buffer, wanted)
    if splices is None:
        return None
    stored = msgpack.packb(splices)
    patch.apply(buffer, msgpack.unpackb(stored))
    assert buffer == wanted
    return len(stored)


RNG = random.Random(0)
LINES = [text(RNG) for _ in range(300)]
TABLE = {f"key{n}": line for n, line in enumerate(LINES)}
TEXT = "".join(LINES)
DIGITS = [RNG.randrange(3) for _ in range(5000)]
ROWS = [{"id": n, "log": LINES[n * 30 : n * 30 + 30]} for n in range(10)]
NEW = text(RNG)


def grown(row):
    return {**row, "log": [*row["log"], NEW]}


# old, new, and how many things changed
CHANGES = {
    "append": (LINES, [*LINES, NEW], 1),
    "append that widens the header": (LINES[:15], [*LINES[:15], NEW], 1),
    "prepend": (LINES, [NEW, *LINES], 1),
    "truncate": (LINES, LINES[:200], 0),
    "replace": (LINES, [*LINES[:99], NEW, *LINES[100:]], 1),
    "remove": (LINES, LINES[:99] + LINES[120:], 0),
    "remove here and insert there": (LINES, [*LINES[:9], *LINES[10:200], NEW, *LINES[200:]], 1),
    "move": (LINES, LINES[:9] + LINES[10:200] + LINES[9:10] + LINES[200:], 1),
    "slide": (LINES, [*LINES[3:], NEW], 1),
    "slide back": (LINES, [NEW, *LINES[:-1]], 1),
    "slide after a kept head": (LINES, [LINES[0], *LINES[2:], NEW], 1),
    "slide a deque": (deque(LINES, 300), deque([*LINES, NEW], 300), 1),
    "slide repeated elements": (DIGITS, [*DIGITS[7:], 9], 0),
    "edit repeated elements": (DIGITS, [*DIGITS[:50], *DIGITS[51:4000], 1, 1, *DIGITS[4000:]], 1),
    "append to a tuple": (tuple(LINES), (*LINES, NEW), 1),
    "add to a set": (set(LINES), {*LINES, NEW}, 1),
    "append text": (TEXT, TEXT + NEW, 1),
    "edit text": (TEXT, TEXT[:999] + NEW + TEXT[1010:], 1),
    "slide text": (TEXT, TEXT[100:] + NEW, 1),
    "append bytes": (TEXT.encode(), (TEXT + NEW).encode(), 1),
    "put": (TABLE, {**TABLE, "new": NEW}, 1),
    "overwrite and put": (TABLE, {**TABLE, "key7": NEW, "new": NEW}, 2),
    "delete twice": (TABLE, {k: v for k, v in TABLE.items() if k not in ("key7", "key250")}, 0),
    "two growing lists": ({"a": LINES, "b": LINES}, {"a": [*LINES, NEW], "b": [*LINES, NEW]}, 2),
    "grow a row and append": (ROWS, [*ROWS[:-1], grown(ROWS[-1]), NEW], 2),
    "drop a row and grow the next": (ROWS, [grown(ROWS[1]), *ROWS[2:]], 1),
    "grow every row": (ROWS, [grown(row) for row in ROWS], 10),
}
PLACES = {
    "alone": lambda value: value,
    "in a dict": lambda value: {"a": 1, "b": {"c": value}, "d": TEXT},
    "in objects": lambda value: [Holder(TEXT, Model(inner=value, after=TEXT)), 1],
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("change", CHANGES)
def test_a_patch_is_as_small_as_the_change(change, place):
    old, new, count = CHANGES[change]
    assert patch_size(PLACES[place](old), PLACES[place](new)) <= 50 + 140 * count


def test_a_change_deep_down():
    old, new = {"a": LINES, "b": LINES}, {"a": [*LINES, NEW], "b": [*LINES, NEW]}
    for depth in range(1, 401):
        old, new = {"in": old}, {"in": new}
        if depth == 100:
            assert patch_size(old, new) < 300
    assert patch_size([old, TEXT], [new, TEXT]) < len(encode(new)), "past the bound, coarse but right"


def test_an_append_does_not_look_at_the_elements(monkeypatch):
    monkeypatch.delattr(patch, "_elements")
    for change in ("append", "append text", "put", "prepend", "slide"):
        assert patch_size(*CHANGES[change][:2]) < 200


def test_when_there_is_no_patch():
    assert patch.diff(encode(1), encode(1)) == []
    assert patch_size([1], [1, 2]) is None
    assert patch_size(LINES, LINES[:20]) is None
    assert patch_size(LINES[:150], LINES[150:]) is None
    assert patch_size(LINES[:2], LINES) is None
    assert patch_size(None, LINES) is None


def random_tree(rng, depth):
    kind, size = rng.randrange(4) if depth else 0, range(rng.randrange(1, 18))
    if kind == 0:
        return rng.choice([text(rng, rng.randrange(300)), rng.randrange(3), None, 0.5, b"x" * 40])
    if kind == 1:
        return {text(rng, 8): random_tree(rng, depth - 1) for _ in size}
    items = [random_tree(rng, depth - 1) for _ in size]
    return items if kind == 2 else Holder("", items)


def edit(rng, node):
    """Make one change of at most about 100 bytes, somewhere inside `node`."""
    if isinstance(node, Holder):
        return edit(rng, node.inner)
    keys = list(node) if isinstance(node, dict) else range(len(node))
    key = rng.choice(keys) if keys else None
    if keys and isinstance(node[key], list | dict | Holder) and rng.random() < 0.8:
        return edit(rng, node[key])
    action = rng.randrange(3) if keys else 0
    if action == 0 and isinstance(node, dict):
        node[text(rng, 8)] = text(rng)
    elif action == 0:
        node.insert(rng.randint(0, len(node)), text(rng))
    elif action == 1:
        del node[key]
    else:
        node[key] = node[key] + text(rng) if isinstance(node[key], str) else text(rng)
    return None


def test_random_edits_give_small_patches():
    rng = random.Random(1)
    for _ in range(400):
        old = {"tree": [random_tree(rng, 2) for _ in range(6)], "more": random_tree(rng, 3)}
        new, count = copy.deepcopy(old), rng.randint(1, 5)
        for _ in range(count):
            edit(rng, new)
        size = patch_size([old, TEXT], [new, TEXT])
        assert size is None or size <= 300 * count
        assert size is not None or len(encode([new, TEXT])) * 4 < len(encode([old, TEXT]))


def test_a_patch_between_any_two_values_is_right():
    rng = random.Random(2)
    parts = [random_tree(rng, rng.randrange(3)) for _ in range(12)]

    def value():
        items = rng.choices(parts, k=rng.randrange(60))
        return rng.choice(
            [list, tuple, lambda items: dict(zip(rng.sample(range(60), 60), items, strict=False))]
        )(items)

    sizes = [patch_size([value(), TEXT], [value(), TEXT]) for _ in range(300)]
    assert sum(size is not None for size in sizes) > 100


def test_many_splices_apply_like_a_few():
    new = [NEW if n % 5 == 0 else line for n, line in enumerate(LINES)]
    assert len(patch.diff(encode(LINES), encode(new))) == 60
    assert patch_size(LINES, new) < 60 * 120


@pytest.mark.parametrize(
    "splices", [[(0, 9, b"")], [(0, 1, b""), (2, 3, b"")], [(2, 1, b"")], [(-1, 0, b"")]]
)
def test_splices_that_do_not_fit_change_nothing(splices):
    buffer = bytearray(b"abcd")
    with pytest.raises(ValueError, match="does not fit"):
        patch.apply(buffer, splices)
    assert buffer == b"abcd"


@pytest.mark.parametrize("unit", ["x", "é", [1], [(1,)]], ids=repr)
@pytest.mark.parametrize("size", [0, 1, 15, 16, 31, 32, 255, 256, 65535, 65536])
def test_concatenation_gives_the_bytes_of_encode(unit, size):
    old = encode(unit * size)
    for more in (0, 1, 300):
        tail, wanted = encode(unit * more), encode(unit * (size + more))
        extended, patched = bytearray(old), bytearray(old)
        patch.extend(extended, tail)
        patch.apply(patched, patch.extension(old, tail))
        assert extended == patched == wanted


@pytest.mark.parametrize(("old", "tail"), [([1], "a"), ((1,), [1]), ([], ()), ({}, []), (1, 1), (b"a", b"b")])
def test_only_lists_dicts_and_strings_concatenate(old, tail):
    with pytest.raises(ValueError, match="concatenated"):
        patch.extend(bytearray(encode(old)), encode(tail))


def test_length_and_as_list():
    values = [[], [()], LINES, [0] * 70000, {}, TABLE, {(): 1}, "abc", (1,), tuple(LINES), 1, b"a"]
    assert [patch.length(encode(value)) for value in values] == [0, 1, 300, 70000, 0, 300, 1] + [None] * 5
    assert patch.as_list(encode((1,))) == encode([(1,)])
