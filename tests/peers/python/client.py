"""An MCP client on the official SDK, which prints how each of its calls ended.

`client.py auto|legacy URL`, or `client.py auto|legacy COMMAND...`.
"""

import os
import sys

import anyio
from mcp import Client, MCPError, StdioServerParameters
from opentelemetry import trace

import telemetry

CALLS = [("echo", "héllo"), ("fail", "no"), ("reject", "no"), ("echo", "error")]


async def main(mode: str, target: str, *arguments: str) -> None:
    command = StdioServerParameters(command=target, args=list(arguments), env=dict(os.environ))
    async with Client(target if target.startswith("http://") else command, mode=mode) as client:
        with trace.get_tracer("peer").start_as_current_span("work"):
            await client.list_tools()
            for tool, text in CALLS:
                try:
                    result = await client.call_tool(tool, {"text": text})
                    print(tool, "tool_result" if result.is_error else "ok")
                except MCPError:
                    print(tool, "protocol")


telemetry.start("peer-client")
anyio.run(main, *sys.argv[1:])
