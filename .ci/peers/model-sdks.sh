# shellcheck shell=bash
# The model makers' own Python SDKs, which check the tests' mock model by reading it.

venv="$CACHE/model-sdks"
sdks=(openai==3.77.0 anthropic==2.25.0 google-genai==3.12.0 ollama==0.6.5 ruff==0.17.8)
if [ "$(cat "$venv/installed" 2>/dev/null)" != "${sdks[*]}" ]; then
  python3 -m venv "$venv"
  "$venv/bin/pip" install --quiet --disable-pip-version-check --no-compile "${sdks[@]}"
  echo "${sdks[*]}" >"$venv/installed"
fi
"$venv/bin/ruff" check --quiet --no-cache tests/peers/models
"$venv/bin/ruff" format --quiet --no-cache --check tests/peers/models

export TURNSCOPE_TEST_MODEL_SDKS="$venv/bin/python"
