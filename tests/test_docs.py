"""The manual's Python runs as it stands, its links lead somewhere, and its lists are whole."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from support.provider import Provider, Reply

ROOT = Path(__file__).parents[1]
READMES = sorted(ROOT.glob("README*.md"))
PAGES = sorted((ROOT / "docs").glob("*.md"))


def program(page):
    """A page's blocks, in order. One that needs a server or a key is marked `python no-run`."""
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL))


def run(page, folder):
    (folder / "page.py").write_text(program(page))
    return subprocess.run([sys.executable, "page.py"], cwd=folder, capture_output=True, text=True)


@pytest.mark.parametrize("page", [page for page in PAGES if program(page)], ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    with Provider(Reply("Hello.")) as provider:
        for name in ("OPENAI", "ANTHROPIC"):
            monkeypatch.setenv(f"{name}_BASE_URL", provider.url)
            monkeypatch.setenv(f"{name}_API_KEY", "unused")
        done = run(page, tmp_path)
    assert done.returncode == 0, done.stderr
    assert "RetomaWarning" not in done.stderr


@pytest.mark.parametrize("page", READMES, ids=lambda page: page.name)
def test_the_readme_program_survives_its_crash(page, tmp_path):
    first, second = run(page, tmp_path), run(page, tmp_path)
    assert (first.returncode, second.returncode) == (1, 0)
    assert len(first.stdout.splitlines()) == len(second.stdout.splitlines()) == 1
    assert second.stdout.startswith("{")


@pytest.mark.parametrize("page", READMES + PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose)):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.+)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("page", READMES, ids=lambda page: page.name)
def test_a_readme_lists_every_page_and_extra(page):
    tables = "\n".join(re.findall(r"^\|.*", page.read_text(), re.MULTILINE))
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    wanted = [f"(docs/{other.name})" for other in PAGES]
    wanted += [f"`{extra}`" for extra in extras if extra not in ("dev", "bench")]
    assert [name for name in wanted if name not in tables] == []


def test_the_manual_names_every_option():
    options = re.compile(r"--[a-z][a-z-]+")
    manual = "\n".join(page.read_text() for page in PAGES)
    offered = options.findall((ROOT / "tests/public_api.txt").read_text())
    assert set(offered) <= set(options.findall(manual))
