# shellcheck shell=bash
# Checks the example workflow, and the shell in its steps.

conda_tool actionlint 1.7.12
need shellcheck shellcheck
"$CACHE/actionlint-1.7.12/bin/actionlint" deploy/github-workflow.yml
