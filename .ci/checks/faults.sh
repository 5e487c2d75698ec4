# shellcheck shell=bash
# The program behind the fault table still builds against the library.

cargo fmt --manifest-path benches/faults/Cargo.toml --check
cargo clippy --manifest-path benches/faults/Cargo.toml --target-dir target --locked -- -D warnings
