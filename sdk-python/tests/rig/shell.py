"""Runs `hookwire` as the user of a host would."""

import json
import subprocess

from rig import HOOKWIRE, PATIENCE


class Shell:
    """A user's shell. A subclass sets `env`, and may set `cwd` and `program`."""

    cwd = None
    program = HOOKWIRE

    def hookwire(self, *args, code=0, stdin="", **env):
        """Runs `hookwire` in this shell, and returns all that it printed."""
        ran = subprocess.run(
            [self.program, *args],
            env={**self.env, **env},
            cwd=self.cwd,
            input=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=PATIENCE,
        )
        assert ran.returncode == code, ran.stdout
        return ran.stdout

    def doctor(self, *args, code=0, **env):
        """Returns the report of `hookwire doctor`, with each finding as a line."""
        printed = self.hookwire("doctor", "--json", *args, code=code, **env)
        report = json.loads(printed.splitlines()[0])
        assert report["ok"] == (code == 0)
        for kind in ("problems", "warnings"):
            report[kind] = "\n".join(
                "{subject}: {what}; fix: {fix}".format(**finding)
                for finding in report[kind]
            )
        return report
