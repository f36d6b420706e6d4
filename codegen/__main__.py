"""Writes each SDK's payload types. `scripts/generate` runs this."""

import importlib
import sys

from codegen import catalogue

# Each is a module whose `files` returns the formatted text of each file, by its path.
LANGUAGES = ["rust", "python", "typescript", "go"]

hooks = catalogue.read()
for language in sys.argv[1:] or LANGUAGES:
    files = importlib.import_module(f"codegen.{language}").files(hooks)
    for path, text in files.items():
        # Writing the same text again would have Cargo build everything again.
        file = catalogue.ROOT / path
        if not file.exists() or file.read_text() != text:
            file.write_text(text)
