# Sourced by the other scripts: moves to the project's root, and installs Rust under .tools/ if the machine has none.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
tools=$PWD/.tools
export release=${CARGO_TARGET_DIR:-$PWD/target}/release

if ! command -v cargo >/dev/null; then
  export RUSTUP_HOME=$tools/rustup CARGO_HOME=$tools/cargo PATH=$tools/cargo/bin:$PATH
  if ! command -v cargo >/dev/null; then
    echo "Installing Rust in $tools" >&2
    curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path --profile minimal
  fi
fi
if ! command -v cc >/dev/null; then
  echo "Rust needs a C linker: install build-essential (Debian) or run xcode-select --install (macOS)." >&2
  exit 1
fi
