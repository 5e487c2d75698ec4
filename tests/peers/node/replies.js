// An MCP client on the official SDK, which prints a line with the replies of each server.
// `replies.js SESSIONS`, where that is a JSON list of `[MODE, URL]` or `[MODE, COMMAND...]`.
// The mode `oauth` logs in, and takes the proxy's URL after the server's.

import {
  Client,
  ClientCredentialsProvider,
  StreamableHTTPClientTransport,
} from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

function transportFor(mode, target, args) {
  if (!target.startsWith("http://")) {
    return new StdioClientTransport({ command: target, args, env: process.env });
  }
  if (mode !== "oauth") return new StreamableHTTPClientTransport(new URL(target));
  const [server, proxy] = [target, args[0] ?? target];
  const credentials = { clientId: "a", clientSecret: "b", expectedIssuer: new URL(server).origin };
  const authProvider = new ClientCredentialsProvider(credentials);
  return new StreamableHTTPClientTransport(new URL(server), {
    authProvider,
    fetch: (url, init) => fetch(String(url) === server ? proxy : url, init),
  });
}

for (const [mode, target, ...args] of JSON.parse(process.argv[2])) {
  const versionNegotiation = mode === "auto" ? { mode, probe: { timeoutMs: 3000 } } : undefined;
  const client = new Client({ name: "peer", version: "1" }, { versionNegotiation });
  await client.connect(transportFor(mode, target, args));
  const seen = [await client.listTools()];
  for (const name of ["odd", "plain"]) {
    const call = client.callTool({ name, arguments: {} }, { timeout: 3000 });
    seen.push(await call.catch((error) => `error ${error.code}`));
  }
  console.log(JSON.stringify(seen));
  await client.close();
}
