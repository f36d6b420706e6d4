"""Hermes 0.22 as its own installer lays it out: a checkout, a bare Python, a launcher, and packages elsewhere."""

import hashlib
import json
import shutil
import subprocess
import uuid

MINT = """
import sys
from pathlib import Path
from hermes_cli._launchers import mint_launcher
mint_launcher("hermes", *map(Path, sys.argv[1:]), None)
"""


class Installation:
    """Makes a `Hermes` of the rig run behind a real launcher."""

    def __init__(self, hermes):
        self._venv, self._checkout = hermes.command.parents[1], hermes.root / "hermes-agent"
        (self._packages,) = self._venv.glob("lib/*/site-packages")
        (record,) = self._packages.glob("hermes_agent*/RECORD")
        self._own = {line.split(",")[0].split("/")[0] for line in record.read_text().splitlines()} - {".."}

        def others(folder, names):
            return set(names) - self._own if folder == str(self._packages) else ()

        shutil.copytree(self._packages, self._checkout, ignore=others)
        key = hashlib.sha256(str(self._checkout.resolve()).encode()).hexdigest()[:16]
        self._state = hermes.root / "installs" / key
        self.update()

        (launchers := hermes.root.parent / ".local/bin").mkdir(parents=True)
        python = self._venv / "bin/python"
        subprocess.run([python, "-c", MINT, self._checkout, launchers, python.resolve()], env=hermes.env, check=True)
        hermes.env["PATH"] = hermes.env["PATH"].replace(str(hermes.command.parent), str(launchers))
        hermes.command = launchers / "hermes"

    def update(self):
        """As `hermes update` does, builds an environment from nothing, selects it, and removes the one before."""
        shutil.rmtree(self._state / "environments", ignore_errors=True)
        environment = self._state / "environments" / uuid.uuid4().hex / "venv"
        (packages := environment / self._packages.relative_to(self._venv)).mkdir(parents=True)
        shutil.copy(self._venv / "pyvenv.cfg", environment)
        for package in self._packages.iterdir():
            if package.name not in self._own:
                (packages / package.name).symlink_to(package)
        (self._state / "facts.json").write_text(json.dumps({"packages": {"venv": {"environment": str(environment)}}}))

    def files(self):
        folders = (self._checkout, self._state / "environments")
        return {path for folder in folders for path in folder.rglob("*") if "__pycache__" not in path.parts}
