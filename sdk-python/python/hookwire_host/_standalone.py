"""The entry point for an interpreter without hookwire installed, such as Hermes's own.

The broker runs this file as a script, by its path. The script imports hookwire's three
packages from the `site-packages` folder that holds it, without putting that folder on
`sys.path`. The folder's other packages may have been installed for another version of
Python, and would hide the ones that Hermes has.
"""

import importlib.util
import sys
from importlib.machinery import PathFinder
from pathlib import Path

PACKAGES = ("hookwire", "hookwire_hermes", "hookwire_host")


def main() -> None:
    package_folder = Path(__file__).resolve().parent
    # Python puts a script's folder on the path, where our `_yaml.py` and its siblings
    # would hide top-level modules of the same names.
    sys.path[:] = [entry for entry in sys.path if entry != str(package_folder)]
    for name in PACKAGES:
        _import_package(name, site_packages=package_folder.parent)
    importlib.import_module("hookwire_host._cli").main()


def _import_package(name: str, site_packages: Path) -> None:
    spec = PathFinder.find_spec(name, [str(site_packages)])
    if spec is None or spec.loader is None:
        sys.exit(f"{site_packages} lacks the package {name}; install hookwire again")
    package = importlib.util.module_from_spec(spec)
    # The package imports its own submodules, so it must be registered before it runs.
    sys.modules[name] = package
    spec.loader.exec_module(package)


if __name__ == "__main__":
    main()
