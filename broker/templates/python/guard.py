"""What the plugin decides. This is the file to change."""


def objection(tool: str, args: dict[str, object]) -> str | None:
    """Why a tool call must not run, if it must not. It raises if it cannot tell."""
    if tool != "terminal":
        return None
    command = args["command"]
    if not isinstance(command, str):
        raise TypeError("the command is not text")
    words = set(command.split())
    return "No forced pushes." if "push" in words and words & {"--force", "-f"} else None
