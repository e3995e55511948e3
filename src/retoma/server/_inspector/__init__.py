"""The inspector: a static page, and the read routes behind it. It acts through the server's own API.

routes      the HTTP side, with `thread_routes` for one thread
lists       pages of threads, and the inbox
overview    one thread as it stands
pages       its timeline, its cut and its checkpoints
state       the state at a checkpoint, and its changes
diffs       how two values differ
glimpses    values as one short line
shapes      the nodes and edges to draw
settings    the config and context to go on with
"""

from retoma.server._inspector.routes import mount

__all__ = ["mount"]
