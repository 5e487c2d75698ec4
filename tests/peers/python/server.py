"""An MCP server on the official SDK. `server.py stdio`, or `server.py http`, which prints its URL."""

import socket
import sys

import uvicorn
from mcp import MCPError
from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

import telemetry

server = MCPServer("peer", log_level="CRITICAL")


@server.tool()
def echo(text: str) -> str:
    return text


@server.tool()
def fail(text: str) -> str:
    raise ToolError(text)


@server.tool()
def reject(text: str) -> str:
    raise MCPError(-32603, text)


telemetry.start("peer-server")
if sys.argv[1] == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    print(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", flush=True)
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    uvicorn.Server(config).run([listener])
