"""`retoma exec` puts this folder first on PYTHONPATH, so every Python below it runs this as it starts.

That may be any Python 3, with or without retoma.
"""

import importlib.machinery
import importlib.util
import sys
from pathlib import Path


def _run_the_users_own() -> None:
    """Python runs only the first `sitecustomize` on its path, and this one has taken that place."""
    ours = Path(__file__).parent.parts[-3:]  # also another copy's, if one `retoma exec` runs another
    sys.path[:] = [entry for entry in sys.path if Path(entry).parts[-3:] != ours]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize")
    if spec and spec.loader:
        module = sys.modules["sitecustomize"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _install() -> None:
    try:
        import retoma

        retoma.install()
    except Exception as error:
        print(
            f"retoma exec: {sys.executable} runs WITHOUT retoma, so its LangGraph is the real one and its "
            f"calls are not journaled. Install retoma for that Python. ({type(error).__name__}: {error})",
            file=sys.stderr,
        )


_install()  # first, since the user's own may import langgraph
_run_the_users_own()
