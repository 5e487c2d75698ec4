# shellcheck shell=bash
# The oldest Rust that we support builds for Linux, and type-checks for macOS and Windows.

oldest=$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)
other_systems=(x86_64-apple-darwin x86_64-pc-windows-msvc)
toolchain="$CACHE/rust-$oldest-cross"
[ -d "$toolchain/bin" ] ||
  micromamba create -q -y -p "$toolchain" -c conda-forge "rust=$oldest" "${other_systems[@]/#/rust-std-}"
export RUSTC="$toolchain/bin/rustc" CARGO_TARGET_DIR="$CACHE/portability-target"
"$RUSTC" --version | grep -F "rustc $oldest."

"$toolchain/bin/cargo" check --workspace --all-features --locked

# ring's build script needs each system's C compiler. A check links nothing, so Cargo may skip it.
ring=$(cargo pkgid ring)
ring=${ring##*@}
for target in "${other_systems[@]}"; do
  "$toolchain/bin/cargo" check --workspace --all-features --locked --target "$target" \
    --config "target.$target.ring_core_${ring//./_}_.rustc-link-lib=[]"
done

bare=$(cargo tree --package turnscope --no-default-features --edges normal,build --prefix none --locked)
grep -q '^tracing ' <<<"$bare"
if grep -E '^(rmcp|tonic|tokio|clap) ' <<<"$bare"; then
  echo "With default features off, the library must not depend on these." >&2
  exit 1
fi

default=$(cargo tree --package turnscope --edges normal,build --prefix none --locked)
grep -q '^rmcp ' <<<"$default"
if grep -E '^(reqwest|reqwest-middleware|async-openai|http-body|tower(-[a-z]+)?) ' <<<"$default"; then
  echo "Only the features for model clients may bring these in." >&2
  exit 1
fi
