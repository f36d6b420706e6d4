"""Starts the host in an interpreter that does not have hookwire installed, such as Hermes's own.

Only hookwire's packages are imported from the folder around this one. The rest of that folder may have been installed
for another version of Python, and would hide what Hermes has.
"""

import importlib.util
import sys
from importlib.machinery import PathFinder
from pathlib import Path


def main() -> None:
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if entry != str(here)]
    for name in ("hookwire", "hookwire_hermes", "hookwire_host"):
        spec = PathFinder.find_spec(name, [str(here.parent)])
        if spec is None or spec.loader is None:
            sys.exit(f"{here.parent} lacks the package {name}; install hookwire again")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    importlib.import_module("hookwire_host._process").main()


if __name__ == "__main__":
    main()
