"""Compares today's JSON with a release's. Fields may be added, but none may be lost or
change its meaning.
"""

import time
from collections.abc import Callable, Collection
from typing import Any

# How long a running broker gets to catch up with the commands of a test.
SETTLE_SECONDS = 20


def differences(
    released: Any, current: Any, varying: Collection[str] = (), path: str = ""
) -> list[str]:
    """Says where `current` departs from `released`.

    A field named in `varying` differs from run to run, so only its type is compared. A
    name matches the end of a field's path: `source.id` matches the `id` of any
    `source`, and `pid` matches any `pid`.
    """
    if type(current) is not type(released):
        return [f"{path}: released {released!r}, now {current!r}"]
    if any(path.endswith(f".{name}") for name in varying):
        return []

    found = []
    if isinstance(released, dict):
        for name, value in released.items():
            if name in current:
                found += differences(value, current[name], varying, f"{path}.{name}")
            else:
                found.append(f"{path}.{name}: missing")
    elif isinstance(released, list) and len(released) == len(current):
        for index, value in enumerate(released):
            found += differences(value, current[index], varying, f"{path}[{index}]")
    elif current != released:
        found.append(f"{path}: released {released!r}, now {current!r}")
    return found


def assert_settles(find_differences: Callable[[], list[str]]) -> None:
    """Waits until there is no difference. Observers, shadow guards and the log lag
    behind a command's answer.
    """
    deadline = time.monotonic() + SETTLE_SECONDS
    found = find_differences()
    while found and time.monotonic() < deadline:
        time.sleep(0.1)
        found = find_differences()
    assert not found, "\n".join(found)
