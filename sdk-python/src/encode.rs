//! Encodes Python values as JSON text.
//!
//! Whatever a host passes gets some form, so that an odd value never costs an event: a cycle, deep
//! nesting and an object that cannot be simplified each become a placeholder. The manual's Python
//! page has the table of forms.

use std::cell::RefCell;

use bytes::Bytes;
use hookwire_sdk::{
    gateway::Fields,
    proto::{
        Payload,
        json::{self, MAX_DEPTH},
        v1::{Ends, FieldSelection},
        wire::MAX_FRAME_BYTES,
    },
};
use pyo3::{
    exceptions::PyException,
    intern,
    prelude::*,
    types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple},
};

/// Room for the fields of most hooks.
const INITIAL_BYTES: usize = 4096;
/// Bounds a chain of objects that each simplify to a new object.
const MAX_OPEN_VALUES: usize = 4 * MAX_DEPTH;

/// Encodes `value` as the JSON text that a plugin would get for it.
#[pyfunction]
pub(crate) fn encode<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    let mut encoder = Encoder::new(MAX_DEPTH + 1);
    encoder.field(value, Ends::WHOLE)?;
    Ok(PyBytes::new(value.py(), &encoder.text))
}

/// A hook's arguments, encoded when the SDK asks for them.
pub(crate) struct Arguments<'a, 'py> {
    arguments: &'a Bound<'py, PyDict>,
    max_depth: usize,
    /// An exception that must not be lost, such as `KeyboardInterrupt`. [`Fields::encode`] cannot
    /// fail, so the exception waits here for [`Self::finish`].
    raised: RefCell<Option<PyErr>>,
}

impl<'a, 'py> Arguments<'a, 'py> {
    /// Cuts values at the depth limit, so that observers still get the event.
    pub(crate) fn for_observers(arguments: &'a Bound<'py, PyDict>) -> Self {
        Self {
            arguments,
            max_depth: MAX_DEPTH,
            raised: RefCell::default(),
        }
    }

    /// Cuts values one level past the depth limit. The broker then refuses the call, so no guard
    /// judges a value with a part missing.
    pub(crate) fn for_deciders(arguments: &'a Bound<'py, PyDict>) -> Self {
        Self {
            max_depth: MAX_DEPTH + 1,
            ..Self::for_observers(arguments)
        }
    }

    /// Raises the exception that interrupted the encoding, if any did.
    pub(crate) fn finish(self) -> PyResult<()> {
        match self.raised.into_inner() {
            Some(error) => Err(error),
            None => Ok(()),
        }
    }

    fn try_encode(&self, selection: Option<&FieldSelection>) -> PyResult<Payload> {
        // All the fields share one buffer.
        let mut encoder = Encoder::new(self.max_depth);
        let mut lengths = Vec::with_capacity(self.arguments.len());
        for (name, value) in self.arguments.copy()? {
            let name = name.str()?.to_string_lossy().into_owned();
            let wanted_ends = match selection {
                Some(selection) => selection.fields.get(&name).copied(),
                None => Some(Ends::WHOLE),
            };
            if let Some(ends) = wanted_ends {
                lengths.push((name, encoder.field(&value, ends)?));
            }
        }
        let mut text = Bytes::from(encoder.text);
        let mut payload = Payload::new();
        for (name, length) in lengths {
            payload.insert(name, text.split_to(length));
        }
        Ok(payload)
    }
}

impl Fields for Arguments<'_, '_> {
    fn encode(&self, selection: Option<&FieldSelection>) -> Payload {
        match self.try_encode(selection) {
            Ok(payload) => payload,
            Err(error) => {
                self.raised.replace(Some(error));
                Payload::new()
            }
        }
    }
}

/// Writes values as JSON text, one after another.
struct Encoder {
    text: Vec<u8>,
    /// Where the present field begins.
    start: usize,
    /// The addresses of the values that are being written, outermost first. A value that is found
    /// here again is part of a cycle.
    open: Vec<usize>,
    levels_left: usize,
}

impl Encoder {
    fn new(max_depth: usize) -> Self {
        Self {
            text: Vec::with_capacity(INITIAL_BYTES),
            start: 0,
            open: Vec::new(),
            levels_left: max_depth,
        }
    }

    /// Encodes `value`, and returns the length of its text. Of a list, only the wanted `ends` are
    /// encoded.
    fn field(&mut self, value: &Bound<'_, PyAny>, ends: Ends) -> PyResult<usize> {
        self.start = self.text.len();
        if let Ok(list) = value.cast::<PyList>()
            && let Some(middle) = ends.middle(list.len())
        {
            let first = list.get_slice(0, middle.start);
            let last = list.get_slice(middle.end, list.len());
            self.value(&first.add(last)?)?;
        } else {
            self.value(value)?;
        }
        Ok(self.text.len() - self.start)
    }

    fn value(&mut self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        if let Ok(text) = value.cast::<PyString>() {
            return self.string(text);
        }
        if value.is_none() {
            return self.scalar(());
        }
        if let Ok(flag) = value.cast::<PyBool>() {
            return self.scalar(flag.is_true());
        }
        if let Ok(number) = value.cast::<PyFloat>() {
            return self.scalar(number.value());
        }
        if value.is_instance_of::<PyInt>()
            && let Ok(number) = value.extract::<i64>()
        {
            return self.scalar(number);
        }
        let address = value.as_ptr().addr();
        if self.open.contains(&address) {
            return self.scalar("<cycle>");
        }
        self.open.push(address);
        self.compound(value)?;
        self.open.pop();
        Ok(())
    }

    fn compound(&mut self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        // Containers are copied, as simplifying a member runs Python code, which may change them.
        if let Ok(members) = value.cast::<PyDict>() {
            self.container(*b"{}", members.copy()?.iter(), |encoder, (name, member)| {
                encoder.member(&name, &member)
            })
        } else if let Ok(items) = value.cast::<PyList>() {
            self.list(&items.to_tuple())
        } else if let Ok(items) = value.cast::<PyTuple>() {
            self.list(items)
        } else if value.is_instance_of::<PyInt>() {
            self.big_integer(value)
        } else {
            self.other_object(value)
        }
    }

    fn member(&mut self, name: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        match name.cast::<PyString>() {
            Ok(name) => self.string(name)?,
            Err(_) => self.string(&name.str()?)?,
        }
        self.text.push(b':');
        self.value(value)
    }

    fn list(&mut self, items: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.container(*b"[]", items.iter(), |encoder, item| encoder.value(&item))
    }

    /// Writes all digits of an integer that does not fit in 64 bits.
    fn big_integer(&mut self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = value.py();
        // This is `int`'s own `__repr__`, because a subclass may print something other than digits.
        match py
            .get_type::<PyInt>()
            .call_method1(intern!(py, "__repr__"), (value,))
        {
            Ok(digits) => {
                self.text.extend(digits.to_string().bytes());
                Ok(())
            }
            Err(error) => self.recover(value, error),
        }
    }

    /// Writes an object that JSON has no type for, as whatever `hookwire._values` simplifies it to.
    fn other_object(&mut self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let py = value.py();
        let values = py.import(intern!(py, "hookwire._values"))?;
        match values.call_method1(intern!(py, "simplify"), (value,)) {
            Ok(simpler) if self.open.len() < MAX_OPEN_VALUES => self.value(&simpler),
            Ok(_) => self.placeholder(value),
            Err(error) => self.recover(value, error),
        }
    }

    /// Writes a placeholder for a value whose own code raised `error`. An error that is not an
    /// `Exception`, such as `KeyboardInterrupt`, is passed on instead.
    fn recover(&mut self, value: &Bound<'_, PyAny>, error: PyErr) -> PyResult<()> {
        if !error.is_instance_of::<PyException>(value.py()) {
            return Err(error);
        }
        self.placeholder(value)
    }

    fn placeholder(&mut self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        self.scalar(format!("<{}>", value.get_type().name()?))
    }

    /// Writes `items` between two brackets, with commas between them.
    fn container<T>(
        &mut self,
        [opening, closing]: [u8; 2],
        items: impl Iterator<Item = T>,
        write: impl Fn(&mut Self, T) -> PyResult<()>,
    ) -> PyResult<()> {
        if self.levels_left == 0 {
            return self.scalar("<too deep>");
        }
        self.levels_left -= 1;
        self.text.push(opening);
        for (index, item) in items.enumerate() {
            // No frame can hold this field any more, and shared references could make it endless.
            if self.text.len() - self.start > MAX_FRAME_BYTES {
                break;
            }
            if index > 0 {
                self.text.push(b',');
            }
            write(self, item)?;
        }
        self.text.push(closing);
        self.levels_left += 1;
        Ok(())
    }

    fn string(&mut self, text: &Bound<'_, PyString>) -> PyResult<()> {
        if let Ok(text) = text.to_str() {
            json::write_string(text, &mut self.text);
            return Ok(());
        }
        // Many JSON parsers refuse a lone surrogate. By way of UTF-16 each becomes one U+FFFD, and
        // a pair is joined.
        let units = text.call_method1("encode", ("utf-16", "surrogatepass"))?;
        let repaired = units.call_method1("decode", ("utf-16", "replace"))?;
        self.scalar(repaired.to_string())
    }

    fn scalar(&mut self, value: impl serde::Serialize) -> PyResult<()> {
        serde_json::to_writer(&mut self.text, &value)
            .map_err(|error| PyException::new_err(error.to_string()))
    }
}
