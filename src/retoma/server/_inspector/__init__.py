"""The inspector: a static page, and the read routes behind it. It acts through the server's own API.

routes      the HTTP side, with `thread_routes` for one thread
lists       pages of threads, and the inbox
operating   the overview of all threads
briefs      what those two keep of each thread
reading     how they read many threads in a bounded time
overview    one thread as it stands
pages       its timeline, its cut and its checkpoints
state       the state at a checkpoint, and its changes
diffs       how two values differ
glimpses    values as one short line
shapes      the nodes and edges to draw
drafts      what the form for an edit starts from
settings    the config and context to go on with
"""

from retoma.server._inspector.routes import mount

__all__ = ["mount"]
