"""Pictures of a compiled graph.

shape       which nodes and edges a plan has
drawable    what `get_graph` returns
mermaid     Mermaid text, and the terminal picture made from it
graphviz    SVG and PNG
"""

from retoma.graph._drawing.drawable import Drawable, drawable

__all__ = ["Drawable", "drawable"]
