import subprocess
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples" / "mcp_agent.py"


def test_a_resume_does_not_call_the_server_again(tmp_path):
    ran = subprocess.run([sys.executable, EXAMPLE], cwd=tmp_path, capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ran.stdout.splitlines() == [
        "Failed: the connection broke. Resuming.",
        "One lamp is reserved. One desk is reserved.",
        "Ledger: ['reserved lamp', 'reserved desk']",
    ]
