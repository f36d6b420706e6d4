//! YAML as a tree in which each scalar keeps the text that was typed, and each node can be traced
//! to its line.
//!
//! serde_yaml does the parsing, but it gives a visitor neither the text of a number nor any
//! position. So our visitor numbers the nodes in the order of the document, and runs more than
//! once:
//!
//! - [`parse`] runs it once to find the numbers and booleans, and again to ask for their text.
//! - [`locate`] has it fail at a given node. serde_yaml puts that node's position into the error.
//!
//! # Why not a parser that reports spans?
//!
//! A file that loads must go on loading, and the parsers with spans do not accept the same files.
//! The tests below hold examples.
//!
//! - saphyr-parser 0.5 keeps strictly to YAML 1.2. It refuses layouts that libyaml, and so
//!   serde_yaml, accepts, such as the items of a `[…]` list that are not indented under their key.
//! - granit-parser 3.1 accepts those lists, but still refuses `[-]` and `'x'#comment`.
//! - libyaml-safer 0.3 panics on some valid files, such as one that ends in a `|` block with no
//!   final line break, and on some invalid ones.
//! - libyaml-rs, the parser inside serde_yaml, has positions but only an `unsafe` interface.

use std::{collections::HashMap, fmt};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::Value;
pub use serde_yaml::{Error, Location};

/// The limit on the size of the tree. Aliases can make a small file expand to a huge one.
const MAX_NODES: usize = 1_000_000;
/// The limit on the text that aliases may add to that of the file.
const MAX_ALIASED_MIB: usize = 32;
/// The limit on nesting. The parser's time grows with the square of the brackets that are open.
const MAX_OPEN_BRACKETS: usize = 1000;

/// One value in a document. An alias is replaced by a copy of the value that it names.
#[derive(Clone, Debug)]
pub struct Node {
    /// How many nodes start before this one. [`locate`] turns the number into a position.
    pub number: usize,
    /// The value.
    pub kind: Kind,
}

/// The value of a [`Node`].
#[derive(Clone, Debug)]
pub enum Kind {
    /// A value that is left blank, or written as `null` or `~`.
    Null,
    /// A string, a number or a boolean.
    Scalar {
        /// The scalar as it was typed, so that a profile may be called `1.10`.
        text: String,
        /// The scalar as YAML reads it.
        value: Value,
    },
    /// A list's items.
    List(Vec<Node>),
    /// A map's keys and values as they were written, with any duplicate keys and merge keys.
    Map(Vec<(Node, Node)>),
}

impl Node {
    /// Returns a blank value that has the position of `at`.
    pub(crate) fn blank_at(at: &Self) -> Self {
        Self {
            number: at.number,
            kind: Kind::Null,
        }
    }

    /// Gives this node, and each node in it, the position of `at`.
    pub(crate) fn move_to(&mut self, at: &Self) {
        self.number = at.number;
        match &mut self.kind {
            Kind::List(items) => {
                for item in items {
                    item.move_to(at);
                }
            }
            Kind::Map(entries) => {
                for (key, value) in entries {
                    key.move_to(at);
                    value.move_to(at);
                }
            }
            Kind::Null | Kind::Scalar { .. } => {}
        }
    }
}

/// Parses one YAML document. An empty text is a blank value.
pub fn parse(source: &str) -> Result<Node, Error> {
    check_nesting(source)?;

    let mut pass = Pass::default();
    let tree = pass.run(source)?;
    if pass.non_strings.is_empty() {
        return Ok(tree);
    }
    // The first tree has blanks in place of its numbers and booleans.
    drop(tree);
    pass.run(source)
}

/// Returns where the node with this number starts in `source`. For a node that came from an alias,
/// that is a place under the anchor.
///
/// Each call parses `source` again, so it suits a few mistakes and not every node.
pub fn locate(source: &str, number: usize) -> Option<Location> {
    let mut pass = Pass {
        fail_at: Some(number),
        ..Pass::default()
    };
    pass.run(source).err()?.location()
}

/// Counts brackets wherever they are, even in strings, since this must run before the parser does.
fn check_nesting(source: &str) -> Result<(), Error> {
    let mut open_brackets = 0_usize;
    for byte in source.bytes() {
        match byte {
            b'[' | b'{' => open_brackets += 1,
            b']' | b'}' => open_brackets = open_brackets.saturating_sub(1),
            _ => {}
        }
        if open_brackets > MAX_OPEN_BRACKETS {
            return Err(de::Error::custom("it nests too deeply; flatten it"));
        }
    }
    Ok(())
}

/// The visitor that builds the tree. Each run over the same text gives each node the same number.
#[derive(Default)]
struct Pass {
    next_number: usize,
    /// The numbers and booleans that have been met, by the numbers of their nodes.
    non_strings: HashMap<usize, Value>,
    /// The node whose position is wanted.
    fail_at: Option<usize>,
    /// How much more text the tree may take.
    bytes_left: usize,
    /// What a number counts as while its text is unknown. serde_yaml parses a number again for each
    /// alias to it, so a long one costs time even then.
    bytes_per_number: usize,
}

impl Pass {
    fn run(&mut self, source: &str) -> Result<Node, Error> {
        self.next_number = 0;
        self.bytes_left = source.len() + (MAX_ALIASED_MIB << 20);
        let digit_runs = source.as_bytes().split(|byte| !byte.is_ascii_digit());
        self.bytes_per_number = digit_runs.map(<[u8]>::len).max().unwrap_or(0);
        self.deserialize(serde_yaml::Deserializer::from_str(source))
    }

    /// Returns the number of the node that starts here. A list or a map must take its number before
    /// its members do, so that a failure here has the position of its start.
    fn take_number<E: de::Error>(&mut self) -> Result<usize, E> {
        let number = self.next_number;
        if Some(number) == self.fail_at {
            return Err(E::custom("this is the wanted node"));
        }
        if number == MAX_NODES {
            return Err(E::custom(format_args!(
                "it has over {MAX_NODES} values, counting those of aliases"
            )));
        }
        self.next_number += 1;
        Ok(number)
    }

    /// Counts a scalar's text towards the limit, before the text is copied.
    fn take_bytes<E: de::Error>(&mut self, bytes: usize) -> Result<(), E> {
        let Some(left) = self.bytes_left.checked_sub(bytes) else {
            return Err(E::custom(format_args!(
                "its aliases expand to over {MAX_ALIASED_MIB} MiB; use fewer or shorter ones"
            )));
        };
        self.bytes_left = left;
        Ok(())
    }

    /// Keeps a number or a boolean for the next run, and returns a blank in its place.
    fn keep_non_string<E: de::Error>(&mut self, value: impl Into<Value>) -> Result<Node, E> {
        self.take_bytes(self.bytes_per_number)?;
        let blank = self.visit_unit()?;
        self.non_strings.insert(blank.number, value.into());
        Ok(blank)
    }
}

impl<'de> DeserializeSeed<'de> for &mut Pass {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        if self.non_strings.contains_key(&self.next_number) {
            // When it is asked for a string, serde_yaml gives any scalar as it was typed.
            deserializer.deserialize_str(self)
        } else {
            deserializer.deserialize_any(self)
        }
    }
}

impl<'de> Visitor<'de> for &mut Pass {
    type Value = Node;

    /// A value with a tag of its own is the only kind that this visitor does not accept.
    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value without a `!` tag; quote text that starts with `!`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        let number = self.take_number()?;
        self.take_bytes(text.len())?;
        let value = match self.non_strings.get(&number) {
            Some(value) => value.clone(),
            None => text.into(),
        };
        let text = text.to_owned();
        let kind = Kind::Scalar { text, value };
        Ok(Node { number, kind })
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Node, E> {
        self.keep_non_string(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Node, E> {
        self.keep_non_string(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Node, E> {
        self.keep_non_string(value)
    }

    // A JSON value cannot hold an integer of over 64 bits, so these two keep its digits.
    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Node, E> {
        self.keep_non_string(value.to_string())
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Node, E> {
        self.keep_non_string(value.to_string())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Node, E> {
        self.keep_non_string(value)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        Ok(Node {
            number: self.take_number()?,
            kind: Kind::Null,
        })
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Node, A::Error> {
        let number = self.take_number()?;
        let mut items = Vec::new();
        while let Some(item) = list.next_element_seed(&mut *self)? {
            items.push(item);
        }
        let kind = Kind::List(items);
        Ok(Node { number, kind })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Node, A::Error> {
        let number = self.take_number()?;
        let mut entries = Vec::new();
        while let Some(key) = map.next_key_seed(&mut *self)? {
            let value = map.next_value_seed(&mut *self)?;
            entries.push((key, value));
        }
        let kind = Kind::Map(entries);
        Ok(Node { number, kind })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_that_other_parsers_refuse_are_read() {
        let refused_by_saphyr = [
            "a: [\n1,\n2\n]",
            "a:\n  b: [\n  1\n  ]\n",
            "a: \"two\nlines\"",
            "a: 'x'#comment",
            "a: [-]",
        ];
        let fatal_to_libyaml_safer = ["a: |\n  no final line break", "a: [!!str, b]"];
        for source in refused_by_saphyr.iter().chain(&fatal_to_libyaml_safer) {
            assert!(parse(source).is_ok(), "{source}");
        }
    }

    #[test]
    fn aliases_are_limited_by_the_bytes_that_they_expand_to() {
        let long = "0".repeat(1 << 20);
        for anchored in [
            format!("x{long}"),
            format!("0.{long}1"),
            format!("{{? x{long} : 1}}"),
        ] {
            let with_aliases = |count| format!("- &a {anchored}\n{}", "- *a\n".repeat(count));
            assert!(parse(&with_aliases(1)).is_ok());
            let Err(error) = parse(&with_aliases(40)) else {
                panic!("40 MiB were accepted");
            };
            assert!(error.to_string().contains("aliases expand to over 32 MiB"));
        }
    }

    #[test]
    fn a_number_keeps_its_text_and_a_node_is_traced_to_its_line() {
        let source = "- é\n- &version 1.10\n- *version\n";
        let Kind::List(items) = parse(source).unwrap().kind else {
            panic!("the document is a list");
        };
        for item in &items[1..] {
            let Kind::Scalar { text, value } = &item.kind else {
                panic!("the item is a scalar");
            };
            assert_eq!((text.as_str(), value.as_f64()), ("1.10", Some(1.1)));

            let location = locate(source, item.number).unwrap();
            assert_eq!(location.line(), 2);
            assert!(source[location.index()..].starts_with("&version"));
        }
    }
}
