"""What a seed means. A plan is plain data, and the same in every process."""

import random
from dataclasses import dataclass, field
from itertools import count

# With these a restart makes other calls than before, so it may be warned or refused.
DIFFERENCES = ("shrinking", "reordered", "added", "renamed", "volatile", "thread")
# With these it makes the same calls, and must go through without a word.
HAZARDS = ("respelled", "moved", "twins", "race", "pool", "fork", "folder")
KINDS = ("same", *DIFFERENCES, *HAZARDS, "all hazards", "everything")
MODES = ("sync", "async", "exit")

EFFECTS = ("effect", "nested", "keyed", "ask")
_EVERY_CALL = (*EFFECTS, "effect", "task", "subgraph", "subgraph", "question", "question")
_CALLS_FOR = {
    "renamed": (*EFFECTS, "task"),
    "respelled": ("effect", "nested", "ask", "task"),
    "moved": (*EFFECTS, "task"),
    "volatile": ("effect", "nested", "ask", "task", "subgraph", "question"),
    "twins": ("effect", "task"),
    "race": ("effect", "nested", "task", "subgraph"),
    "pool": EFFECTS,
    "thread": ("effect",),
}


@dataclass
class Step:
    """One line of a node's program: a loop that makes one kind of call for each item."""

    name: str
    call: str
    items: str  # one letter each. A letter that comes twice makes two equal calls.
    twist: str | None
    since: int  # the start from which a deploy has changed it
    side_by_side: bool
    graph: "Graph | None" = None


@dataclass
class Node:
    name: str
    is_async: bool
    steps: list[Step] = field(default_factory=list)
    sends: int = 0
    graph: "Graph | None" = None  # of a node that is a subgraph


@dataclass
class Graph:
    layers: list[list[Node]]  # the nodes of a layer run side by side
    is_entrypoint: bool = False


class Plan:
    def __init__(self, seed):
        self.seed = seed
        self.kind = KINDS[seed % len(KINDS)]
        self.mode = MODES[(seed + seed // len(KINDS)) % len(MODES)]
        self._chance = chance = random.Random(seed)
        self._numbers = count()
        mixtures = {"same": (), "all hazards": HAZARDS, "everything": DIFFERENCES + HAZARDS}
        self.twists = mixtures.get(self.kind, (self.kind,))
        self.strict = chance.random() < 0.35
        self.is_async = chance.random() < 0.5
        self.unrecorded = set()  # the nodes that call an effect from a plain thread
        self.graph = self._root()

    @property
    def sites(self):
        """Each task that adds to the output, as its job and its node."""
        for layer in self.graph.layers:
            for node in layer:
                name = node.graph.layers[0][0].name if node.graph else node.name
                jobs = [f"s{number}" for number in range(node.sends)] or [""]
                yield from (f"{job}/{name}" for job in jobs)

    def dice(self, *about):
        """Chance that depends on nothing but the seed and what it is about."""
        return random.Random(repr((self.seed, *about)))

    def _root(self):
        chance = self._chance
        if chance.random() < 0.2:
            return Graph([[self._node(0, self.is_async)]], is_entrypoint=True)
        widths = chance.choice([[1], [1], [2], [1, 1], [2, 1], [1, 2]])
        return Graph([[self._placed_node() for _ in range(width)] for width in widths])

    def _placed_node(self):
        place = self._chance.choice(["plain", "plain", "plain", "sent", "subgraph"])
        if place == "subgraph":
            inner = Graph([[self._node(0, self.is_async)]])
            return Node(f"n{next(self._numbers)}", self.is_async, graph=inner)
        node = self._node(0, self.is_async)
        node.sends = 2 if place == "sent" else 0
        return node

    def _node(self, depth, may_be_async):
        chance = self._chance
        node = Node(f"n{next(self._numbers)}", may_be_async and chance.random() < 0.7)
        for _ in range(1 if depth else chance.randint(1, 2)):
            node.steps.append(self._step(node, depth))
        if not depth and chance.random() < 0.45:  # a restart when all else has finished
            node.steps.append(Step(f"f{next(self._numbers)}", "question", "a", None, 0, False))
        return node

    def _step(self, node, depth):
        chance = self._chance
        is_twisted = self.twists and chance.random() < (0.3 if depth else 0.8)
        twist = chance.choice(self.twists) if is_twisted else None
        call = chance.choice(_CALLS_FOR.get(twist, _EVERY_CALL))
        if (call == "ask" and self.mode == "exit") or (call == "subgraph" and depth == 2):
            call = "effect"
        items = chance.choice(["a", "a", "ab"] if depth else ["a", "ab", "ab", "abc"])
        if twist in ("shrinking", "reordered", "race", "twins") and len(items) == 1:
            items = "ab"
        side_by_side = twist in ("race", "pool") or (twist != "thread" and chance.random() < 0.3)
        if twist is None and not side_by_side and chance.random() < 0.2:
            items = "aa"
        if call == "question" and twist == "volatile":
            side_by_side = False  # such questions have no order, and are known by their value alone
        step = Step(f"f{next(self._numbers)}", call, items, twist, chance.randint(1, 2), side_by_side)
        if twist == "thread":
            self.unrecorded.add(node.name)
        if call == "subgraph":
            layers = [[self._node(depth + 1, node.is_async)] for _ in range(chance.randint(1, 2))]
            step.graph = Graph(layers, is_entrypoint=len(layers) == 1 and chance.random() < 0.3)
        return step
