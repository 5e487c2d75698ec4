# shellcheck shell=bash
# The official Python SDK for MCP: the oldest release that we support, and the latest.
for release in OLDEST=2.1.1 LATEST=2.4.1; do
  venv="$CACHE/mcp-python-${release#*=}"
  if [ ! -e "$venv/installed" ]; then
    python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check "mcp==${release#*=}" ruff==0.17.8 \
      opentelemetry-sdk==1.46.2 opentelemetry-exporter-otlp-proto-http==1.46.2
    touch "$venv/installed"
  fi
  export "TURNSCOPE_TEST_MCP_PYTHON_${release%=*}=$venv/bin/python"
done
"$venv/bin/ruff" check --quiet --no-cache tests/peers/python
"$venv/bin/ruff" format --quiet --no-cache --check tests/peers/python
