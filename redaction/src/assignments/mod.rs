//! Finds the values that text gives to secret names: in code, on a command line, in YAML or in an
//! `.env` file.
//!
//! `target.rs` reads the name before each sign, `value.rs` reads what follows the sign, and
//! `verdict.rs` decides whether that is a secret or only code. Each reads a bounded number of bytes
//! unless it finds a secret, which the search then skips. So the time is linear.

mod code;
mod target;
mod value;
mod verdict;

use std::ops::Range;

use crate::{spelling::head, stand_ins::JUDGED_BYTES};
use target::Target;
use value::Value;

/// Adds to `found` the range of each secret value. `keys` are the operator's normalised names.
pub(crate) fn find(text: &str, keys: &[String], found: &mut Vec<Range<usize>>) {
    let mut masked_to = 0;
    for position in memchr::memchr3_iter(b'=', b':', b'-', text.as_bytes()) {
        if position < masked_to {
            continue;
        }
        let Some(target) = Target::at(text, position, keys) else {
            continue;
        };
        let rest = &text[target.value_start..];
        let start_of_value = Value::read(head(rest, JUDGED_BYTES), &target);
        if verdict::is_secret(&target, &start_of_value) {
            let range = Value::read(rest, &target).range;
            masked_to = target.value_start + range.end;
            found.push(target.value_start + range.start..masked_to);
        }
    }
}
