# shellcheck shell=bash
# The agents that `turnscope run` is tested with. The tests give each a network of its own.

venv="$CACHE/agents-python"
pinned=tests/peers/agents/requirements.txt
if ! cmp --silent "$pinned" "$venv/installed"; then
  python3 -m venv "$venv"
  nice "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile --no-deps --requirement "$pinned"
  cp "$pinned" "$venv/installed"
fi
"$venv/bin/ruff" check --quiet --no-cache tests/peers/agents
"$venv/bin/ruff" format --quiet --no-cache --check tests/peers/agents

modules="$CACHE/agents-node"
if ! cmp --silent tests/peers/agents/package.json "$modules/installed"; then
  mkdir -p "$modules"
  cp tests/peers/agents/package.json "$modules"
  nice npm install --silent --no-audit --no-fund --prefix "$modules"
  cp "$modules/package.json" "$modules/installed"
fi
need ip iproute2

TURNSCOPE_TEST_AGENTS_PATH="$venv/bin:$modules/node_modules/.bin:$(dirname "$(command -v node)"):/usr/bin:/bin"
export TURNSCOPE_TEST_AGENTS_PATH
# jaeger.sh builds it. One test starts it inside an agent's network.
export TURNSCOPE_TEST_JAEGER_PROGRAM="$CACHE/jaeger"
