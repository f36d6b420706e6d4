"""Writes the Go SDK's type for each hook, and its harness's table of powers."""

from codegen.catalogue import NOTICE, Catalogue, Field, Hook, Record
from codegen.formatting import formatted

TYPES = {
    "text": "string",
    "integer": "int64",
    "number": "float64",
    "boolean": "bool",
    "object": "Object",
    "list": "[]Value",
    "texts": "[]string",
    "any": "Value",
}
# Go writes these words of a name in capitals.
INITIALISMS = frozenset(["api", "id", "pid", "url"])
REPLACED_KINDS = {"object": "jsontext.Object", "text": "jsontext.String"}


def files(catalogue: Catalogue) -> dict[str, str]:
    types = [*map(_record, catalogue.records), *map(_event, catalogue.hooks)]
    table = [
        'import "hookwire.invalid/hookwire/internal/jsontext"',
        "// Hooks has the powers of every hook, by its name.\n"
        + _block("var Hooks = map[string]Hook", list(map(_powers, catalogue.hooks))),
    ]
    return {
        "sdk-go/hooks.gen.go": _file("hookwire", types),
        "sdk-go/internal/catalogue/hooks.gen.go": _file("catalogue", table),
    }


def _file(package: str, declarations: list[str]) -> str:
    code = "\n\n".join([f"// {NOTICE}", f"package {package}", *declarations])
    return formatted(code, "gofmt")


def _block(head: str, lines: list[str]) -> str:
    return "\n".join([f"{head} {{", *lines, "}"])


def _record(record: Record) -> str:
    about = record.about[0].lower() + record.about[1:]
    struct = _block(f"type {record.name} struct", list(map(_member, record.fields)))
    return f"// {record.name} holds {about}\n{struct}"


def _event(hook: Hook) -> str:
    members = ['Event `json:"-"`', "", *map(_member, hook.members)]
    return "\n".join(
        [
            f"// {hook.type_name} is an event of the hook `{hook.name}`.",
            f"// {_about_powers(hook)}",
            _block(f"type {hook.type_name} struct", members),
            "",
            f'func (*{hook.type_name}) hook() string {{ return "{hook.name}" }}',
        ]
    )


def _member(field: Field) -> str:
    words = field.name.split("_")
    name = "".join(w.upper() if w in INITIALISMS else w.title() for w in words)
    return f'{name} {TYPES.get(field.type, field.type)} `json:"{field.name}"`'


def _about_powers(hook: Hook) -> str:
    powers = list(hook.veto)
    if hook.transform == "context":
        powers.append("add context")
    elif hook.transform:
        powers.append(f"replace `{hook.field}`")
    if not powers:
        return "A plugin can only observe or track it."
    return f"An answer may {', or '.join(powers)}."


def _powers(hook: Hook) -> str:
    members = [f"May{verdict.title()}: true" for verdict in hook.veto]
    if hook.transform == "context":
        members.append("MayAddContext: true")
    if hook.field:
        members.append(f'Field: "{hook.field}"')
    if hook.transform in REPLACED_KINDS:
        members.append(f"Replaces: {REPLACED_KINDS[hook.transform]}")
    return f'"{hook.name}": {{{", ".join(members)}}},'
