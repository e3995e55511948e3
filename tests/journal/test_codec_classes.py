"""Objects of the user's classes, of pydantic, of LangChain and of numpy; and fingerprints."""

import dataclasses
import datetime as dt
import enum
import functools
import gc
import os
import re
import subprocess
import sys
import types
import weakref
from collections import OrderedDict, namedtuple
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, Literal, NamedTuple, TypedDict, TypeVar

import pydantic
import pytest
from langchain_core import messages as lc
from langchain_core.documents import Document

from retoma._journal.codec import (
    decode,
    decode_plain,
    encode,
    fingerprint,
    note_types,
    register_type,
    to_plain,
)
from retoma._journal.codec.walker import Walker
from retoma.errors import SerializationError
from retoma.types import Command, Interrupt, Overwrite, Send, TimeoutPolicy

T = TypeVar("T")


class Colour(enum.StrEnum):
    RED = "red"


class Opaque(enum.Enum):
    ONLY = object()


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: int
    y: Any = 0


@dataclass(frozen=True, slots=True)
class Frozen:
    item: Any


class Box(pydantic.BaseModel, Generic[T]):
    item: T


class Profile(pydantic.BaseModel, extra="allow"):
    name: str = pydantic.Field(alias="Name")
    age: int = 0
    _visits: list = pydantic.PrivateAttr(default_factory=list)

    @pydantic.field_validator("name")
    @classmethod
    def shout(cls, name):
        return name + "!"


@pydantic.dataclasses.dataclass
class Checked:
    count: int


class Tags(pydantic.RootModel[list[str]]):
    _source: str = "unknown"


class Signed(lc.AIMessage):
    signature: str = ""


def round_trip(value):
    data = encode(value)
    back = decode(data)
    assert type(back) is type(value)
    assert encode(back) == data == Walker().run(value)
    return back


def python(*arguments, cwd=None, seed="0"):
    environment = {**os.environ, "PYTHONHASHSEED": seed}
    return subprocess.check_output([sys.executable, *arguments], cwd=cwd, env=environment, text=True).strip()


@pytest.mark.parametrize(
    "value",
    [
        *(
            Colour.RED,
            Opaque.ONLY,
            Access(0),
            Access.READ | Access.WRITE,
            Access(9),
            ~Access.READ,
            re.I | re.M,
        ),
        *(Point(1, (2,)), Frozen(bytearray(b"x")), {Frozen(1): {Point(1)}}, Checked("3")),
        *(Box[int](item=1), Box(item=Point(1)), Box[list[Box[int] | None]](item=[{"item": 1}, None])),
        *(pydantic.RootModel[list[int]]([1]), Tags(["a"])),
        Box[dt.datetime](item="2024-01-01T00:00:00-03:00"),
        pydantic.HttpUrl("https://example.com/a?b"),
        pydantic.PostgresDsn("postgres://a:1,b:2/db"),
        pydantic.TypeAdapter(pydantic.AnyUrl, config={"url_preserve_empty_path": True}).validate_python(
            "http://a"
        ),
        *(Send("node", {"a": (1,)}, timeout=TimeoutPolicy(run_timeout=1)), Overwrite([1])),
        *(Command(update={"a": 1}, goto=[Send("b", 1)]), Command(resume=None), Interrupt("sure?", "id")),
        lc.AIMessage("hi").text,
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_object_comes_back_exactly(value):
    back = round_trip(value)
    assert back == value
    assert repr(back) == repr(value)


def test_a_dataclass_is_rebuilt_without_running_its_code():
    @dataclass
    class Order(Generic[T]):
        total: int
        tax: int = field(init=False)
        later: int = field(init=False)

        def __post_init__(self):
            self.total *= 2
            self.tax, self.note = 1, "not a field"

        @functools.cached_property
        def connection(self):
            return object()

    order = Order[int](5)
    assert order.connection
    assert vars(round_trip(order)) == {"total": 10, "tax": 1, "note": "not a field"}


def test_a_model_keeps_all_its_state_and_is_not_validated_again():
    profile = Profile(Name="a", city=(1,))
    profile._visits.append(2)
    back = round_trip(profile)
    assert back == profile
    assert (back.name, back.city, back._visits, back.model_fields_set) == ("a!", (1,), [2], {"name", "city"})
    assert vars(round_trip(Profile.model_construct())) == {"age": 0}


@pytest.mark.parametrize(
    "message",
    [
        lc.HumanMessage("hi"),
        lc.SystemMessage([{"type": "text", "text": "hi"}], name=None),
        lc.AIMessage("", id="1", tool_calls=[{"name": "f", "args": {"a": (1,)}, "id": "c"}]),
        lc.AIMessageChunk("a") + lc.AIMessageChunk("b"),
        lc.ToolMessage("no", tool_call_id="c", status="error", artifact=Point(1)),
        lc.ChatMessage("hi", role="critic", mood="extra"),
        lc.RemoveMessage(id="1"),
        Signed("hi", signature="s"),
        Document("text", metadata={"page": 1}),
    ],
    ids=lambda message: type(message).__name__,
)
def test_a_message_comes_back_exactly(message):
    assert round_trip(message).__getstate__() == message.__getstate__()


def test_a_message_is_compact_and_shares_no_default():
    message = lc.AIMessage("hi", id="1")
    data = encode(message)
    assert len(data) <= 32
    decode(data).tool_calls.append("leak")
    assert decode(data).tool_calls == []
    message.additional_kwargs["changed"] = "in place"
    assert round_trip(message) == message


def test_a_message_from_another_langchain_keeps_a_field_that_this_one_lacks():
    data = encode(lc.AIMessage("hi", name="x")).replace(b"\xa4name", b"\xa4nome")
    assert decode(data).model_extra == {"nome": "x"}


def test_numpy():
    np = pytest.importorskip("numpy")
    grid = np.arange(6, dtype=">i2").reshape(2, 3)
    arrays = [grid, grid.T, np.zeros((2, 0)), np.array(1.5), np.array(["a"]), np.zeros(2, "i4,(2,)f8")]
    scalars = [np.float64(1), np.float32(2), np.bool_(True), np.str_(""), np.datetime64("2024-01-01")]
    for value in arrays + scalars:
        back = round_trip(value)
        assert (back.dtype, back.shape) == (value.dtype, value.shape)
        assert np.array_equal(back, value)
    assert round_trip(grid).flags.writeable
    assert to_plain([grid.T, np.zeros((2, 0)), np.float32("nan")]) == [grid.T.tolist(), [[], []], "NaN"]
    assert to_plain(np.array(["a"]))["dtype"] == "<U1"
    for value in (np.array([{}]), np.ma.array([1])):
        with pytest.raises(SerializationError):
            encode(value)
    with pytest.raises(SerializationError, match="objects"):
        decode(encode(np.ones(1, "<i8")).replace(b"<i8", b"|O8"))


@pytest.mark.parametrize(
    "secret",
    [pydantic.SecretStr("hunter2"), pydantic.SecretBytes(b"hunter2"), pydantic.Secret[str]("hunter2")],
)
def test_a_secret_is_refused_masked_and_not_hashed(secret):
    value = [Frozen(Box(item=secret))]
    with pytest.raises(SerializationError, match=r"secret.*value\[0\]\.item\.item.*UntrackedValue.*context"):
        encode(value)
    assert "hunter2" not in str(to_plain(value))
    assert fingerprint(secret) == fingerprint(type(secret)("other")) != fingerprint("hunter2")


def test_a_dataclass_that_is_also_a_builtin_is_refused():
    for base in (Exception, list):
        with pytest.raises(SerializationError, match="Hybrid"):
            encode(dataclasses.make_dataclass("Hybrid", ["code"], bases=(base,))(1))


@pytest.fixture
def deploy(monkeypatch):
    module = types.ModuleType("billing")
    monkeypatch.setitem(sys.modules, "billing", module)

    def define(kind, *fields):
        if kind == "dataclass":
            cls = dataclasses.make_dataclass("Plan", [(name, Any, *default) for name, *default in fields])
        elif kind == "model":
            cls = pydantic.create_model("Plan", **{name: (Any, *(rest or [...])) for name, *rest in fields})
        else:
            defaults = [default for _, *rest in fields for default in rest]
            cls = namedtuple("Plan", [name for name, *_ in fields], defaults=defaults)
        cls.__module__, module.Plan = "billing", cls
        return cls

    return define


@pytest.mark.parametrize("kind", ["dataclass", "model", "named tuple"])
def test_a_class_that_changed_fits_or_is_named_in_an_error(deploy, kind):
    data = encode(deploy(kind, ["tier"])(tier="gold"))
    plan = deploy(kind, ["tier"], ["seats", 1])
    assert (type(decode(data)), decode(data)) == (plan, plan(tier="gold"))
    deploy(kind, ["tier"], ["seats"])
    with pytest.raises(SerializationError, match=r"Plan.*'seats' has no default"):
        decode(data)
    deploy(kind, ["level"])
    with pytest.raises(SerializationError, match=r"Plan.*no longer has the field 'tier'"):
        decode(data)
    deploy("model" if kind == "dataclass" else "dataclass", ["tier"])
    with pytest.raises(SerializationError, match=r"Plan.*no longer a"):
        decode(data)
    assert decode_plain(data) == {"__type__": "Plan", "tier": "gold"}


def test_an_enum_that_lost_its_member_is_an_error():
    with pytest.raises(SerializationError, match=r"Colour.*'TAN'"):
        decode(encode(Colour.RED).replace(b"RED", b"TAN"))


@pytest.mark.parametrize("name", ["this:s", "os:system", "subprocess:Popen", "nowhere:Missing"])
def test_decoding_neither_imports_nor_calls_what_the_data_names(name):
    for tag in range(50, 58):
        with pytest.raises(SerializationError, match=name.partition(":")[2]):
            decode(b"\x93\xc7\x00" + bytes([tag]) + encode(name) + encode({}))
    assert "this" not in sys.modules


def local_class():
    @dataclass
    class Local:
        n: int

    return Local


def test_of_local_classes_with_one_name_the_last_seen_wins():
    first, second = local_class(), local_class()
    for cls in (first, second, first):
        data = encode(cls(1))
        assert decode(data) == cls(1)

    class State(TypedDict):
        items: Annotated[dict[str, list[second | None]], print]
        mode: Literal[Colour.RED]
        unknown: "Undefined"  # noqa: F821

    note_types(State)
    assert type(decode(data)) is second


def test_a_local_class_is_not_kept_alive():
    cls = local_class()
    round_trip(cls(1))
    alive = weakref.ref(cls)
    del cls
    gc.collect()
    assert alive() is None


SCRIPT = """
import dataclasses, pathlib, typing, pydantic
from retoma._journal.codec import decode, encode, fingerprint

class Box(pydantic.BaseModel, typing.Generic[typing.AnyStr]):
    item: object

@dataclasses.dataclass
class Plan:
    tags: set

def local():
    class Local(typing.NamedTuple):
        n: int
    return Local

Local = local()

def main():
    file = pathlib.Path("value")
    stored = decode(file.read_bytes()) if file.exists() else None
    value = [Plan(set("abcdef")), Local(1), Box[dict[str, Plan | None]](item=1)]
    assert stored is None or (stored == value and list(map(type, stored)) == list(map(type, value)))
    file.write_bytes(encode(value))
    print(fingerprint(value))

if __name__ == "__main__":
    main()
"""


def test_a_script_has_the_same_classes_however_it_is_started(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "flow.py").write_text(SCRIPT)
    starts = [
        ["app/flow.py"],
        ["-c", "import app.flow; app.flow.main()"],
        ["app/flow.py"],
        ["-c", "import sys; sys.path.append('app'); import flow; flow.main()"],
        ["-m", "app.flow"],
    ]
    prints = {python(*start, cwd=tmp_path, seed=str(seed)) for seed, start in enumerate(starts)}
    assert len(prints) == 1


def test_messages_are_shown_without_langchain_and_rebuilt_by_importing_it():
    code = f"""
import sys
from retoma._journal.codec import decode, decode_plain
data = {encode([lc.HumanMessage("hi", id="1"), Document("d")])!r}
print(decode_plain(data)[0], "pydantic" in sys.modules, decode(data)[1].page_content)
"""
    assert (
        python("-c", code)
        == "{'__type__': 'HumanMessage', 'type': 'human', 'content': 'hi', 'id': '1'} False d"
    )


def test_register_type_stores_attributes():
    class Account:
        __slots__ = ("__dict__", "__pin")

        def __init__(self):
            self.__pin, self.owner = 1, (2,)

    with pytest.raises(SerializationError, match="register_type"):
        encode(Account())
    assert register_type(Account) is Account
    back = round_trip(Account())
    assert (back._Account__pin, back.owner) == (1, (2,))


def test_register_type_with_functions_that_themselves_encode():
    class Words(list):
        pass

    register_type(Words, name="words", encode=lambda w: encode(tuple(w)), decode=lambda d: Words(decode(d)))
    assert round_trip(Words([1, Words([2])])) == [1, [2]]
    assert to_plain(Words())["__type__"] == "words"

    data = encode(Words())
    register_type(Words, name="words", encode=lambda w: 1 / 0, decode=lambda d: 1 / 0)
    with pytest.raises(SerializationError, match=r"Words.*value\[0\].*ZeroDivisionError"):
        encode([Words()])
    with pytest.raises(SerializationError, match=r"words.*ZeroDivisionError"):
        decode(data)


def test_register_type_finds_a_class_that_moved():
    data = b"\x93\xc7\x00\x32" + encode("old.home:Thing") + encode({"n": 1})
    with pytest.raises(SerializationError, match=r"not loaded.*name='old\.home:Thing'"):
        decode(data)
    moved = register_type(dataclasses.make_dataclass("Moved", ["n"]), name="old.home:Thing")
    assert decode(data) == moved(1)
    with pytest.raises(ValueError, match="already registered"):
        register_type(Frozen, name="old.home:Thing")


@pytest.mark.parametrize(
    ("cls", "options"),
    [
        (Frozen(1), {}),
        (dict, {"encode": str, "decode": str}),
        (Frozen, {"encode": str}),
        (Frozen, {"name": ""}),
        (type("Bag", (list,), {}), {}),
        (pydantic.SecretStr, {}),
    ],
)
def test_register_type_refuses_what_cannot_work(cls, options):
    with pytest.raises(TypeError):
        register_type(cls, **options)


def test_fingerprints_differ_when_values_do():
    values = [
        1,
        1.0,
        True,
        "1",
        b"1",
        bytearray(b"1"),
        [1],
        (1,),
        {1},
        {1: 1},
        Frozen(1),
        Box(item=1),
        Point(1),
    ]
    values += [OrderedDict(a=1, b=2), OrderedDict(b=2, a=1), lc.AIMessage("1"), lc.HumanMessage("1")]
    values += [lc.AIMessage("2"), lc.RemoveMessage(id="1"), lc.RemoveMessage(id="2")]
    values += [Document("", id="1"), Document("", id="2")]
    assert len({fingerprint(value) for value in values}) == len(values)


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (Frozen({"a": 1, (2,): {"x": 1, "y": 2}}), Frozen({(2,): {"y": 2, "x": 1}, "a": 1})),
        ([lc.HumanMessage("hi", id="1")], [lc.HumanMessage("hi", id="2", name=None)]),
        (Signed("hi", id="1"), Signed("hi")),
        (Profile(Name="a"), Profile(Name="a", age=0)),
    ],
)
def test_fingerprints_ignore_what_is_incidental(one, other):
    assert fingerprint(one) == fingerprint(other)


def test_fingerprints_do_not_change():
    assert fingerprint({"b": (1, 2.0), "a": {"x", "y"}}) == "bba77e4600bd34408474967d6a4f6ee9"


def test_a_lenient_fingerprint_counts_what_cannot_be_stored_by_name():
    with pytest.raises(SerializationError, match=r"value\['client'\]"):
        fingerprint({"client": object()})
    lenient = functools.partial(fingerprint, lenient=True)
    assert lenient([1, object()]) == lenient([1, object()]) != lenient([2, object()])
    assert (
        len({lenient(value) for value in (object(), python, round_trip, len, [].append, Frozen, Point)}) == 7
    )
