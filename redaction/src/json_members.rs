//! Decides whether the value of a secret JSON key is a secret, or a template or a description.

use hookwire_proto::json;

use crate::{
    json_text::{could_be_secret, unquote},
    names::{Kind, mentions_a_secret},
    spelling::{has_digit, is_listed, looks_random},
    stand_ins::is_secret_literal,
};

/// The keys with which schemas, lock files and manifests describe a secret or say where it is.
const DESCRIBING_KEYS: &str = "type format title description $ref $comment ref pattern required \
    minLength maxLength minimum maximum label help prompt placeholder in scheme bearerFormat \
    version resolved integrity license name secretName key env file path source provider \
    example examples enum";

/// Whether `value`, which is valid JSON, holds a secret if its key is a `name` of this `kind`.
pub(crate) fn is_secret(name: &str, kind: Kind, value: &str) -> bool {
    match value.as_bytes().first() {
        Some(b'"') => is_secret_string(name, kind, &unquote(value)),
        Some(b'{' | b'[') if kind == Kind::Declared => true,
        // A key with a slash is a package or an endpoint, such as `/oauth/token`.
        Some(b'{' | b'[') => !name.contains('/') && has_secret_inside(name, value),
        _ if kind == Kind::AnyKey => false,
        // A fraction is a price or a rate, as in `cost_per_token`.
        _ => could_be_secret(value) && (kind == Kind::Declared || is_integer(value)),
    }
}

fn is_secret_string(name: &str, kind: Kind, text: &str) -> bool {
    // A whole document in place of a secret, such as a service account's file, is no template.
    let is_document = text.starts_with("{\"") && kind != Kind::AnyKey;
    is_document || is_secret_literal(name, kind, text)
}

fn is_integer(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn is_describing(key: &str) -> bool {
    // Schemas mark their extensions in these ways.
    is_listed(key, DESCRIBING_KEYS)
        || key.starts_with("ui:")
        || (key.starts_with("x-") && !mentions_a_secret(key))
}

/// Whether `text` names a secret that is kept elsewhere, as in `"secrets": ["db_password"]`.
fn is_name_of_entry(text: &str) -> bool {
    text.contains(['_', '-']) && mentions_a_secret(text) && !has_digit(text) && !looks_random(text)
}

/// Whether an object or a list holds anything but descriptions and stand-ins.
fn has_secret_inside(name: &str, value: &str) -> bool {
    let mut key = None;
    let mut rest = value;
    loop {
        let (between, literal) = rest.split_at(rest.find('"').unwrap_or(rest.len()));
        let is_described = key.as_deref().is_some_and(is_describing);
        if !is_described
            && between
                .split([' ', '\n', ',', ':', '[', ']', '}'])
                .any(is_integer)
        {
            return true;
        }
        if literal.is_empty() {
            return false;
        }
        let (literal, after) = literal.split_at(json::string_length(literal.as_bytes()));
        let text = unquote(literal);
        if after.trim_start().starts_with(':') {
            // The schema of an object, whose members are judged one by one.
            if text == "properties" {
                return false;
            }
            key = Some(text);
        } else if is_described {
            // `key` may name an entry of a Kubernetes secret, or be the secret itself.
            if key.as_deref() == Some("key") && looks_random(&text) {
                return true;
            }
        } else if is_secret_literal(name, Kind::Password, &text) && !is_name_of_entry(&text) {
            return true;
        }
        rest = after;
    }
}
