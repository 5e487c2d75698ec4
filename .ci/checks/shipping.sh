# shellcheck shell=bash
# As a new user would, from git and from the packages: the README's program, then `turnscope tree`.

work="$CACHE/shipping"
rm -rf "$work"
mkdir -p "$work"
export CARGO_TARGET_DIR="$CACHE/shipping-target" CARGO_PROFILE_DEV_DEBUG=false
export OTEL_TRACES_EXPORTER=none
unset EVENTS_FILE
# Cargo would take the library of an earlier snapshot, which had the same URL, for this one.
cargo clean --quiet --package turnscope --package turnscope-cli
awk '/^```rust/ && !seen { seen = inside = 1; next } /^```/ { inside = 0 } inside' README.md >"$work/main.rs"

# first_run NAME ARGUMENT...: makes a project that gets turnscope by these arguments of `cargo add`,
# runs it, and reads its file with the command that is installed in $work/NAME-cli.
first_run() (
  cargo new --quiet --vcs none "$work/$1"
  cd "$work/$1" || exit
  cp ../main.rs src/main.rs
  cargo add --quiet turnscope "${@:2}"
  cargo add --quiet tokio --features full
  cargo run --quiet
  "$work/$1-cli/bin/turnscope" tree | tee tree.txt
  grep -q 'agent\.run' tree.txt
  grep -q 'tool\.' tree.txt
)

# A repository of its own holds the files as they are now, committed or not.
git init --quiet --bare "$work/turnscope.git"
snapshot() { git --git-dir "$work/turnscope.git" --work-tree . -c user.name=CI -c user.email=ci@example.com "$@"; }
snapshot add --all
snapshot commit --quiet --message "Snapshot"
cargo install --quiet --debug --root "$work/from-git-cli" --git "file://$work/turnscope.git" turnscope-cli
first_run from-git --git "file://$work/turnscope.git"

# The builds below verify the packages. Their files' times are fixed, and would pass for unchanged.
cargo package --quiet --workspace --locked --no-verify --allow-dirty
version=$(cargo pkgid --package turnscope)
version=${version##*[#@]}
for crate in turnscope turnscope-cli; do
  tar --extract --touch --directory "$work" --file "$CARGO_TARGET_DIR/package/$crate-$version.crate"
  test -s "$work/$crate-$version/LICENSE"
  test -s "$work/$crate-$version/README.md"
done
cargo install --quiet --debug --root "$work/from-package-cli" --path "$work/turnscope-cli-$version" \
  --config "patch.crates-io.turnscope.path='$work/turnscope-$version'"
first_run from-package --path "$work/turnscope-$version"
