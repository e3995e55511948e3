"""Patches: byte splices that turn one encoded value into another.

Applying a patch needs no knowledge of what the bytes mean. Finding a small one needs only msgpack's
structure: arrays, maps and strings. A poor guess here costs space, and can never give the wrong bytes.
"""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

from msgpack import Unpacker

Splices = list[tuple[int, int, bytes]]
"""(start, stop, replacement), with offsets in the old bytes, from the highest offset to the lowest."""

_Pair = tuple[int, int]
_Pairing = Callable[[list[bytes], list[bytes]], Iterable[_Pair]]

SMALLEST_PATCHED = 128  # bytes; a smaller value is stored whole
_SMALL = 32  # bytes; a change this small is not worth a closer look
_SPLICE_COST = 10  # about the bytes that a stored splice takes besides its replacement
_MAX_LEVELS = 128  # each level reads its bytes again, so this bound keeps the time linear
_PROBE_BYTES, _PROBE_TRIES = 256, 8
_RUN = 16  # elements in a row, which tell places apart in a list whose single elements repeat
_FEW_SPLICES = 16

_SCALAR, _ARRAY, _MAP, _STR, _BIN = range(5)
_MARKER = b"\xc7\x00"

# By first byte: the kind, the size of the header, and the count if the first byte holds it.
_HEADERS = [(_SCALAR, 0, 0)] * 256
_HEADERS[0x80:0x90] = [(_MAP, 1, count) for count in range(16)]
_HEADERS[0x90:0xA0] = [(_ARRAY, 1, count) for count in range(16)]
_HEADERS[0xA0:0xC0] = [(_STR, 1, count) for count in range(32)]
_HEADERS[0xC4:0xC7] = [(_BIN, size, 0) for size in (2, 3, 5)]
_HEADERS[0xD9:0xDC] = [(_STR, size, 0) for size in (2, 3, 5)]
_HEADERS[0xDC:0xDE] = [(_ARRAY, size, 0) for size in (3, 5)]
_HEADERS[0xDE:0xE0] = [(_MAP, size, 0) for size in (3, 5)]


def _header(data: bytes | bytearray) -> tuple[int, int, int]:
    """The kind of an encoded value, the size of its header, and its count of elements or bytes."""
    header = kind, size, _ = _HEADERS[data[0]]
    if size < 2:
        return header
    return kind, size, data[1] << 8 | data[2] if size == 3 else int.from_bytes(data[1:size])


def length(data: bytes | bytearray) -> int | None:
    """The number of elements in an encoded plain list or dict. None for any other value."""
    kind, size, count = _header(data)
    return count if kind == _MAP or (kind == _ARRAY and not data.startswith(_MARKER, size)) else None


def grown_from(old: bytes | bytearray, new: bytes) -> int:
    """How many entries the dict `old` has, if the dict `new` begins with them all. Otherwise 0."""
    kind, size, count = _header(old)
    with memoryview(old) as view:
        return count if kind == _MAP and new.startswith(view[size:], _header(new)[1]) else 0


def header_size(data: bytes | bytearray) -> int:
    return _header(data)[1]


def elements_of(data: bytes) -> bytes:
    """An encoded list without its header."""
    return data[_header(data)[1] :]


def items_of(data: bytes | bytearray) -> list[bytes]:
    """The encoded elements of an encoded list."""
    _, size, count = _header(data)
    return _elements(bytes(data[size:]), count)


def as_list(element: bytes) -> bytes:
    """The encoded list that holds one encoded element."""
    return b"\x91" + element


def list_of(count: int, *elements: bytes | bytearray) -> bytes:
    """A list of encoded elements. It has the widest header, which `encode` may not give it."""
    return b"".join((b"\xdd", count.to_bytes(4), *elements))


def _joined_header(old: bytes | bytearray, tail: bytes) -> tuple[bytes, int, int]:
    """The header of `old + tail`, and the sizes of the two headers that it replaces."""
    kind, old_size, count = _header(old)
    tail_kind, tail_size, more = _header(tail)
    count += more
    if kind == tail_kind == _ARRAY and not (
        (count > more and old[old_size] == 0xC7 and not old[old_size + 1])
        or (more and tail[tail_size] == 0xC7 and not tail[tail_size + 1])
    ):
        if count < 16:
            return (0x90 | count).to_bytes(), old_size, tail_size
        wide = 0xDC
    elif kind == tail_kind == _MAP:
        if count < 16:
            return (0x80 | count).to_bytes(), old_size, tail_size
        wide = 0xDE
    elif kind == tail_kind == _STR:
        if count < 256:
            return (0xA0 | count).to_bytes() if count < 32 else bytes((0xD9, count)), old_size, tail_size
        wide = 0xDA
    else:
        raise ValueError("Only two encoded plain lists, dicts or strings can be concatenated.")
    header = (wide << 16 | count).to_bytes(3) if count < 65536 else (wide + 1 << 32 | count).to_bytes(5)
    return header, old_size, tail_size


def extension(old: bytes | bytearray, tail: bytes) -> Splices:
    """The splices that concatenate two encoded plain lists, dicts with no key in common, or strings."""
    header, old_size, tail_size = _joined_header(old, tail)
    return [(len(old), len(old), tail[tail_size:]), (0, old_size, header)] if len(tail) > tail_size else []


def extend(buffer: bytearray, tail: bytes) -> None:
    """Apply `extension(buffer, tail)`."""
    header, old_size, tail_size = _joined_header(buffer, tail)
    buffer[:old_size] = header
    buffer += tail[tail_size:]


def apply(buffer: bytearray, splices: Sequence[Sequence[Any]]) -> None:
    """Patch `buffer` in place. Splices that do not fit it raise `ValueError` and leave it as it was."""
    limit = len(buffer)
    for start, stop, _ in splices:
        if not 0 <= start <= stop <= limit:
            raise ValueError(f"The splice {start}:{stop} does not fit a value of {len(buffer)} bytes.")
        limit = start
    if len(splices) <= _FEW_SPLICES:
        for start, stop, replacement in splices:
            buffer[start:stop] = replacement
        return
    pieces: list[bytes | bytearray] = []  # joined once: each splice in place would move all that follows it
    position = 0
    for start, stop, replacement in reversed(splices):
        pieces += (buffer[position:start], replacement)
        position = stop
    buffer[:position] = b"".join(pieces)


def diff(old: bytes | bytearray, new: bytes) -> Splices | None:
    """The splices that turn `old` into `new`: none if they are equal, None if `new` is about as small."""
    if old == new:
        return []
    if len(new) < SMALLEST_PATCHED or len(new) * 4 < len(old) or not old:
        return None
    splices = _merge(_diff_value(old, new, 0, 0), old)
    return splices if _cost(splices) * 4 <= len(new) * 3 else None


def smallest(old: bytes | bytearray | None, new: bytes) -> Splices | bytes:
    """`new`, as splices on `old` if those are smaller."""
    splices = None if old is None else diff(old, new)
    return new if splices is None else splices


def _merge(ascending: Splices, old: bytes | bytearray) -> Splices:
    """Put splices in their final order, joining those that are too close to be worth keeping apart."""
    groups: list[tuple[int, int, list[bytes | bytearray]]] = []
    for start, stop, replacement in ascending:
        if groups and start - groups[-1][1] < _SPLICE_COST:
            first, last, pieces = groups[-1]
            pieces += (old[last:start], replacement)
            groups[-1] = (first, stop, pieces)
        else:
            groups.append((start, stop, [replacement]))
    return [(start, stop, b"".join(pieces)) for start, stop, pieces in reversed(groups)]


# From here on, `at` is the offset of `old` in the whole value, and splices run from the lowest offset up.


def _diff_value(old: bytes | bytearray, new: bytes, at: int, level: int) -> Splices:
    kind, old_size, old_count = _header(old)
    new_kind, new_size, new_count = _header(new)
    if len(new) <= _SMALL or kind == _SCALAR:
        return [(at, at + len(old), new)]
    if kind != new_kind:
        return _diff_bytes(bytes(old), new, at)[0]
    header = [] if old[:old_size] == new[:new_size] else [(at, at + old_size, new[:new_size])]
    with memoryview(old) as view:
        if new.startswith(view[old_size:], new_size):
            return [*header, (at + len(old), at + len(old), new[new_size + len(old) - old_size :])]
        old_body, new_body = bytes(view[old_size:]), new[new_size:]
    at += old_size
    splices, is_tight = _diff_bytes(old_body, new_body, at)
    if is_tight or kind in (_STR, _BIN) or level >= _MAX_LEVELS:
        return header + splices
    width = 2 if kind == _MAP else 1
    olds, news = _elements(old_body, old_count * width), _elements(new_body, new_count * width)
    by_element = _diff_elements(olds, news, _map_pairs if kind == _MAP else _array_pairs, at, level + 1)
    return header + min(splices, by_element, key=_cost)


def _cost(splices: Splices) -> int:
    return sum(len(replacement) + _SPLICE_COST for _, _, replacement in splices)


def _diff_bytes(old: bytes, new: bytes, at: int) -> tuple[Splices, bool]:
    """One changed stretch or a window that slid, at the speed of memcmp; and whether that is hard to beat."""
    head = _common_prefix(old, new)
    old, new, at = old[head:], new[head:], at + head
    tail = _common_suffix(old, new)
    stretch = [(at, at + len(old) - tail, new[: len(new) - tail])]
    if tail == len(old) or len(new) - tail <= _SMALL:
        return stretch, True
    options, end = [stretch], at + len(old)
    if dropped := _slide(old, new):
        options.append([(at, at + dropped, b""), (end, end, new[len(old) - dropped :])])
    elif added := _slide(new, old):
        options.append([(at, at, new[:added]), (at + len(new) - added, end, b"")])
    best = min(options, key=_cost)
    return best, best is not stretch and _cost(best) * 16 < len(new)


def _slide(first: bytes, second: bytes) -> int:
    """How much to drop from the front of `first` so that `second` begins with the rest. 0 if not found."""
    probe, start = second[: min(_PROBE_BYTES, len(first) // 4 + 1)], 0
    for _ in range(_PROBE_TRIES):
        start = first.find(probe, start + 1)
        if start < 0:
            break
        if second.startswith(memoryview(first)[start:]):
            return start
    return 0


def _common_prefix(first: bytes, second: bytes) -> int:
    view, low, high = memoryview(first), 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if second.startswith(view[low:middle], low):
            low = middle
        else:
            high = middle - 1
    return low


def _common_suffix(first: bytes, second: bytes) -> int:
    view, low, high = memoryview(first), 0, min(len(first), len(second))
    while low < high:
        middle = (low + high + 1) // 2
        if second.endswith(view[len(first) - middle : len(first) - low], 0, len(second) - low):
            low = middle
        else:
            high = middle - 1
    return low


def _elements(body: bytes, count: int) -> list[bytes]:
    unpacker = Unpacker(max_buffer_size=len(body) + 1)
    unpacker.feed(body)
    skip, tell, ends = unpacker.skip, unpacker.tell, [0]
    for _ in range(count):
        skip()
        ends.append(tell())
    return [body[start:stop] for start, stop in pairwise(ends)]


def _diff_elements(olds: list[bytes], news: list[bytes], pair: _Pairing, at: int, level: int) -> Splices:
    """Look inside each pair of elements that correspond, and replace whatever lies between the pairs."""
    offsets = list(accumulate(map(len, olds), initial=at))
    splices: Splices = []
    next_old = next_new = 0
    for i, j in [*pair(olds, news), (len(olds), len(news))]:
        if i > next_old or j > next_new:
            splices.append((offsets[next_old], offsets[i], b"".join(news[next_new:j])))
        if i < len(olds) and olds[i] != news[j]:
            splices += _diff_value(olds[i], news[j], offsets[i], level)
        next_old, next_new = i + 1, j + 1
    return splices


def _map_pairs(olds: list[bytes], news: list[bytes]) -> Iterator[_Pair]:
    """Keys and values alternate. Entries correspond when their keys are equal."""
    for i, j in _anchors(olds[::2], news[::2]):
        yield 2 * i, 2 * j
        yield 2 * i + 1, 2 * j + 1


def _array_pairs(olds: list[bytes], news: list[bytes], run: int = 1) -> list[_Pair]:
    """Patience diff: hold on to what is equal at the ends and what is unique, then pair up the gaps."""
    head, tail = _equal_ends(olds, news)
    old_stop, new_stop = len(olds) - tail, len(news) - tail
    pairs = list(zip(range(head), range(head), strict=True))
    anchors = _anchors(_runs(olds[head:old_stop], run), _runs(news[head:new_stop], run))
    next_old = next_new = head
    for i, j in [*((i + head, j + head) for i, j in anchors), (old_stop, new_stop)]:
        if i > next_old and j > next_new:
            gap = olds[next_old:i], news[next_new:j]
            is_long = run == 1 and min(i - next_old, j - next_new) > 2 * _RUN
            inner = _array_pairs(*gap, _RUN) if is_long else _gap_pairs(*gap)
            pairs += [(next_old + x, next_new + y) for x, y in inner]
        if i < old_stop:
            pairs.append((i, j))
        next_old, next_new = i + 1, j + 1
    return pairs + list(zip(range(old_stop, len(olds)), range(new_stop, len(news)), strict=True))


def _equal_ends(olds: list[bytes], news: list[bytes]) -> _Pair:
    shorter, head, tail = min(len(olds), len(news)), 0, 0
    while head < shorter and olds[head] == news[head]:
        head += 1
    while head + tail < shorter and olds[~tail] == news[~tail]:
        tail += 1
    return head, tail


def _runs(elements: list[bytes], run: int) -> Sequence[Hashable]:
    return elements if run == 1 else list(zip(*(elements[start:] for start in range(run)), strict=False))


def _gap_pairs(olds: list[bytes], news: list[bytes]) -> list[_Pair]:
    """Pair elements in order, from the front up to one place and from the back after it.

    The place is where the surplus of the longer side went in or came out: the one that leaves most alike.
    """
    shorter = min(len(olds), len(news))
    front = [(i, i) for i in range(shorter)]
    if len(olds) == len(news):
        return front
    back = [(len(olds) - shorter + i, len(news) - shorter + i) for i in range(shorter)]
    gains = (
        _likeness(olds[i], news[j]) - _likeness(olds[x], news[y])
        for (i, j), (x, y) in zip(front, back, strict=True)
    )
    totals = list(accumulate(gains, initial=0))
    place = totals.index(max(totals))
    return front[:place] + back[place:]


def _likeness(old: bytes, new: bytes) -> int:
    """Roughly how many bytes two elements share, judged by whether samples of one are in the other."""
    if old == new:
        return len(old)
    if len(old) <= _SMALL:
        return 0
    step = len(old) // 4
    return sum(step for start in range(step // 2, len(old) - 8, step) if old[start : start + _SMALL] in new)


def _anchors(olds: Sequence[Hashable], news: Sequence[Hashable]) -> list[_Pair]:
    """The longest series of elements that occur once on each side, and in the same order on both."""
    old_counts, new_counts = Counter(olds), Counter(news)
    places = {key: i for i, key in enumerate(olds) if old_counts[key] == 1}
    matches = [(places[key], j) for j, key in enumerate(news) if key in places and new_counts[key] == 1]
    if matches == sorted(matches):
        return matches
    lowest_ends: list[int] = []
    ranks = []
    for i, _ in matches:
        rank = bisect_left(lowest_ends, i)
        lowest_ends[rank : rank + 1] = [i]
        ranks.append(rank)
    series: list[_Pair] = []
    for match, rank in zip(reversed(matches), reversed(ranks), strict=True):
        if rank == len(lowest_ends) - len(series) - 1:
            series.append(match)
    return series[::-1]
