//! Python values as JSON text. Whatever a host passes gets some form: see the table in the manual's Python page.

use std::cell::RefCell;

use hookwire_sdk::{
    gateway::Fields,
    proto::{
        Payload,
        json::MAX_DEPTH,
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

/// `value` as the JSON text that a plugin would get for it.
#[pyfunction]
pub(crate) fn encode<'py>(value: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    Ok(PyBytes::new(
        value.py(),
        &Encoder::run(value, Ends::WHOLE, MAX_DEPTH + 1)?,
    ))
}

/// A hook's arguments, encoded when the SDK asks for them.
pub(crate) struct Arguments<'a, 'py> {
    arguments: &'a Bound<'py, PyDict>,
    max_depth: usize,
    /// An exception that must not be lost, such as `KeyboardInterrupt`.
    raised: RefCell<Option<PyErr>>,
}

impl<'a, 'py> Arguments<'a, 'py> {
    pub(crate) fn for_observers(arguments: &'a Bound<'py, PyDict>) -> Self {
        Self {
            arguments,
            max_depth: MAX_DEPTH,
            raised: RefCell::default(),
        }
    }

    /// Cut one level past the limit, so that the broker refuses the call and no guard judges a value with a part missing.
    pub(crate) fn for_deciders(arguments: &'a Bound<'py, PyDict>) -> Self {
        Self {
            max_depth: MAX_DEPTH + 1,
            ..Self::for_observers(arguments)
        }
    }

    pub(crate) fn finish(self) -> PyResult<()> {
        self.raised.into_inner().map_or(Ok(()), Err)
    }

    fn try_encode(&self, selection: Option<&FieldSelection>) -> PyResult<Payload> {
        let mut payload = Payload::new();
        for (name, value) in self.arguments.copy()? {
            let name = name.str()?.to_string_lossy().into_owned();
            if let Some(ends) = selection.map_or(Some(Ends::WHOLE), |selection| {
                selection.fields.get(&name).copied()
            }) {
                payload.insert(name, Encoder::run(&value, ends, self.max_depth)?.into());
            }
        }
        Ok(payload)
    }
}

impl Fields for Arguments<'_, '_> {
    fn encode(&self, selection: Option<&FieldSelection>) -> Payload {
        self.try_encode(selection)
            .map_err(|error| self.raised.replace(Some(error)))
            .unwrap_or_default()
    }
}

struct Encoder {
    text: Vec<u8>,
    /// The addresses of the values that are being written, outermost first.
    open: Vec<usize>,
    levels_left: usize,
}

impl Encoder {
    fn run(value: &Bound<'_, PyAny>, ends: Ends, max_depth: usize) -> PyResult<Vec<u8>> {
        let mut encoder = Self {
            text: Vec::with_capacity(64),
            open: Vec::new(),
            levels_left: max_depth,
        };
        match value
            .cast::<PyList>()
            .ok()
            .and_then(|list| Some((list, ends.middle(list.len())?)))
        {
            Some((list, middle)) => encoder.value(
                &list
                    .get_slice(0, middle.start)
                    .add(list.get_slice(middle.end, list.len()))?,
            )?,
            None => encoder.value(value)?,
        }
        Ok(encoder.text)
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
        if self.open.contains(&value.as_ptr().addr()) {
            return self.scalar("<cycle>");
        }
        self.open.push(value.as_ptr().addr());
        self.compound(value)?;
        self.open.pop();
        Ok(())
    }

    fn compound(&mut self, value: &Bound<'_, PyAny>) -> PyResult<()> {
        // Containers are copied, as simplifying a member runs Python code, which may change them.
        if let Ok(members) = value.cast::<PyDict>() {
            self.container(*b"{}", members.copy()?.iter(), |encoder, (name, member)| {
                encoder.string(&name.cast::<PyString>().cloned().or_else(|_| name.str())?)?;
                encoder.text.push(b':');
                encoder.value(&member)
            })
        } else if let Ok(items) = value.cast::<PyList>() {
            self.container(*b"[]", items.to_tuple().iter(), |encoder, item| {
                encoder.value(&item)
            })
        } else if let Ok(items) = value.cast::<PyTuple>() {
            self.container(*b"[]", items.iter(), |encoder, item| encoder.value(&item))
        } else {
            let py = value.py();
            let simplified = match value.is_instance_of::<PyInt>() {
                true => py
                    .get_type::<PyInt>()
                    .call_method1(intern!(py, "__repr__"), (value,)),
                false => py
                    .import(intern!(py, "hookwire._values"))?
                    .call_method1(intern!(py, "simplify"), (value,)),
            };
            match simplified {
                Ok(digits) if value.is_instance_of::<PyInt>() => {
                    self.text.extend(digits.to_string().bytes())
                }
                // The length of `open` bounds a chain of objects that each simplify to a new one.
                Ok(simpler) if self.open.len() < 4 * MAX_DEPTH => self.value(&simpler)?,
                Err(error) if !error.is_instance_of::<PyException>(py) => return Err(error),
                _ => self.scalar(format!("<{}>", value.get_type().name()?))?,
            }
            Ok(())
        }
    }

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
            if self.text.len() > MAX_FRAME_BYTES {
                break;
            }
            self.text.extend((index > 0).then_some(b','));
            write(self, item)?;
        }
        self.text.push(closing);
        self.levels_left += 1;
        Ok(())
    }

    fn string(&mut self, text: &Bound<'_, PyString>) -> PyResult<()> {
        if let Ok(text) = text.to_str() {
            return self.scalar(text);
        }
        // Many JSON parsers refuse a lone surrogate. By way of UTF-16 each becomes one U+FFFD, and a pair is joined.
        let units = text.call_method1("encode", ("utf-16", "surrogatepass"))?;
        self.scalar(
            units
                .call_method1("decode", ("utf-16", "replace"))?
                .to_string(),
        )
    }

    fn scalar(&mut self, value: impl serde::Serialize) -> PyResult<()> {
        serde_json::to_writer(&mut self.text, &value)
            .map_err(|error| PyException::new_err(error.to_string()))
    }
}
