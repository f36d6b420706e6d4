"""Small Hermes plugins, written into temporary folders."""

import textwrap

# `note` writes where `Broker.lines` reads.
PRELUDE = """
import asyncio, atexit, contextvars, json, os, sys, threading, time

def note(value):
    with open(os.environ["HOOKWIRE_DATA_DIR"] + "/events.jsonl", "a") as notes:
        notes.write(json.dumps(value) + "\\n")
"""


def write_plugin(folder, source):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "__init__.py").write_text(PRELUDE + textwrap.dedent(source))
    return folder
