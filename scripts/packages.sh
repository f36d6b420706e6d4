# Sourced by the other scripts: finds the system packages that are missing, and installs them or names them.
missing_packages=()

# needs_package PACKAGE COMMAND...: the Debian package is needed unless the command succeeds.
needs_package() {
  local package=$1
  shift
  "$@" >/dev/null 2>&1 || missing_packages+=("$package")
}

# Installs them if it can do so without a password. Otherwise it names them all, and exits.
install_missing_packages() {
  ((${#missing_packages[@]})) || return 0
  local as_root=(env DEBIAN_FRONTEND=noninteractive)
  ((EUID == 0)) || as_root=(sudo -n "${as_root[@]}")
  if ! "${as_root[@]}" apt-get --version >/dev/null 2>&1; then
    echo "This machine lacks: ${missing_packages[*]}. On Debian, run this and then try again:" >&2
    echo "  sudo apt-get install ${missing_packages[*]}" >&2
    exit 1
  fi
  echo "Installing ${missing_packages[*]}" >&2
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing_packages[@]}"
  missing_packages=()
}
