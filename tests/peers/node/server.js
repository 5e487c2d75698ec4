// An MCP server on the official SDK. `server.js stdio`, or `server.js http`, which prints its URL.

import { createServer } from "node:http";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { createMcpHandler, ProtocolError, Server } from "@modelcontextprotocol/server";
import { serveStdio } from "@modelcontextprotocol/server/stdio";
import { startTelemetry } from "./telemetry.js";

function makeServer() {
  const options = { capabilities: { tools: {} }, openTelemetry: true };
  const server = new Server({ name: "peer", version: "1" }, options);
  server.setRequestHandler("tools/list", () => ({
    tools: ["echo", "fail", "reject"].map((name) => ({ name, inputSchema: { type: "object" } })),
  }));
  server.setRequestHandler("tools/call", ({ params }) => {
    const { text } = params.arguments;
    if (params.name === "reject") throw new ProtocolError(-32603, text);
    return { content: [{ type: "text", text }], isError: params.name === "fail" };
  });
  return server;
}

startTelemetry("peer-server");
if (process.argv[2] === "stdio") {
  serveStdio(makeServer);
} else {
  const http = createServer(toNodeHandler(createMcpHandler(makeServer)));
  http.listen(0, "127.0.0.1", () => console.log(`http://127.0.0.1:${http.address().port}/mcp`));
}
