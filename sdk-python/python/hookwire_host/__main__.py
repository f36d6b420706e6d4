"""The entry point for `python -m hookwire_host`, where hookwire is installed."""

import os
import sys

# `-m` puts the working directory first on the path. That is the folder of
# hookwire.yaml, where a `plugins/` or a `json.py` would hide Hermes's or Python's own.
# So the entry is removed before anything else is imported.
if sys.path[0] == os.getcwd() and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]

from hookwire_host._cli import main

main()
