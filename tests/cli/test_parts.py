"""What needs no process of its own: targets, option values and the wording of commands."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from retoma.cli import _options, _output
from retoma.cli._errors import UsageError, print_error
from retoma.graph import _targets


@pytest.fixture
def folder(cli, monkeypatch):
    monkeypatch.chdir(cli.folder)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield cli.folder
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(cli.folder)):
            del sys.modules[name]


@pytest.mark.parametrize("target", ["flows.py:chain", "flows:compiled", "./flows.py:factory"])
def test_a_target_is_a_builder_a_compiled_graph_or_a_function(folder, monkeypatch, target):
    anywhere = _targets.absolute(target)
    monkeypatch.chdir(folder.parent)
    graph = _targets.load(anywhere)
    assert graph.invoke({}, {"configurable": {"thread_id": "t"}}) == {"log": ["a", "b", "c"]}
    assert not _targets.needs_asyncio(graph)


def test_a_file_imports_its_neighbours_and_a_package_its_parts(cli, folder):
    cli.write("app/__init__.py", "")
    shutil.move(folder / "flows.py", folder / "app")
    cli.write("app/script.py", "from flows import asynchronous")
    cli.write("app/part.py", "from .flows import asynchronous")
    for target in ("app/script.py:asynchronous", "app.part:asynchronous"):
        assert _targets.needs_asyncio(_targets.load(_targets.absolute(target)))


def test_an_installed_module_is_recorded_as_it_is():
    assert _targets.absolute("some.installed:graph") == "some.installed:graph"


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("flows.py", "such as flows.py:graph"),
        ("missing.py:graph", "There is no file"),
        ("missing.part:graph", "There is no module"),
        ("flows.py:chian", "Its graphs are 'chain'"),
        ("flows.py:START", "gives str, not a StateGraph"),
        ("flows.py:work", "needs arguments"),
        ("json.py:graph", "has the name of the module 'json'"),
        ("empty.py:graph", "Compiling empty.py:graph raised"),
    ],
)
def test_a_bad_target_says_what_is_wrong(cli, folder, target, message):
    cli.write("json.py", "")
    cli.write("empty.py", "from retoma import StateGraph\ngraph = StateGraph(dict)")
    with pytest.raises(_targets.TargetError, match=message):
        _targets.load(target)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_json_files_as_editors_save_them(tmp_path, encoding):
    (tmp_path / "in.json").write_bytes('{\r\n "a": "ação"\r\n}\r\n'.encode(encoding))
    assert _options.read_input(f"@{tmp_path}/in.json") == {"a": "ação"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("yes", """--input '"yes"'"""),
        ("False", "JSON has true, false and null"),
        ("in.json", "--input @in.json"),
        ("NaN", "not a finite number"),
        ("null", "cannot be null"),
        ("@missing.json", "No such file"),
        ("@latin.json", "Save it as UTF-8"),
        pytest.param("[" * 100_000, "nested too deeply", id="deep"),
    ],
)
def test_bad_json_gets_advice(folder, text, message):
    Path("latin.json").write_bytes('"ação"'.encode("cp1252"))
    with pytest.raises(UsageError, match=message):
        _options.read_input(text)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
def test_a_shell_reads_a_printed_command_back():
    words = ["plain", "it's $HOME `x` *", "line\nbreak \x1b[0m 'é' \\", ""]
    line = _output.command(*words)
    assert line.isprintable()
    read = subprocess.run(
        ["bash", "-c", f"retoma() {{ printf '%s\\0' \"$@\"; }}; {line}"], capture_output=True
    )
    assert read.stdout.decode().split("\0")[:-1] == words


def test_help_lists_the_commands_and_loads_no_database_or_framework(cli):
    result = cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"}, code=0)
    assert {"run", "resume", "runs", "show", "history", "fork", "delete", "prune"} <= set(result.out.split())
    imported = {line.rpartition("|")[2].strip() for line in result.err.splitlines()}
    assert not imported & {"sqlite3", "langchain_core", "langgraph"}


@pytest.mark.parametrize(
    ("file", "shown"),
    [("/venv/lib/python3.11/site-packages/openai/_client.py", False), ("/project/flow.py", True)],
)
def test_a_traceback_is_printed_only_if_it_passes_through_the_users_code(capsys, file, shown):
    print_error({"message": "Bad key.", "traceback": f'  File "{file}", line 1, in call\n    call()\n'})
    printed = capsys.readouterr().err
    assert "Bad key." in printed and (file in printed) == shown
