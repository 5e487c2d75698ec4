# shellcheck shell=bash
# What .ci/run and the scripts in .ci/peers share. Source it from the repository's root.

CACHE=${TURNSCOPE_CI_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/turnscope-ci}
SCRATCH=$(mktemp -d)
mkdir -p "$CACHE"
servers=()
trap 'kill "${servers[@]}" 2>/dev/null || true; wait; rm -rf "$SCRATCH"' EXIT

step() { printf '\n== %s\n' "$*"; }

# need COMMAND PACKAGE: installs a Debian package unless its command is there.
need() {
  command -v "$1" >/dev/null && return
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$2" >/dev/null
}

# conda_tool PACKAGE VERSION: installs from conda-forge into $CACHE/PACKAGE-VERSION.
conda_tool() {
  [ -d "$CACHE/$1-$2/bin" ] || micromamba create -q -y -p "$CACHE/$1-$2" -c conda-forge "$1=$2"
}

free_ports() {
  python3 -c 'import socket, sys
held = [socket.create_server(("127.0.0.1", 0)) for _ in range(int(sys.argv[1]))]
print(*(s.getsockname()[1] for s in held))' "$1"
}

# serve NAME READY_URL COMMAND...: starts a server that ends with this shell.
serve() {
  local name=$1 url=$2
  shift 2
  "$@" >"$SCRATCH/$name.log" 2>&1 &
  servers+=("$!")
  for _ in $(seq 600); do
    curl --silent --fail --noproxy '*' --output /dev/null "$url" && return
    sleep 0.3
  done
  echo "$name did not start:" >&2
  cat "$SCRATCH/$name.log" >&2
  return 1
}
