"""What the plugin decides. This is the file to change."""


def objection(tool: str, args: dict[str, object]) -> str | None:
    """Returns the reason why a tool call must not run, or None if it may.

    Raises an exception if the call cannot be judged.
    """
    if tool != "terminal":
        return None
    command = args["command"]
    if not isinstance(command, str):
        raise TypeError("the command is not text")
    words = set(command.split())
    is_forced = "--force" in words or "-f" in words
    if "push" in words and is_forced:
        return "No forced pushes."
    return None
