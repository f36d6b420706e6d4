# Sourced by the other scripts: moves to the project's root, and installs Rust under .tools/ if the machine has none.
cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
tools=$PWD/.tools
export release=${CARGO_TARGET_DIR:-$PWD/target}/release
command -v cargo >/dev/null || export RUSTUP_HOME=$tools/rustup CARGO_HOME=$tools/cargo PATH=$tools/cargo/bin:$PATH

# A script that needs more has sourced packages.sh already, so that everything that is missing is named at once.
declare -F needs_package >/dev/null || source scripts/packages.sh
needs_package build-essential command -v cc
command -v cargo >/dev/null || needs_package curl command -v curl
install_missing_packages

if ! command -v cargo >/dev/null; then
  echo "Installing Rust in $tools" >&2
  curl --proto '=https' -sSf https://sh.rustup.rs | sh -s -- -y --no-modify-path --profile minimal
fi
