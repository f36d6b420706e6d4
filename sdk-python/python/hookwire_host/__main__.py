import os
import sys

# `-m` puts the folder of hookwire.yaml first, where a `plugins/` or a `json.py` would hide Hermes's or Python's own.
if sys.path[0] == os.getcwd() and not getattr(sys.flags, "safe_path", False):
    del sys.path[0]

from hookwire_host._process import main

main()
