# shellcheck shell=bash
# The official TypeScript SDK for MCP, and its reference server.
# Node finds modules beside a script, so the scripts are copied to where those are installed.
export TURNSCOPE_TEST_MCP_NODE="$CACHE/mcp-node"
mkdir -p "$TURNSCOPE_TEST_MCP_NODE"
cp tests/peers/node/* "$TURNSCOPE_TEST_MCP_NODE"
(
  cd "$TURNSCOPE_TEST_MCP_NODE" || exit
  if ! cmp --silent package.json installed; then
    npm install --silent --no-audit --no-fund
    cp package.json installed
  fi
  npx biome check --indent-style=space --line-width=100 ./*.js
)
