# shellcheck shell=bash
# DuckDB, to check `turnscope report` against the query that it ships.

venv="$CACHE/duckdb-1.5.5"
if [ ! -e "$venv/installed" ]; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check duckdb==1.5.5
  touch "$venv/installed"
fi
export TURNSCOPE_TEST_DUCKDB_PYTHON="$venv/bin/python"
