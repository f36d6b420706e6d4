"""Writes the payload types of the Rust SDK."""

from codegen.catalogue import NOTICE, Catalogue, Field
from codegen.formatting import formatted

TYPES = {
    "text": "String",
    "integer": "i64",
    "number": "f64",
    "boolean": "bool",
    "object": "Object",
    "list": "Vec<Value>",
    "texts": "Vec<String>",
    "any": "Value",
}

HEAD = f"""// {NOTICE}

use serde::Deserialize;
use serde_json::Value;

use super::null_as_default;
use crate::Object;
"""


def files(catalogue: Catalogue) -> dict[str, str]:
    parts = [HEAD]
    for record in catalogue.records:
        # `Event::parse` leaves out the payload's own null fields, but not those within.
        attribute = '#[serde(deserialize_with = "null_as_default")]'
        parts.append(_struct(record.name, record.about, record.fields, attribute))
    for hook in catalogue.hooks:
        about = f"The fields of `{hook.name}`."
        parts.append(_struct(hook.type_name, about, hook.fields))
    code = formatted("\n".join(parts), "rustfmt", "--edition", "2024")
    return {"sdk-rust/src/hooks/generated.rs": code}


def _struct(name: str, about: str, fields: list[Field], attribute: str = "") -> str:
    members = "".join(
        f"{attribute} pub {field.name}: {TYPES.get(field.type, field.type)},"
        for field in fields
    )
    return f"""/// {about}
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct {name} {{ {members} }}
"""
