"""Runs `hermes chat` on the lines in its arguments, in place of a keyboard.

Only the loop that draws the terminal is replaced, since a screen that is redrawn cannot
be compared. Hermes starts as usual, and each line goes where that loop would send it.
This file runs in Hermes's interpreter, which lacks the rest of the tests.
"""

import sys

# Surrounds what a line has to show, to set it apart from banners and spinners.
FENCE = "\n--8<--\n"


def main():
    lines = sys.argv[1:]
    sys.argv[:] = ["hermes", "chat"]
    # The order of these imports is that of the `hermes` command.
    import hermes_cli.main  # noqa: I001
    import cli
    from hermes_cli.plugins import get_plugin_manager

    def type_lines(chat):
        get_plugin_manager()._cli_ref = chat  # As the real loop does.
        for line in lines:
            if line.startswith("/"):
                print(FENCE, flush=True)
                chat.process_command(line)
                print(FENCE, flush=True)
            else:
                reply = chat.chat(line)
                # A turn can leave `sys.stdout` redirected.
                print(f"{FENCE}{reply}{FENCE}", file=sys.__stdout__, flush=True)

    cli.HermesCLI.run = type_lines
    hermes_cli.main.main()


if __name__ == "__main__":
    main()
