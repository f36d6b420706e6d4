"""Writes the event types of the Python SDK."""

from codegen.catalogue import NOTICE, Catalogue, Field
from codegen.formatting import TOOLS, formatted

PATH = "sdk-python/python/hookwire/hooks.py"
# `Event` was released with these members.
RELEASED_NAMES = frozenset(["args", "cwd"])

HEAD = f'''# {NOTICE}
"""The type of each hook's events. Annotate a handler with one, as in `PreToolCall`.

A field that is absent or null reads as its type's empty value, and reading a field of
another type raises TypeError. `event.payload` has every field, also the unknown ones.
"""

from hookwire import _fields
from hookwire._event import Event
'''


def files(catalogue: Catalogue) -> dict[str, str]:
    parts = [HEAD]
    for record in catalogue.records:
        parts.append(_class(record.name, "_fields.Record", record.about, record.fields))

    # The fields that all hooks have are written once, so that the module loads quickly.
    hooks = catalogue.hooks
    common = [it for it in hooks[0].members if all(it in h.members for h in hooks)]
    parts.append(_class("_Known", "Event", "An event of any known hook.", common))
    for hook in hooks:
        own = [field for field in hook.members if field not in common]
        about = f"An event of `{hook.name}`."
        parts.append(_class(hook.type_name, "_Known", about, own))

    entries = "".join(f'"{hook.name}": {hook.type_name},' for hook in hooks)
    parts.append(f"BY_HOOK: dict[str, type[Event]] = {{{entries}}}")
    ruff = str(TOOLS / "python/bin/ruff")
    return {PATH: formatted("\n".join(parts), ruff, "format", "--stdin-filename", PATH)}


def _class(name: str, base: str, about: str, fields: list[Field]) -> str:
    lines = [f"class {name}({base}):", f'    """{about}"""']
    for field in fields:
        if field.name not in RELEASED_NAMES:
            lines.append(f"    {field.name} = {_descriptor(field.type)}")
    return "\n".join(lines)


def _descriptor(type: str) -> str:
    if type[0].isupper():
        return f"_fields.record({type})"
    return f"_fields.{type}_field()"
