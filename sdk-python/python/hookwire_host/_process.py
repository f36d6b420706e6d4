"""The host's life as a process: its command line, its output and its exit."""

import argparse
import atexit
import json
import logging
import os
import signal
import sys
import threading
import traceback
from typing import NoReturn

from hookwire._dispatch import Dispatcher
from hookwire_host._context import PluginContext
from hookwire_host._errors import CannotLoad
from hookwire_host._host import Host
from hookwire_host._loading import load

SECONDS_FOR_THREADS_TO_END = 0.2
"""Short, because the broker soon kills a process that does not exit, and `atexit` needs most of that time."""


def main() -> None:
    parser = argparse.ArgumentParser("python -m hookwire_host", description="Runs a Hermes plugin as a sidecar.")
    parser.add_argument("--describe", action="store_true", help="print what it registers, as JSON, and exit")
    parser.add_argument("--ignore", action="append", default=[], metavar="NAME", help="a hook or middleware to omit")
    parser.add_argument("--expect", action="append", default=[], metavar="HOOK", help="a hook that it must register")
    parser.add_argument("target", help="an absolute folder, an entry point's name, or a plugin bundled with Hermes")
    options = parser.parse_args()

    logging.basicConfig(format="%(levelname)s %(name)s: %(message)s")
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(line_buffering=True)  # It is a pipe to the broker's log.
    if options.describe:
        _describe(options.target, options.ignore)
    else:
        _serve(_load_or_exit(options.target, options.ignore), options.expect)


def _describe(target: str, ignore: list[str]) -> NoReturn:
    with os.fdopen(os.dup(1), "w") as description:
        # By descriptor, which also moves what the plugin's C code and child processes print.
        os.dup2(2, 1)
        plugin = _load_or_exit(target, ignore)
        hooks, ignored = plugin.registration()
        requires_env = plugin.manifest.required_variables()
        print(json.dumps({"hooks": hooks, "ignored": ignored, "requires_env": requires_env}), file=description)
    _exit_now(0)


def _load_or_exit(target: str, ignore: list[str]) -> PluginContext:
    try:
        return load(target, ignore)
    except CannotLoad as error:
        code, why = 1, str(error)
    except SystemExit as error:
        code = error.code if isinstance(error.code, int) and 0 < error.code < 256 else 1
        why = f"it called sys.exit({error.code!r}); give it what it needs with `env` or `env_from`, or mend it"
    except BaseException as error:
        traceback.print_exc()
        remedy = "mend it, or give it what it needs with `env` or `env_from`"
        if isinstance(error, ImportError):
            remedy = f"install what it imports for {sys.executable}, or set `python` to an interpreter that has it"
        code, why = 1, f"it raised {type(error).__name__} ({error}); {remedy}"
    sys.stdout.flush()
    print(*f"Cannot load the Hermes plugin {target}: {why}.".split(), file=sys.stderr)
    _exit_now(code)


def _serve(plugin: PluginContext, expected: list[str]) -> None:
    host = Host(plugin.callbacks, expected)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    try:
        Dispatcher({"*": host.decide}, {"*": host.observe}, host.note_gap).serve(plugin.registration())
    except ConnectionError as error:
        sys.exit(str(error))
    finally:
        # A SIGTERM that follows a drain must not cut the plugin's last flush short.
        signal.signal(signal.SIGTERM, lambda *_: None)
        _run_atexit_despite_threads()


def _run_atexit_despite_threads() -> None:
    """Python runs `atexit` only once every non-daemon thread has ended, and a plugin's worker may never end."""

    def give_up_on_threads() -> None:
        atexit._run_exitfuncs()
        _exit_now(0)

    timer = threading.Timer(SECONDS_FOR_THREADS_TO_END, give_up_on_threads)
    timer.daemon = True
    timer.start()
    atexit.register(timer.cancel)  # The last to be registered is the first to run.


def _exit_now(code: int) -> NoReturn:
    """Leaves the plugin's threads no way to keep the process alive, or to print after our last line."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
