//! What a handler is given: an event or a gap, with the settings of its profile. No error from here
//! quotes a payload's values.

use std::{
    collections::BTreeMap,
    fmt, fs, io,
    ops::Deref,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock, Weak},
};

use bytes::Bytes;
use hookwire_proto::{canonical::EncodedEvent, v1, wire};
use serde::{Deserialize, de::DeserializeOwned, de::value::MapDeserializer};
use serde_json::value::RawValue;
use tokio::sync::watch;

use super::{
    hold::{Acknowledgement, Hold},
    host::Caller,
    log::log,
};
use crate::error::{Error, Result};

/// What the plugin says of its health in each profile, by the profile's name.
pub(super) type Reports = watch::Sender<BTreeMap<String, v1::Health>>;

/// What the plugin knows of one profile.
#[derive(Debug)]
pub struct Profile {
    name: String,
    config: Bytes,
    data_dir: PathBuf,
    reports: Reports,
    pub(super) caller: Caller,
}

impl Profile {
    pub(super) fn new(
        name: String,
        settings: v1::ProfileSettings,
        reports: &Reports,
        caller: &Caller,
    ) -> Arc<Self> {
        Arc::new(Self {
            name,
            config: settings.config,
            data_dir: settings.data_dir.into(),
            reports: reports.clone(),
            caller: caller.clone(),
        })
    }

    pub(super) fn has_same_settings(&self, settings: &v1::ProfileSettings) -> bool {
        self.config == settings.config && self.data_dir == Path::new(&settings.data_dir)
    }

    /// The profile's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The plugin's `config` for this profile. An error quotes no value, which may be a secret.
    pub fn config<'a, T: Deserialize<'a>>(&'a self) -> Result<T> {
        let text: &[u8] = if self.config.is_empty() {
            b"{}"
        } else {
            &self.config
        };
        serde_json::from_slice(text)
            .map_err(|error| format!("its `config` is wrong: {}", without_value(&error)).into())
    }

    /// A private folder for this plugin's files about this profile. The path is empty unless the
    /// broker has launched the plugin, so prefer [`try_data_dir`](Self::try_data_dir).
    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// The [data folder](Self::data_dir), or an error for a plugin that has none.
    pub fn try_data_dir(&self) -> Result<&Path> {
        if self.data_dir.as_os_str().is_empty() {
            return Err("it has no data folder, because the broker has not launched it".into());
        }
        Ok(&self.data_dir)
    }

    /// Shows the plugin as degraded in `hookwire status`, until it reports `None`. Put no secret in
    /// the text.
    pub fn report_problem(&self, problem: Option<&str>) {
        self.report(|health| problem.unwrap_or_default().clone_into(&mut health.problem));
    }

    /// Shows a warning in `hookwire status` and `hookwire doctor`, until the plugin reports `None`.
    /// The plugin still counts as ready. Write "cause; remedy", and put no secret in the text.
    pub fn report_warning(&self, warning: Option<&str>) {
        self.report(|health| warning.unwrap_or_default().clone_into(&mut health.warning));
    }

    /// Says whether the plugin has work left for which it holds no event, such as a backlog on
    /// disk. The broker does not stop a busy plugin for being idle, and starts it again after a
    /// restart. For that, this makes or removes a file in the data folder.
    pub fn report_busy(&self, is_busy: bool) {
        if let Ok(folder) = self.try_data_dir() {
            let file = folder.join(wire::BUSY_FILE);
            let outcome = if is_busy {
                fs::write(&file, "")
            } else {
                fs::remove_file(&file)
            };
            if let Err(error) = outcome
                && error.kind() != io::ErrorKind::NotFound
            {
                log!("cannot change {}: {error}", file.display());
            }
        }
        self.report(|health| health.busy = is_busy);
    }

    fn report(&self, change: impl FnOnce(&mut v1::Health)) {
        self.reports.send_if_modified(|reports| {
            let before = reports.get(&self.name).cloned().unwrap_or_default();
            let mut after = before.clone();
            change(&mut after);
            // Plugins may report after every event, so only a change is sent to the broker.
            if after == before {
                return false;
            }
            reports.insert(self.name.clone(), after);
            true
        });
    }
}

/// One event, which dereferences to its [envelope](v1::Event), with `hook`, `profile`,
/// `session_id`, `tool` and the rest.
#[derive(Clone)]
pub struct Event {
    pub(super) encoded: EncodedEvent,
    /// The event is decoded only if a handler dereferences it.
    decoded: OnceLock<Box<v1::Event>>,
    pub(super) call: Option<v1::Call>,
    /// Alive only while an observed event's handler runs or a [`Hold`] exists. The reference is
    /// weak, so that keeping a clone of the event does not hold the event.
    pub(super) acknowledgement: Weak<Acknowledgement>,
    pub(super) settings: Arc<Profile>,
}

impl Deref for Event {
    type Target = v1::Event;

    fn deref(&self) -> &v1::Event {
        self.decoded.get_or_init(|| Box::new(self.encoded.decode()))
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter
            .debug_struct("Event")
            .field("wire", &**self)
            .field("call", &self.call)
            .field("settings", &self.settings)
            .finish_non_exhaustive()
    }
}

impl Event {
    pub(super) fn new(
        encoded: EncodedEvent,
        call: Option<v1::Call>,
        settings: Arc<Profile>,
    ) -> Self {
        Self {
            encoded,
            decoded: OnceLock::new(),
            call,
            acknowledgement: Weak::new(),
            settings,
        }
    }

    /// Wraps an event that no broker has delivered, such as a recorded one, so that a plugin's own
    /// code can judge it. Its profile has no settings.
    pub fn detached(event: &v1::Event, call: Option<v1::Call>) -> Self {
        let (reports, caller) = Default::default();
        let profile = Profile::new(event.profile.clone(), Default::default(), &reports, &caller);
        Self::new(event.into(), call, profile)
    }

    /// The payload as one of the types in [`hooks`](crate::hooks), or as a type of your own. Null
    /// fields count as absent.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let mut fields = Vec::new();
        for (name, text) in self.encoded.fields() {
            let text: &RawValue =
                serde_json::from_slice(text).map_err(|error| unreadable(name, &error))?;
            if text.get() != "null" {
                fields.push((name, text));
            }
        }
        T::deserialize(MapDeserializer::new(fields.into_iter()))
            .map_err(|error| unreadable("payload", &error))
    }

    /// One payload field, or `None` if it is absent or null. The field's raw JSON text is in
    /// `payload`.
    pub fn field<'a, T: Deserialize<'a>>(&'a self, name: &str) -> Result<Option<T>> {
        let Some(text) = self.encoded.field(name) else {
            return Ok(None);
        };
        serde_json::from_slice(text).map_err(|error| unreadable(name, &error))
    }

    /// The call's powers and time, if the host is waiting for an answer.
    pub fn call(&self) -> Option<&v1::Call> {
        self.call.as_ref()
    }

    /// Keeps an observed event unacknowledged after its handler has returned, for work that is
    /// finished later, such as a batch. If the process ends first, the event is delivered again.
    /// Call it before the handler returns.
    pub fn hold(&self) -> Hold {
        Hold::new(self.acknowledgement.upgrade())
    }

    /// The settings of the event's profile.
    pub fn settings(&self) -> &Arc<Profile> {
        &self.settings
    }
}

fn unreadable(name: &str, error: &serde_json::Error) -> Error {
    format!("cannot read the event's `{name}`: {}", without_value(error)).into()
}

/// Words a parser's error. serde's own message would quote the value, and errors may end up in a
/// log. serde_json offers no structured form of the message, so the value is cut out of the text.
fn without_value(error: &serde_json::Error) -> String {
    let message = error.to_string();
    match message.rsplit_once(", expected ") {
        // The name of a misspelt key is no value, and is what the reader needs to know.
        Some((_, expected)) if !message.starts_with("unknown field") => {
            format!("expected {expected}")
        }
        _ => message,
    }
}

/// A notice of missing events, which dereferences to [`v1::Gap`], with `profile`, `reason` and
/// `count`.
#[derive(Clone, Debug)]
pub struct Gap {
    pub(super) wire: v1::Gap,
    pub(super) settings: Arc<Profile>,
}

impl Deref for Gap {
    type Target = v1::Gap;

    fn deref(&self) -> &v1::Gap {
        &self.wire
    }
}

impl Gap {
    /// The settings of the profile whose events are missing.
    pub fn settings(&self) -> &Arc<Profile> {
        &self.settings
    }
}
