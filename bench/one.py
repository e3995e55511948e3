"""One measurement, in a process of its own: `python -m bench.one WORKLOAD SIDE SIZE` prints its figures."""

import json
import sys
import tempfile
from pathlib import Path

from bench.catalog import NO_JOURNAL, WORKLOADS
from bench.trial import Trial


def main(workload: str, name: str, size: str) -> None:
    side = {side.name: side for side in WORKLOADS[workload].sides}[name]
    assert "retoma" not in sys.modules or workload != "import", "the catalog must leave retoma unimported"
    if side.hooked:
        import retoma

        retoma.install()
    with tempfile.TemporaryDirectory() as folder:
        trial = Trial(side.package, int(size), Path(folder), journaled=name != NO_JOURNAL)
        print(json.dumps(side.measurement(trial)))


if __name__ == "__main__":
    main(*sys.argv[1:])
