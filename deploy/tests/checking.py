"""What the tests of the deployments share."""

import os
import re
import secrets
import subprocess

from rig import PATIENCE, ROOT

DEPLOY = ROOT / "deploy"


def run(*command, input=None, **variables):
    """Runs a command, which must succeed, and returns all that it printed."""
    ran = subprocess.run(
        command,
        cwd=ROOT,
        env={**os.environ, **variables},
        input=input,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=PATIENCE,
    )
    assert ran.returncode == 0, ran.stdout
    return ran.stdout


def files(pattern):
    """Returns the matching files, committed or not, relative to the repository."""
    found = run(
        "git", "ls-files", "--cached", "--others", "--exclude-standard", pattern
    ).splitlines()
    assert found, pattern
    return found


def secrets_named(config):
    return set(re.findall(r"\bsecrets/(\w[\w.-]*)", config))


def make_secrets(config, home):
    """Makes the files under secrets/ that a configuration names.

    Every certificate is a copy of the same one, and so is every key.
    """
    folder = home / "secrets"
    folder.mkdir()
    key = home / "key.pem"
    certificate = home / "certificate.pem"
    request = (
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    )
    run(
        "openssl",
        *request.split(),
        "-addext",
        "basicConstraints=CA:FALSE",
        "-keyout",
        key,
        "-out",
        certificate,
    )
    for name in secrets_named(config):
        path = folder / name
        if path.suffix == ".crt":
            path.write_text(certificate.read_text())
        elif path.suffix == ".key":
            path.write_text(key.read_text())
        else:
            path.write_text(secrets.token_hex(16))
