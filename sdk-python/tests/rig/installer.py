"""Lays Hermes 0.22 out as its own installer does.

That layout has a checkout, a bare Python, a launcher script, and Hermes's dependencies
in a separate environment that each update replaces.
"""

import hashlib
import json
import shutil
import subprocess
import uuid

WRITE_LAUNCHER = """
import sys
from pathlib import Path
from hermes_cli._launchers import mint_launcher
mint_launcher("hermes", *map(Path, sys.argv[1:]), None)
"""


class Installation:
    """Makes a `Hermes` of the rig run behind a real launcher."""

    def __init__(self, hermes):
        self._venv = hermes.command.parents[1]
        (self._packages,) = self._venv.glob("lib/*/site-packages")
        self._own_entries = _entries_of_hermes(self._packages)

        self._checkout = hermes.root / "hermes-agent"
        shutil.copytree(self._packages, self._checkout, ignore=self._dependencies_in)

        # Hermes finds an installation's state by this hash of the checkout's path.
        key = hashlib.sha256(str(self._checkout.resolve()).encode()).hexdigest()[:16]
        self._state = hermes.root / "installs" / key
        self.update()
        self._install_launcher(hermes)

    def _dependencies_in(self, folder, names):
        if folder != str(self._packages):
            return ()
        return set(names) - self._own_entries

    def _install_launcher(self, hermes):
        launchers = hermes.root.parent / ".local/bin"
        launchers.mkdir(parents=True)
        python = self._venv / "bin/python"
        arguments = [self._checkout, launchers, python.resolve()]
        subprocess.run(
            [python, "-c", WRITE_LAUNCHER, *arguments], env=hermes.env, check=True
        )
        hermes.env["PATH"] = hermes.env["PATH"].replace(
            str(hermes.command.parent), str(launchers)
        )
        hermes.command = launchers / "hermes"

    def update(self):
        """Replaces the environment with a new one, as `hermes update` does."""
        shutil.rmtree(self._state / "environments", ignore_errors=True)
        environment = self._state / "environments" / uuid.uuid4().hex / "venv"
        packages = environment / self._packages.relative_to(self._venv)
        packages.mkdir(parents=True)
        shutil.copy(self._venv / "pyvenv.cfg", environment)
        for package in self._packages.iterdir():
            if package.name not in self._own_entries:
                (packages / package.name).symlink_to(package)
        facts = {"packages": {"venv": {"environment": str(environment)}}}
        (self._state / "facts.json").write_text(json.dumps(facts))

    def files(self):
        """Returns every path in the checkout and the environment, except bytecode."""
        paths = [*self._checkout.rglob("*"), *(self._state / "environments").rglob("*")]
        return {path for path in paths if "__pycache__" not in path.parts}


def _entries_of_hermes(site_packages):
    """Returns the top-level names that Hermes's own distribution installed."""
    (record,) = site_packages.glob("hermes_agent*/RECORD")
    paths = [line.split(",")[0] for line in record.read_text().splitlines()]
    return {path.split("/")[0] for path in paths} - {".."}
