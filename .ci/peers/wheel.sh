# shellcheck shell=bash
# The command as a wheel, installed in a fresh environment outside the checkout. agents.sh installs
# maturin. The debug profile reuses most of what the tests have built.

"$CACHE/agents-python/bin/maturin" build --quiet --profile dev --locked --out "$SCRATCH/wheels"
python3 -m venv "$SCRATCH/wheel"
"$SCRATCH/wheel/bin/pip" install --quiet --disable-pip-version-check --no-index "$SCRATCH"/wheels/*.whl
export TURNSCOPE_TEST_WHEEL="$SCRATCH/wheel/bin/turnscope"
