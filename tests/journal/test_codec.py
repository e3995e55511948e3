"""Plain and standard values come back exactly, or are refused with their place."""

import collections
import datetime as dt
import decimal
import fractions
import ipaddress
import json
import pathlib
import random
import re
import subprocess
import sys
import threading
import uuid
import zoneinfo
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest

from retoma._journal.codec import decode, decode_plain, encode, to_plain, wire
from retoma._journal.codec.rules import BUILDERS
from retoma._journal.codec.tags import Tag
from retoma._journal.codec.walker import MAX_DEPTH, Walker
from retoma.errors import SerializationError

LISBON = zoneinfo.ZoneInfo("Europe/Lisbon")
HASHABLE = [
    *(None, True, False, 0, -1, 196, 199, 2**63, 2**64, -(2**63), -(2**63) - 1, 250 * 10**18),
    *(
        1.5,
        -0.0,
        float("inf"),
        1 - 2j,
        "",
        "ação",
        "żółć ǀ",
        "\ud800",
        b"",
        b"\xc7\x00\x01",
        (),
        range(1, 9, 2),
    ),
    *(decimal.Decimal("1.10"), decimal.Decimal("-0E+3"), fractions.Fraction(10**30, 7), uuid.UUID(int=7)),
    dt.date(1, 1, 1),
    dt.time(1, 2, 3, 4, fold=1),
    dt.time(1, tzinfo=dt.UTC),
    dt.datetime(9999, 12, 31, 23, 59, 59, 999999),
    dt.datetime(2024, 10, 27, 1, 30, tzinfo=LISBON, fold=1),
    dt.datetime(1850, 1, 1, tzinfo=LISBON),
    dt.datetime(2024, 1, 1, tzinfo=dt.timezone(dt.timedelta(hours=-3), "BRT")),
    dt.timedelta(-1, 2, 3),
    *(pathlib.Path("a/b"), pathlib.PurePosixPath("/"), pathlib.PureWindowsPath("C:/x")),
    *map(ipaddress.ip_address, ["10.0.0.1", "fe80::1%eth0"]),
    *map(ipaddress.ip_network, ["10.0.0.0/8", "2001:db8::/32"]),
    *map(ipaddress.ip_interface, ["10.0.0.1/8", "2001:db8::1/32"]),
    *(re.compile("a+", re.IGNORECASE), re.compile(b"b")),
]
MUTABLE = [
    *([], {}, set(), bytearray(), bytearray(b"x"), bytearray(300), {(1, ("a",)): 1, 2: 2, None: 3}),
    *(collections.deque([1], maxlen=3), collections.deque(), collections.Counter(tea=5, none=0, debt=-1)),
    *(collections.OrderedDict(b=1, a=2), collections.defaultdict(list, a=[1]), collections.defaultdict()),
]


def shape(value):
    """Differs wherever a type or a value does, even when `==` would not notice."""
    if isinstance(value, dict):
        pairs = [(shape(key), shape(item)) for key, item in value.items()]
        return type(value), getattr(value, "default_factory", None), pairs
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(shape(item)) for item in value)
    if isinstance(value, list | tuple | collections.deque):
        return type(value), getattr(value, "maxlen", None), [shape(item) for item in value]
    return type(value), repr(value)


def random_key(rng, depth):
    if depth == 0 or rng.random() < 0.7:
        return rng.choice(HASHABLE)
    return rng.choice([tuple, frozenset])(random_key(rng, depth - 1) for _ in range(rng.randrange(4)))


def random_value(rng, depth=4):
    size = range(rng.randrange(5))
    match rng.randrange(5) if depth else 0:
        case 0:
            return rng.choice(HASHABLE + MUTABLE)
        case 1:
            return {random_key(rng, 2) for _ in size}
        case 2:
            mapping = rng.choice([dict, dict, collections.OrderedDict])
            return mapping((random_key(rng, 2), random_value(rng, depth - 1)) for _ in size)
    return rng.choice([list, list, tuple, collections.deque])(random_value(rng, depth - 1) for _ in size)


def nest(depth, innermost, wrap=lambda value: [value]):
    for _ in range(depth):
        innermost = wrap(innermost)
    return innermost


def refusal(value):
    with pytest.raises(SerializationError) as caught:
        encode(value)
    return str(caught.value)


@pytest.mark.parametrize("value", HASHABLE + MUTABLE, ids=ascii)
def test_a_value_comes_back_exactly(value):
    assert decode(encode(value)) == value
    assert shape(decode(bytearray(encode(value)))) == shape(value)


def test_random_values_come_back_exactly_and_show_as_json():
    rng = random.Random(0)
    for _ in range(1500):
        value = random_value(rng)
        data = encode(value)
        assert shape(decode(data)) == shape(value)
        assert encode(decode(data)) == data == Walker().run(value)
        plain = decode_plain(data)
        assert json.loads(json.dumps(plain, allow_nan=False, ensure_ascii=False).encode()) == plain
        assert to_plain(value) == plain


def test_an_int_too_long_to_print_comes_back():
    assert decode(encode(-(10**5000))) == -(10**5000)
    assert int(json.loads(json.dumps(to_plain(10**5000))), 16) == 10**5000


def test_the_format_does_not_change():
    assert encode({"a": [1, "é", None]}) == b"\x81\xa1a\x93\x01\xa2\xc3\xa9\xc0"
    assert encode((1, {"b", "a"})) == b"\x93\xc7\x00\x01\x01\x93\xc7\x00\x02\xa1a\xa1b"
    assert encode(dt.date(2024, 1, 2)) == b"\x92\xc7\x00\x14\xaa2024-01-02"
    assert set(BUILDERS) == set(Tag)


@pytest.mark.parametrize("base", [int, float, str, bytes, bytearray, list, dict, tuple, set, dt.timedelta])
def test_an_unknown_subclass_is_refused(base):
    assert re.search(r"Special.*register_type", refusal(type("Special", (base,), {})()))


def test_a_refusal_says_what_where_and_what_to_do():
    message = refusal({"jobs": [0, (1, {"lock": threading.Lock()})]})
    assert "_thread.lock (at value['jobs'][1][1]['lock'])" in message
    assert all(word in message for word in ("register_type", "UntrackedValue", "context"))
    assert "value[an element]" in refusal({1, object()})
    assert "value[a key]" in refusal({object(): 1})
    assert "value[1]" in refusal(collections.deque([0, object()]))


@pytest.mark.parametrize(
    ("value", "words"),
    [
        ([memoryview(b"x")], "memoryview"),
        ({memoryview(b"x"): 1}, "memoryview"),
        (collections.defaultdict(lambda: 0), "factory"),
        ([ValueError("sk-123")], "exception of type ValueError"),
        (len, "builtin_function"),
        (int, "type type"),
        ((n for n in ()), "generator"),
    ],
)
def test_what_would_not_come_back_is_refused(value, words):
    assert words in refusal(value)
    assert "sk-123" not in refusal(value)


def test_a_users_own_ext_is_not_taken_for_a_marker():
    value = (1, [msgpack.ExtType(1, b""), 2], [msgpack.ExtType(1, b"x")])
    assert shape(decode(encode(value))) == shape(value)


def test_a_cycle_is_refused_and_a_shared_part_is_not():
    shared = [bytearray(b"x")]
    assert decode(encode([shared, shared])) == [shared, shared]
    shared.append({"up": (shared,)})
    assert "list that contains itself (at value[1]['up'][0])" in refusal(shared)


@pytest.mark.parametrize("innermost", [[], (), 1, bytearray(1)], ids=repr)
def test_whatever_depth_encodes_also_decodes(innermost):
    assert decode(encode(nest(MAX_DEPTH - 1, innermost))) == nest(MAX_DEPTH - 1, innermost)
    for depth in [*range(508, 514), *range(1020, 1027)]:
        try:
            data = encode(nest(depth, innermost))
        except SerializationError as error:
            assert "nested more than" in str(error)
        else:
            assert encode(decode(data)) == data
            assert json.dumps(decode_plain(data)).startswith("[[[")
    assert len(refusal(nest(5000, innermost))) < 300


def test_sets_within_sets_do_not_take_exponential_time():
    value = nest(100, 1, lambda inner: frozenset({0, inner}))
    assert encode(decode(encode(value))) == encode(value)


@pytest.mark.parametrize("cls", [bytes, bytearray])
def test_a_value_over_the_size_limit_is_refused(monkeypatch, cls):
    monkeypatch.setattr(wire, "MAX_VALUE_BYTES", 5 << 20)
    assert "the limit is 5 MiB" in refusal([cls(6 << 20)])


@pytest.mark.parametrize(
    "data", [b"", b"\xc1", b"\x92\x01", b"\x01\x02", b"\x91\xc7\x00\x7f", b"\x91\xc7\x00\x32"]
)
def test_unreadable_data_is_a_serialization_error(data):
    with pytest.raises(SerializationError):
        decode(data)


def test_threads_do_not_disturb_each_other():
    values = [[(n, uuid.UUID(int=n))] * 500 for n in range(40)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert [decode(data) for data in pool.map(encode, values)] == values
    finally:
        sys.setswitchinterval(interval)


def test_a_plain_value_takes_one_python_call():
    encode(0)
    events = []
    sys.setprofile(lambda frame, event, arg: events.append(event))
    encode({"count": 1, "log": ["a"]})
    sys.setprofile(None)
    assert events.count("call") == 1


def test_plain_data():
    value = {1: float("nan"), "1": b"hi", (1, "a"): {2, 1}, None: dt.datetime(2024, 1, 2, tzinfo=dt.UTC)}
    assert decode_plain(encode(value)) == {
        "1 (2)": "NaN",
        "1": {"__type__": "bytes", "base64": "aGk="},
        '[1, "a"]': [1, 2],
        "null": "2024-01-02T00:00:00+00:00",
    }
    assert decode_plain(b"\x93\xc7\x00\x7f\x01\x02") == [1, 2], "a tag from a newer version"


def test_to_plain_falls_back_to_repr_part_by_part():
    class Broken:
        def __repr__(self):
            raise RuntimeError

    loop = []
    loop.append(loop)
    assert to_plain([1, (ValueError("no"), Broken()), loop]) == [
        1,
        ["ValueError('no')", "<Broken>"],
        ["[[...]]"],
    ]


def test_importing_the_codec_is_light():
    heavy = {"asyncio", "pydantic", "langchain_core", "numpy", "decimal", "zoneinfo"}
    code = f"import sys, retoma._journal.codec; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
