"""The MCP server that examples/mcp_agent.py starts. It notes each reservation in ledger.txt."""

from pathlib import Path

from mcp.server.mcpserver import MCPServer

server = MCPServer("stock", log_level="WARNING")


@server.tool()
def reserve(item: str) -> str:
    """Set one item aside."""
    with Path("ledger.txt").open("a", encoding="utf-8") as ledger:
        print(f"reserved {item}", file=ledger)
    return f"One {item} is reserved."


if __name__ == "__main__":
    server.run()
