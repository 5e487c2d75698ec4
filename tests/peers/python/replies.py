"""An MCP client on the official SDK, which prints a line with the replies of each server.

`replies.py SESSIONS`, where that is a JSON list of `[MODE, URL]` or `[MODE, COMMAND...]`.
"""

import json
import os
import sys

import anyio
from mcp import Client, MCPError, StdioServerParameters
from mcp.client import session

session.DISCOVER_TIMEOUT_SECONDS = 3


async def replies(mode: str, target: str, *arguments: str) -> list:
    command = StdioServerParameters(command=target, args=list(arguments), env=dict(os.environ))
    async with Client(target if target.startswith("http://") else command, mode=mode) as client:
        seen = [(await client.list_tools()).model_dump(mode="json")]
        for tool in ("odd", "plain"):
            try:
                result = await client.call_tool(tool, {}, read_timeout_seconds=3)
                seen.append(json.loads(result.model_dump_json()))
            except MCPError as error:
                seen.append(f"error {error.code}")
        return seen


for words in json.loads(sys.argv[1]):
    try:
        print(json.dumps(anyio.run(replies, *words)))
    except* MCPError:
        print(json.dumps(["error: no session"]))
