// An MCP client on the official SDK, which prints how each of its calls ended.
// `client.js auto|legacy URL`, or `client.js auto|legacy COMMAND...`.

import { Client, ProtocolError, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { trace } from "@opentelemetry/api";
import { startTelemetry } from "./telemetry.js";

const CALLS = [
  ["echo", "héllo"],
  ["fail", "no"],
  ["reject", "no"],
  ["echo", "error"],
];

startTelemetry("peer-client");
const [mode, target, ...args] = process.argv.slice(2);
const options = { openTelemetry: true, versionNegotiation: { mode } };
const client = new Client({ name: "peer", version: "1" }, options);
await client.connect(
  target.startsWith("http://")
    ? new StreamableHTTPClientTransport(new URL(target))
    : new StdioClientTransport({ command: target, args, env: process.env }),
);
await trace.getTracer("peer").startActiveSpan("work", async (work) => {
  await client.listTools();
  for (const [name, text] of CALLS) {
    try {
      const result = await client.callTool({ name, arguments: { text } });
      console.log(name, result.isError ? "tool_result" : "ok");
    } catch (error) {
      if (!(error instanceof ProtocolError)) throw error;
      console.log(name, "protocol");
    }
  }
  work.end();
});
await client.close();
