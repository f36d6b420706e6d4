# A tag such as v0.1.0 drafts a release. Run by hand on a branch, it only builds and tests.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        # Each is built on its own kind of machine, so that it can be run there.
        include:
          - {target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04}
          - {target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm}
          - {target: x86_64-apple-darwin, runner: macos-15-intel}
          - {target: aarch64-apple-darwin, runner: macos-15}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}

      # Through maturin, so that on Linux it needs glibc 2.28 and not the runner's.
      - name: Build the binary
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --locked --manifest-path broker/Cargo.toml --bindings bin --out binary

      # As sdk-python's build backend does for pip.
      - name: Add the binary to the wheel's files
        run: |
          mkdir -p sdk-python/hookwire._native.data/scripts
          unzip -j binary/*.whl '*.data/scripts/hookwire' -d sdk-python/hookwire._native.data/scripts
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --locked --manifest-path sdk-python/Cargo.toml --out dist

      - name: Pack the binary
        run: |
          folder=$RUNNER_TEMP/hookwire-${{ matrix.target }}
          unzip -j binary/*.whl '*/scripts/hookwire' -d "$folder"
          chmod +x "$folder/hookwire"
          mkdir "$folder/completions"
          for shell in bash fish zsh; do
            "$folder/hookwire" completions "$shell" > "$folder/completions/hookwire.$shell"
          done
          cp -R LICENSE redaction/NOTICE deploy/systemd "$folder"
          tar -czf "dist/${folder##*/}.tar.gz" -C "$RUNNER_TEMP" "${folder##*/}"

      - name: Run the demo from the archive and from the wheel
        run: |
          cd "$(mktemp -d)"
          tar -xzf "$GITHUB_WORKSPACE"/dist/*.tar.gz --strip-components 1
          ./hookwire demo
          python -m venv venv
          venv/bin/pip install "$GITHUB_WORKSPACE"/dist/*.whl
          venv/bin/python -c 'import hookwire, hookwire_hermes'
          venv/bin/hookwire demo
          if [ "$GITHUB_REF_TYPE" = tag ]; then
            diff <(echo "hookwire ${GITHUB_REF_NAME#v}") <(./hookwire --version)
          fi

      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          path: dist
          if-no-files-found: error

  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v6
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
        with: {python-version: "3.11"}
      - uses: PyO3/maturin-action@v1
        with:
          command: sdist
          args: --manifest-path sdk-python/Cargo.toml --out dist
      - name: Build it away from the checkout, and run the demo
        run: |
          cd "$(mktemp -d)"
          python -m venv venv
          venv/bin/pip install "$GITHUB_WORKSPACE"/dist/*.tar.gz
          venv/bin/hookwire demo
      - uses: actions/upload-artifact@v7
        with:
          name: sdist
          path: dist
          if-no-files-found: error

  draft:
    if: github.ref_type == 'tag'
    needs: [build, sdist]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v8
        with: {merge-multiple: true}
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum hookwire-* > SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes hookwire-* SHA256SUMS
