# shellcheck shell=bash
# Starts Arize Phoenix on loopback, with everything off that would reach the internet.

venv="$CACHE/phoenix-20.26.1"
pinned=tests/peers/phoenix/requirements.txt
if ! cmp --silent "$pinned" "$venv/installed"; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-deps --requirement "$pinned"
  cp "$pinned" "$venv/installed"
fi
"$venv/bin/ruff" check --quiet --no-cache tests/peers/phoenix
"$venv/bin/ruff" format --quiet --no-cache --check tests/peers/phoenix
need curl curl

read -r phoenix < <(free_ports 1)
PHOENIX_HOST=127.0.0.1 PHOENIX_PORT=$phoenix PHOENIX_WORKING_DIR="$SCRATCH/phoenix" \
  PHOENIX_TELEMETRY_ENABLED=false PHOENIX_ALLOW_EXTERNAL_RESOURCES=false \
  PHOENIX_DISABLE_AGENT_ASSISTANT=true PHOENIX_ENABLE_MCP_SERVER=false PHOENIX_ALLOWED_SANDBOX_PROVIDERS=NONE \
  serve phoenix "http://127.0.0.1:$phoenix/healthz" "$venv/bin/python" tests/peers/phoenix/serve.py serve

export TURNSCOPE_TEST_PHOENIX="http://127.0.0.1:$phoenix"
