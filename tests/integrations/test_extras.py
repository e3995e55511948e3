import importlib
import sys

import pytest


@pytest.mark.parametrize(
    ("module", "package", "extra"),
    [
        ("openai_agents", "agents", "openai-agents"),
        ("claude_agent", "claude_agent_sdk", "claude-agent"),
        ("otel", "opentelemetry", "otel"),
    ],
)
def test_a_missing_extra_says_what_to_install(monkeypatch, module, package, extra):
    module = f"retoma.integrations.{module}"
    for loaded in [name for name in sys.modules if name.startswith(module)]:
        monkeypatch.delitem(sys.modules, loaded)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(ModuleNotFoundError, match=f"'{package}'.*`{extra}` extra"):
        importlib.import_module(module)
