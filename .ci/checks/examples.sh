# shellcheck shell=bash
# The examples that are a workspace of their own: rig, and an application that has OpenTelemetry.

cd examples/rig || exit
export CARGO_TARGET_DIR="$CACHE/examples-target"
# rig asks for a newer Rust than it needs.
options=(--workspace --locked --ignore-rust-version)
cargo fmt --package rig-example --package existing-otel-example --check
cargo test "${options[@]}"
cargo clippy "${options[@]}" --all-targets -- -D warnings
