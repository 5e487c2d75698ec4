# shellcheck shell=bash
# The benchmark still builds and runs. Its figures mean nothing in a debug build.

manifest=(--manifest-path benches/compare/Cargo.toml)
cargo fmt "${manifest[@]}" --check
cargo clippy "${manifest[@]}" --target-dir "$CACHE/compare-target" --locked -- -D warnings
cargo run "${manifest[@]}" --target-dir "$CACHE/compare-target" --locked -- --quick --cli target/debug/turnscope >/dev/null
