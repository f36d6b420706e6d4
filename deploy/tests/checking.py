"""What the tests of the deployments share."""

import os
import re
import secrets
import subprocess

from rig import PATIENCE, ROOT

DEPLOY = ROOT / "deploy"


def run(*command, input=None, **variables):
    """All that it prints. It must succeed."""
    streams = {"input": input, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    ran = subprocess.run(command, cwd=ROOT, env={**os.environ, **variables}, timeout=PATIENCE, **streams)
    assert ran.returncode == 0, ran.stdout
    return ran.stdout


def files(pattern):
    """The repository's files that match, committed or not, as paths from its root."""
    found = run("git", "ls-files", "--cached", "--others", "--exclude-standard", pattern).splitlines()
    assert found, pattern
    return found


def secrets_named(config):
    return set(re.findall(r"\bsecrets/(\w[\w.-]*)", config))


def make_secrets(config, home):
    """Makes the files under secrets/ that a configuration names. All certificates are one, and have one key."""
    (folder := home / "secrets").mkdir()
    key, certificate = home / "key.pem", home / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    run("openssl", *request.split(), "-addext", "basicConstraints=CA:FALSE", "-keyout", key, "-out", certificate)
    for name in secrets_named(config):
        pem = {".crt": certificate, ".key": key}.get((path := folder / name).suffix)
        path.write_text(pem.read_text() if pem else secrets.token_hex(16))
