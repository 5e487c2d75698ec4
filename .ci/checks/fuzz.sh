# shellcheck shell=bash
# Fuzzes the code that reads MCP messages and OTLP for a minute. These are cargo-fuzz's flags for coverage,
# which stable Rust takes as long as no sanitizer is asked for.

manifest=(--manifest-path fuzz/Cargo.toml)
host=$(rustc --print host-tuple)
export CARGO_TARGET_DIR="$CACHE/fuzz-target" CARGO_PROFILE_DEV_DEBUG=false
export RUSTFLAGS="-Cpasses=sancov-module -Cllvm-args=-sanitizer-coverage-level=4 \
-Cllvm-args=-sanitizer-coverage-inline-8bit-counters -Cllvm-args=-sanitizer-coverage-pc-table"
cargo fmt "${manifest[@]}" --check
cargo clippy "${manifest[@]}" --target "$host" --locked -- -D warnings
cargo build "${manifest[@]}" --target "$host" --locked
mkdir "$SCRATCH/corpus"
"$CARGO_TARGET_DIR/$host/debug/messages" "$SCRATCH/corpus" fuzz/seeds -max_total_time=60 \
  -artifact_prefix="$SCRATCH/" 2>&1 | tail -n 20
