//! How an observer says "not now".

use std::{error::Error, fmt, time::Duration};

/// The error with which an observer or a gap handler asks for its event to be sent again later.
///
/// The event stays at the head of its session, and the session's later events wait behind it. On a
/// call, this is a failure like any other error.
///
/// ```
/// use std::time::Duration;
///
/// use hookwire_sdk::{Plugin, Retry};
///
/// let plugin = Plugin::new().observe("*", |_event| async {
///     let retry = Retry::new("the database is away").after(Duration::from_secs(5));
///     Err(retry.into())
/// });
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[must_use]
pub struct Retry {
    message: String,
    delay: Option<Duration>,
}

impl Retry {
    /// Asks for a retry, and says why. Put no secret in the message. [`Retry::default`] has none.
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            message: message.into(),
            delay: None,
        }
    }

    /// Sets the least time to wait. By default the broker chooses.
    pub fn after(mut self, delay: Duration) -> Self {
        self.delay = Some(delay);
        self
    }

    /// The least time to wait, if one was set.
    pub fn delay(&self) -> Option<Duration> {
        self.delay
    }

    /// The request that `error` is, or that caused it.
    pub(super) fn within<'a>(error: &'a (dyn Error + 'static)) -> Option<&'a Self> {
        let mut causes = std::iter::successors(Some(error), |&error| error.source());
        causes.find_map(|cause| cause.downcast_ref())
    }
}

impl fmt::Display for Retry {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.message.is_empty() {
            return formatter.write_str("it asked for a retry");
        }
        formatter.write_str(&self.message)
    }
}

impl Error for Retry {}
