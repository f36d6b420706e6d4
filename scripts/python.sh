# Sourced after toolchain.sh: makes the Python environments under .tools/ that are missing.
uv=${tools:?}/uv/bin/uv
if [ ! -x "$uv" ]; then
  python3 -m venv "$tools/uv"
  "$tools/uv/bin/pip" install --quiet --disable-pip-version-check uv
fi

# python_environment NAME PACKAGE...: the variable `python` may name another interpreter or version.
python_environment() {
  local folder=$tools/$1
  shift
  [ -x "$folder/bin/python" ] || "$uv" venv --quiet --python "${python:->=3.11,<3.14}" "$folder"
  "$uv" pip install --quiet --python "$folder" "$@"
}

# Prints what to give uv for Python 3.14. uv downloads one if need be, but from a site that a machine may not reach.
python_3_14() {
  if ! "$uv" python find 3.14 >/dev/null 2>&1 && command -v micromamba >/dev/null; then
    [ -x "$tools/python-3.14/bin/python" ] ||
      micromamba create --quiet --yes --prefix "$tools/python-3.14" --channel conda-forge python=3.14 >&2
    echo "$tools/python-3.14/bin/python"
  else
    echo 3.14
  fi
}

python_environment python maturin==1.16.0 mypy==2.5.0 ruff==0.17.8

# build_wheel PROFILE: puts it in $tools/wheels.
build_wheel() {
  rm -rf "$tools/wheels"
  "$uv" build --quiet --wheel --config-setting "build-args=--profile $1" --out-dir "$tools/wheels" sdk-python
}

# Hermes shortens `sys.meta_path`, and loops over `sys.modules`, while its other threads import. On rare starts it then
# loses a plugin or all its shell hooks, which would fail a test at random. These edits make Hermes copy the list and
# the dictionary first, and leave its threads and their order alone. Hermes 0.19 shortens the list too.
remove_races_from_hermes() {
  local file
  for file in "$tools"/hermes-*/lib/*/site-packages/{cli,hermes_bootstrap,hermes_cli/plugins_loader}.py; do
    grep -qsE 'meta_path\.remove\(self\)| in sys\.modules if ' "$file" || continue
    perl -pi -e '
      s/(\w+\.meta_path)\.remove\(self\)/$1 = [finder for finder in $1 if finder is not self]/;
      s/ in sys\.modules if / in list(sys.modules) if /' "$file"
  done
}
