"""Writes the TypeScript SDK's payload types, and its tables of fields and powers."""

import json

from codegen.catalogue import ENVELOPE_NAMES, NOTICE, Catalogue, Field, Hook
from codegen.formatting import TOOLS, formatted

FOLDER = "sdk-typescript/src/generated"
PRETTIER = str(TOOLS / "node_modules/.bin/prettier")

# A type that is not listed is the name of a record.
TYPES = {
    "text": "string",
    "integer": "number",
    "number": "number",
    "boolean": "boolean",
    "object": "JsonObject",
    "list": "Json[]",
    "texts": "string[]",
    "any": "Json",
}


def files(catalogue: Catalogue) -> dict[str, str]:
    parts_by_path = {
        f"{FOLDER}/hooks.ts": _types(catalogue),
        f"{FOLDER}/catalogue.ts": _tables(catalogue),
    }
    return {
        path: formatted(
            "\n\n".join([f"// {NOTICE}", *parts]), PRETTIER, "--stdin-filepath", path
        )
        for path, parts in parts_by_path.items()
    }


def _types(catalogue: Catalogue) -> list[str]:
    parts = [
        'import type { Envelope } from "../event.js";\n'
        'import type { Json, JsonObject } from "../json.js";'
    ]
    for record in catalogue.records:
        parts.append(_interface(record.about, record.name, record.fields))
    for hook in catalogue.hooks:
        about = f"An event of the hook `{hook.name}`."
        heading = f"{hook.type_name} extends Envelope"
        parts.append(_interface(about, heading, hook.members))

    about = "An event of any hook. A field that the event lacks reads as empty."
    parts.append(_interface(about, "AnyEvent extends Envelope", _members(catalogue)))
    events = "".join(f"{hook.name}: {hook.type_name};\n" for hook in catalogue.hooks)
    parts.append(
        "/** The type of each hook's events, by the hook's name. */\n"
        f"export interface Hooks {{\n{events}}}"
    )
    return parts


def _interface(about: str, heading: str, fields: list[Field]) -> str:
    members = "".join(
        f"readonly {_camel_case(field.name)}: {TYPES.get(field.type, field.type)};\n"
        for field in fields
    )
    return f"/** {about} */\nexport interface {heading} {{\n{members}}}"


def _tables(catalogue: Catalogue) -> list[str]:
    records = {record.name: _readers(record.fields) for record in catalogue.records}
    powers = {hook.name: _powers(hook) for hook in catalogue.hooks}
    return [
        'import type { Powers } from "../judge.js";\n'
        'import type { Members } from "../payload.js";',
        "/** The field and the type behind each member that an event may have. */\n"
        f"export const MEMBERS: Members = {json.dumps(_readers(_members(catalogue)))};",
        "/** The members of each record. */\n"
        f"export const RECORDS: Record<string, Members> = {json.dumps(records)};",
        "/** What a plugin may do on each hook. */\n"
        f"export const POWERS: Record<string, Powers> = {json.dumps(powers)};",
    ]


def _members(catalogue: Catalogue) -> list[Field]:
    """Returns the fields of all hooks. A field has one type wherever it appears."""
    fields = {field for hook in catalogue.hooks for field in hook.fields}
    return sorted(
        (field for field in fields if field.name not in ENVELOPE_NAMES),
        key=lambda field: field.name,
    )


def _readers(fields: list[Field]) -> dict[str, list[str]]:
    return {_camel_case(field.name): [field.name, field.type] for field in fields}


def _powers(hook: Hook) -> dict[str, object]:
    powers = {"veto": hook.veto, "transform": hook.transform, "field": hook.field}
    return {name: value for name, value in powers.items() if value}


def _camel_case(name: str) -> str:
    first, *others = name.split("_")
    return first + "".join(word.capitalize() for word in others)
