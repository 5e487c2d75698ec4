// The published reference server, started as `server.js` is. By itself it would take every interface.

import { Server } from "node:net";

const listen = Server.prototype.listen;
Server.prototype.listen = function () {
  const announce = () => process.stdout.write(`http://127.0.0.1:${this.address().port}/mcp\n`);
  return listen.call(this, 0, "127.0.0.1", announce);
};
console.log = console.error = () => {};

const transport = process.argv[2] === "stdio" ? "stdio" : "streamableHttp";
await import(`@modelcontextprotocol/server-everything/dist/transports/${transport}.js`);
