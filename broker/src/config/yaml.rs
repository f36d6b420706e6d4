//! YAML as a tree in which each node can be traced to its line, and each scalar keeps the text that was typed.
//!
//! serde's data model offers neither. So one visitor numbers the nodes and is run again as needed: told which numbers
//! are scalars, it asks for their text; told to fail at a number, it gets that node's position in the error.

use std::{cell::RefCell, collections::HashMap, fmt};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

/// Aliases can multiply a small file.
const MAX_NODES: usize = 1_000_000;
/// The parser's time grows with the square of the brackets that are open.
const MAX_OPEN_BRACKETS: usize = 1000;

#[derive(Clone, Debug)]
pub(crate) struct Node {
    /// Its place in the document's order.
    pub(crate) number: usize,
    pub(crate) kind: Kind,
}

#[derive(Clone, Debug)]
pub(crate) enum Kind {
    Null,
    /// `text` is as typed, so that a profile may be called `007`; `value` is as YAML reads it.
    Scalar {
        text: String,
        value: Value,
    },
    List(Vec<Node>),
    /// As written: duplicate keys and merge keys are still there.
    Map(Vec<(Node, Node)>),
}

pub(crate) fn parse(source: &str) -> Result<Node, serde_yaml::Error> {
    let mut open = 0_usize;
    for byte in source.bytes() {
        open = (open + usize::from(matches!(byte, b'[' | b'{')))
            .saturating_sub(usize::from(matches!(byte, b']' | b'}')));
        if open > MAX_OPEN_BRACKETS {
            return Err(de::Error::custom("it nests too deeply; flatten it"));
        }
    }
    let pass = RefCell::new(Pass::default());
    let first = Walk(&pass).run(source)?;
    if pass.borrow().not_strings.is_empty() {
        return Ok(first);
    }
    pass.borrow_mut().next = 0;
    Walk(&pass).run(source)
}

/// Where the node with this number starts.
pub(crate) fn locate(source: &str, number: usize) -> Option<serde_yaml::Location> {
    let pass = RefCell::new(Pass {
        fail_at: Some(number),
        ..Pass::default()
    });
    Walk(&pass).run(source).err()?.location()
}

#[derive(Default)]
struct Pass {
    next: usize,
    /// Numbers and booleans that an earlier pass met.
    not_strings: HashMap<usize, Value>,
    fail_at: Option<usize>,
}

#[derive(Clone, Copy)]
struct Walk<'a>(&'a RefCell<Pass>);

impl Walk<'_> {
    fn run(self, source: &str) -> Result<Node, serde_yaml::Error> {
        self.deserialize(serde_yaml::Deserializer::from_str(source))
    }

    fn node<E: de::Error>(self, kind: impl FnOnce(usize) -> Result<Kind, E>) -> Result<Node, E> {
        let (number, fail_at) = (self.0.borrow().next, self.0.borrow().fail_at);
        if number == MAX_NODES || Some(number) == fail_at {
            return Err(E::custom(format_args!(
                "it has over {MAX_NODES} values, counting those of aliases"
            )));
        }
        self.0.borrow_mut().next += 1;
        Ok(Node {
            number,
            kind: kind(number)?,
        })
    }

    fn not_string<E: de::Error>(self, value: impl Into<Value>) -> Result<Node, E> {
        self.node(|number| {
            self.0.borrow_mut().not_strings.insert(number, value.into());
            Ok(Kind::Null)
        })
    }
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = Node;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Node, D::Error> {
        let wants_text = self
            .0
            .borrow()
            .not_strings
            .contains_key(&self.0.borrow().next);
        if wants_text {
            deserializer.deserialize_str(self)
        } else {
            deserializer.deserialize_any(self)
        }
    }
}

impl<'de> Visitor<'de> for Walk<'_> {
    type Value = Node;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value without a `!` tag; quote text that starts with `!`")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Node, E> {
        self.node(|number| {
            let value = self
                .0
                .borrow()
                .not_strings
                .get(&number)
                .cloned()
                .unwrap_or_else(|| text.into());
            Ok(Kind::Scalar {
                text: text.to_owned(),
                value,
            })
        })
    }

    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Node, E> {
        self.not_string(value)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<Node, E> {
        self.not_string(value)
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<Node, E> {
        self.not_string(value)
    }

    fn visit_i128<E: de::Error>(self, value: i128) -> Result<Node, E> {
        self.not_string(value.to_string())
    }

    fn visit_u128<E: de::Error>(self, value: u128) -> Result<Node, E> {
        self.not_string(value.to_string())
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Node, E> {
        self.not_string(value)
    }

    fn visit_unit<E: de::Error>(self) -> Result<Node, E> {
        self.node(|_| Ok(Kind::Null))
    }

    fn visit_none<E: de::Error>(self) -> Result<Node, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Node, A::Error> {
        let items = std::iter::from_fn(|| items.next_element_seed(self).transpose());
        self.node(|_| items.collect::<Result<_, _>>().map(Kind::List))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Node, A::Error> {
        let entries = std::iter::from_fn(|| entries.next_entry_seed(self, self).transpose());
        self.node(|_| entries.collect::<Result<_, _>>().map(Kind::Map))
    }
}
