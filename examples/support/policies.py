"""An MCP server with one tool."""

from mcp.server.mcpserver import MCPServer

server = MCPServer("policies", log_level="WARNING")


@server.tool()
def return_policy(item: str) -> str:
    """The shop's rule for returning an item."""
    return f"A {item} can be returned for 30 days."


if __name__ == "__main__":
    server.run()
