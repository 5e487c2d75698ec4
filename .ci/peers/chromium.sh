# shellcheck shell=bash
# Chromium, to use the HTML report in, and the checks of that page's script.

need chromium chromium
TURNSCOPE_TEST_CHROMIUM=$(command -v chromium)
export TURNSCOPE_TEST_CHROMIUM

page_tools="$CACHE/page-tools-1"
if [ ! -e "$page_tools/installed" ]; then
  npm install --silent --no-audit --no-fund --prefix "$page_tools" typescript@7.1.2 oxlint@1.100.0
  touch "$page_tools/installed"
fi
"$page_tools/node_modules/.bin/oxlint" --deny-warnings cli/templates/page/*.js
"$page_tools/node_modules/.bin/tsc" --noEmit --strict --allowJs --checkJs --target es2023 \
  --moduleDetection force cli/templates/page/*.js
