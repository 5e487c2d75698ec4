"""An MCP server with one oddity, in its tool `odd` or before it. Its tool `plain` has none.

`odd_server.py ODDITY stdio`, or `odd_server.py ODDITY http`, which prints its URL.
"""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

ODDITY, TRANSPORT = sys.argv[1:]
INFO = {"name": "odd", "version": "1"}
TOOLS = [{"name": name, "inputSchema": {"type": "object"}} for name in ("odd", "plain")]


def error(code: int, message: str) -> dict:
    return {"error": {"code": code, "message": message}}


def answer(method: str, params: dict) -> dict | None:
    if method == "server/discover":
        if ODDITY == "exits-on-probe":
            sys.exit(1)
        if ODDITY == "ignores-probe":
            return None
        return {"result": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}}}
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": INFO}
        return {"result": {"protocolVersion": "2025-11-25", **about}}
    if method == "tools/list":
        if ODDITY == "refuses-params" and any(params.values()):
            return error(-32602, "Invalid params")
        return {"result": {"tools": TOOLS}}
    if method != "tools/call":
        return error(-32601, "Method not found")
    if ODDITY == "refuses-meta" and params.get("_meta"):
        return error(-32602, "unknown field `_meta`")
    result = {"content": [{"type": "text", "text": params["name"]}]}
    if params["name"] == "odd":
        if ODDITY == "error-as-text":
            return {"error": "text"}
        if ODDITY == "nan":
            result["structuredContent"] = {"mean": float("nan")}
        if ODDITY == "structured-only":
            result = {"content": [], "structuredContent": {"text": "x" * 50_000}}
    return {"result": result}


def reply_to(request: dict) -> str | None:
    reply = answer(request["method"], request.get("params", {})) if "id" in request else None
    if reply is None:
        return None
    if ODDITY == "named-in-meta" and "result" in reply:
        reply["result"] |= {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"}
        if request["method"] == "tools/call":
            reply["result"]["_meta"] = {"io.modelcontextprotocol/serverInfo": INFO}
    request_id = str(request["id"]) if ODDITY == "quotes-ids" else request["id"]
    return json.dumps({"jsonrpc": "2.0", "id": request_id, **reply})


class Handler(BaseHTTPRequestHandler):
    """With `oauth` it is its own authorization server, and a token expires at the tool `odd`."""

    held_reply = ""
    tokens_issued = 0
    expired_token = None

    def send(self, status: int, body: str = "", kind: str = "application/json", **headers: str):
        self.send_response(status)
        for name, value in {"Content-Type": kind, **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(body.encode())

    def do_GET(self):
        if self.headers["Last-Event-ID"]:
            self.send(200, f"id: 2\ndata: {Handler.held_reply}\n\n", "text/event-stream")
        elif "oauth-protected-resource" in self.path:
            self.send(200, json.dumps({"resource": URL, "authorization_servers": [ORIGIN]}))
        elif "oauth-authorization-server" in self.path:
            endpoints = {
                f"{name}_endpoint": f"{ORIGIN}/{name}" for name in ("authorization", "token")
            }
            supported = {"response_types_supported": ["code"]}
            self.send(200, json.dumps({"issuer": ORIGIN, **endpoints, **supported}))
        else:
            self.send(405)

    def do_DELETE(self):
        self.send(200)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        if self.path == "/token":
            if parse_qs(body).get("resource") != [URL]:
                return self.send(400, json.dumps({"error": "invalid_target"}))
            Handler.tokens_issued += 1
            token = {"access_token": f"token-{Handler.tokens_issued}", "token_type": "Bearer"}
            return self.send(200, json.dumps(token))
        request, token = json.loads(body), self.headers["Authorization"]
        is_odd = request.get("params", {}).get("name") == "odd"
        if is_odd and Handler.expired_token is None:
            Handler.expired_token = token
        if ODDITY == "oauth" and token in (None, Handler.expired_token):
            metadata = f"{ORIGIN}/.well-known/oauth-protected-resource/mcp"
            return self.send(401, WWW_Authenticate=f'Bearer resource_metadata="{metadata}"')
        reply = reply_to(request)
        if reply is None:
            self.send(202)
        elif ODDITY == "breaks-stream" and is_odd:
            Handler.held_reply = reply
            self.send(200, "id: 1\nretry: 10\ndata:\n\n", "text/event-stream")
        elif ODDITY == "forgets-session" and is_odd:
            self.send(404)
        else:
            self.send(200, reply, **({"Mcp_Session_Id": "s"} if ODDITY == "forgets-session" else {}))


if TRANSPORT == "stdio":
    for line in sys.stdin:
        if ODDITY == "logs-to-stdout":
            print("got a request", flush=True)
        if reply := reply_to(json.loads(line)):
            print(reply, flush=True)
else:
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    ORIGIN = f"http://127.0.0.1:{server.server_port}"
    URL = f"{ORIGIN}/mcp"
    print(URL, flush=True)
    server.serve_forever()
