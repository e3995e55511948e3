"""`retoma check`."""

from collections import Counter
from typing import TYPE_CHECKING

from retoma.cli import _options as options
from retoma.cli import _output as output

if TYPE_CHECKING:
    from retoma.diagnostics._check import Finding

_STYLES = {"error": "bold red", "warning": "yellow", "advice": "cyan"}
_FIELDS = ("code", "level", "place", "location", "message", "fix")


def check(target: options.Target, db: options.Db = options.DEFAULT_DB, json: options.Json = False) -> int:
    """Look for mistakes in a graph, and in its journal, without running it.

    Errors exit 1; warnings and advice do not.
    """
    from retoma import _loading
    from retoma.cli._database import Database
    from retoma.diagnostics import _check

    graph = _loading.load(target)
    with Database(db) as database:
        found = _check.check(graph, database.backend, _loading.absolute(target))
    ok = all(finding.level != "error" for finding in found)
    listed = [{name: getattr(finding, name) for name in _FIELDS} for finding in found]
    output.result({"ok": ok, "findings": listed}, lambda: _render(found))
    return 0 if ok else 1


def _render(found: "list[Finding]") -> None:
    for finding in found:
        where = f"  {finding.location}" if finding.location else ""
        output.out(
            (f"{finding.level} {finding.code}", _STYLES[finding.level]), f"  {finding.place}", (where, "dim")
        )
        output.out(f"  {finding.message}")
        output.out(("  Fix: ", "bold"), finding.fix)
    counts = Counter(finding.level for finding in found)
    output.out(f"{output.count(counts['error'], 'error')}, {output.count(counts['warning'], 'warning')}.")
