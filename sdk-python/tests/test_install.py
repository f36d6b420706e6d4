"""Each way to install hookwire, away from the checkout.

The builds are unoptimised, and share the checkout's dependencies.
"""

import os
import shutil
import subprocess
import sys

import pytest

from rig import ROOT, TOOLS

pytestmark = pytest.mark.online

UV = TOOLS / "uv" / "bin" / "uv"
ENV = {
    **os.environ,
    "CARGO_TARGET_DIR": str(ROOT / os.environ.get("CARGO_TARGET_DIR", "target")),
    "CARGO_INCREMENTAL": "0",
    "MATURIN_PEP517_ARGS": "--profile dev",
}


def run(*command, cwd):
    ran = subprocess.run(command, cwd=cwd, env=ENV, capture_output=True, text=True)
    assert ran.returncode == 0, ran.stdout[-2000:] + ran.stderr[-4000:]
    return ran.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, as a commit of its own."""
    folder = tmp_path_factory.mktemp("repository")
    for name in run(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", cwd=ROOT
    ).splitlines():
        if os.path.lexists(ROOT / name):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name, follow_symlinks=False)
    run("git", "init", "--quiet", cwd=folder)
    run("git", "add", "--all", cwd=folder)
    run(
        "git",
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.invalid",
        "commit",
        "-qm",
        "Test",
        cwd=folder,
    )
    return folder


def works(command, folder):
    assert run(command, "--version", cwd=folder).startswith("hookwire 0.")
    assert "To start your own" in run(command, "demo", cwd=folder)
    run(command, "new", "raw", "--lang", "go", "--raw", cwd=folder)
    run(command, "new", "mine", "--lang", "go", cwd=folder)
    run(command, "sdk", "go", cwd=folder / "mine")
    for project in ("raw", "mine"):
        assert list((folder / project).rglob("plugin.pb.go"))


def pip_installs(requirement, folder):
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    run("venv/bin/pip", "install", "--quiet", requirement, cwd=folder)
    run(
        "venv/bin/python",
        "-c",
        "import hookwire, hookwire_hermes, hookwire_host",
        cwd=folder,
    )
    works(folder / "venv/bin/hookwire", folder)


def test_pip_installs_everything_from_a_wheel(tmp_path):
    pip_installs(next((TOOLS / "wheels").glob("*.whl")), tmp_path)


def test_pip_installs_everything_from_an_sdist(repository, tmp_path):
    run(
        UV,
        "build",
        "--quiet",
        "--sdist",
        "--out-dir",
        tmp_path,
        "sdk-python",
        cwd=repository,
    )
    pip_installs(next(tmp_path.glob("*.tar.gz")), tmp_path)


def test_pip_installs_everything_from_git(repository, tmp_path):
    pip_installs(f"git+file://{repository}#subdirectory=sdk-python", tmp_path)


def test_cargo_installs_the_command_from_git(repository, tmp_path):
    # Cargo builds its clone of the repository as `--path` builds a checkout.
    source = ["--git", f"file://{repository}", "hookwire"]
    run(
        "cargo",
        "install",
        "--locked",
        "--debug",
        "--root",
        tmp_path,
        *source,
        cwd=tmp_path,
    )
    works(tmp_path / "bin/hookwire", tmp_path)


def test_the_command_builds_from_the_crates_packages_alone(repository, tmp_path):
    crates = [
        "hookwire-proto",
        "hookwire-home",
        "hookwire-redaction",
        "hookwire-history",
        "hookwire-sdk",
        "hookwire-plugins",
        "hookwire-conformance",
        "hookwire-core",
        "hookwire-config",
        "hookwire-server",
        "hookwire-hosts",
        "hookwire-relay",
        "hookwire",
    ]
    # Cargo's own check would compile the dependencies anew for each crate.
    options = [
        "--locked",
        "--no-verify",
        "--target-dir",
        tmp_path,
        *[f"--package={crate}" for crate in crates],
    ]
    run("cargo", "package", *options, cwd=repository)
    for package in tmp_path.glob("package/*.crate"):
        # A package's files have a fixed date, so cargo would reuse an earlier build.
        run("tar", "xmf", package, cwd=tmp_path)
    folders = {crate: next(tmp_path.glob(f"{crate}-[0-9]*")).name for crate in crates}
    members = list(folders.values())
    workspace = f"[workspace]\nresolver = '3'\nmembers = {members}\n[patch.crates-io]\n"
    patches = "".join(f"{crate}.path = '{folders[crate]}'\n" for crate in crates[:-1])
    _, *profiles = (ROOT / "Cargo.toml").read_text().partition("[profile.dev]")
    (tmp_path / "Cargo.toml").write_text(workspace + patches + "".join(profiles))
    shutil.copy(ROOT / "Cargo.lock", tmp_path)
    run("cargo", "update", "--workspace", "--offline", cwd=tmp_path)
    run(
        "cargo",
        "install",
        "--debug",
        "--locked",
        "--root",
        tmp_path,
        "--path",
        folders["hookwire"],
        cwd=tmp_path,
    )
    works(tmp_path / "bin/hookwire", tmp_path)
