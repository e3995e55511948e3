import random
import subprocess
import sys
from typing import Literal, TypedDict
from xml.etree import ElementTree

import pytest

from retoma.graph import END, START, StateGraph
from retoma.graph._drawing import drawable
from retoma.types import Command


class State(TypedDict):
    n: int


def idle(state):
    return None


def random_graph(builder_class, rng, depth=0):
    builder, names = builder_class(State), list("abcdef"[: rng.randint(1, 6)])
    for name in names:
        nested = depth < 2 and rng.random() < 0.12
        builder.add_node(
            name,
            random_graph(builder_class, rng, depth + 1) if nested else idle,
            defer=rng.random() < 0.1,
            metadata={"team": "x"} if rng.random() < 0.1 else None,
            destinations=(rng.choice(names),) if rng.random() < 0.1 else None,
        )
    builder.add_edge(START, "a")
    for source in [START, *names]:
        targets = rng.sample([*names, END], 2)
        kind = rng.choice(["none", "edge", "edge", "fan", "list", "map", "join", "blind"])
        if kind in ("edge", "fan"):
            for target in targets[: 1 + (kind == "fan")]:
                builder.add_edge(source, target)
        elif kind == "join" and source != START and len(names) > 2:
            first, second, target = rng.sample(names, 3)
            builder.add_edge([first, second], target)
        elif kind in ("list", "map", "blind"):
            choices = {"list": targets, "map": dict(zip(["yes", False], targets, strict=True))}.get(kind)
            builder.add_conditional_edges(source, idle, choices)
    return builder.compile(interrupt_before=rng.sample(names, 1) if depth == 0 else None)


def outline(picture):
    return {node.id: (node.name, node.metadata) for node in picture.nodes.values()}, set(picture.edges)


def test_same_nodes_and_edges_as_langgraph():
    peer = pytest.importorskip("langgraph.graph")
    compared = 0
    for seed in range(60):
        xray = [False, 1, True][seed % 3]
        try:
            theirs = random_graph(peer.StateGraph, random.Random(seed)).get_graph(xray=xray)
        except TypeError:  # LangGraph cannot sort two edges of which only one has a label
            continue
        ours = drawable(random_graph(StateGraph, random.Random(seed)), xray=xray)
        assert outline(ours) == outline(theirs), seed
        compared += 1
    assert compared > 50


@pytest.fixture
def agent():
    def review(state) -> Command[Literal["model", "__end__"]]: ...

    tools = StateGraph(State).add_sequence([("search", idle), ("rank", idle)]).add_edge(START, "search")
    builder = StateGraph(State).add_node("model", idle).add_node("tools", tools.compile()).add_node(review)
    builder.add_edge(START, "model").add_edge("tools", "model")
    builder.add_conditional_edges("model", idle, {"call": "tools", "done": "review"})
    return builder.compile(interrupt_before=["review"])


def test_mermaid(agent):
    assert drawable(agent).draw_mermaid(with_styles=False).split("\n\t") == [
        "graph TD;",
        "__start__([<p>__start__</p>]):::first",
        "model(model)",
        "tools(tools)",
        'review("review<br/>#95;#95;interrupt = before")',
        "__end__([<p>__end__</p>]):::last",
        "__start__ --> model;",
        "model -. &nbsp;done&nbsp; .-> review;",
        'model -.->|"call"| tools;',
        "review -.-> __end__;",
        "review -.-> model;",
        "tools --> model;\n",
    ]
    styled = drawable(agent).draw_mermaid(curve_style="basis", frontmatter_config={"title": "A: b"})
    assert styled.startswith('---\n"title": "A: b"\n"config": {"flowchart": {"curve": "basis"}}\n---\n')


def test_json(agent):
    data = drawable(agent, xray=True).to_json()
    assert {"source": "model", "target": "tools:search", "data": "call", "conditional": True} in data["edges"]
    assert {"source": "tools:rank", "target": "model"} in data["edges"]
    assert {"id": END} in data["nodes"]


def texts(svg):
    return {
        element.text.replace("\xa0", " ").strip()
        for element in ElementTree.fromstring(svg).findall(".//{*}text")
    }


def test_pictures_show_every_name(agent, tmp_path, capsys):
    picture = drawable(agent, xray=True)
    names = {START, "model", "tools", "search", "rank", "review", "call", "done", END}
    assert texts(picture._repr_svg_()) >= names
    picture.print_ascii()
    printed = capsys.readouterr().out
    assert printed.isascii() and all(name in printed for name in names)
    image = picture.draw_mermaid_png(output_file_path=tmp_path / "g.png", max_retries=5)
    assert image.startswith(b"\x89PNG") and image == (tmp_path / "g.png").read_bytes()


@pytest.mark.parametrize(
    "name", ["end", "<b>x</b>", 'a "b" (c)', "a --> b; c", "&amp; #35;", r"a\N\n", "`*x*`", "ação", "%% x"]
)
def test_names_and_labels_stay_text(name):
    import termaid

    inner = StateGraph(State).add_node(name, idle).add_edge(START, name).compile()
    builder = StateGraph(State).add_node(name, inner).add_conditional_edges(START, idle, {f"{name}!": name})
    picture = drawable(builder.compile(), xray=True)
    assert texts(picture.draw_svg()) == {START, name, f"{name}!", END}
    parsed = termaid.parse(picture.draw_mermaid())
    assert (len(parsed.nodes), len(parsed.edges), len(parsed.subgraphs)) == (3, 2, 1)
    assert "<b>" not in picture.draw_mermaid()
    assert name in picture.draw_ascii()


def test_a_graph_that_calls_itself_is_opened_once():
    app = (
        StateGraph(State)
        .add_node("again", lambda state: app.invoke(state))
        .add_edge(START, "again")
        .compile()
    )
    assert list(drawable(app, xray=True).nodes) == [START, "again", END]


def test_without_the_extra_or_langchain():
    program = """
import sys
sys.modules.update(dict.fromkeys(["langchain_core", "pygraphviz", "termaid"]))
from retoma.graph import START, StateGraph
from retoma.graph._drawing import drawable
picture = drawable(StateGraph(dict).add_node("a", print).add_edge(START, "a").compile())
print(picture.draw_mermaid(), picture._repr_svg_())
picture.draw_ascii()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert "a --> __end__;" in done.stdout and done.stdout.endswith("None\n")
    assert "pip install '.[draw]'" in done.stderr
