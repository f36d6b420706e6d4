//! What the builtins that make requests have in common.

use std::{
    error::Error,
    time::{Duration, SystemTime},
};

use reqwest::{Response, header};

pub(crate) const USER_AGENT: &str = concat!("hookwire/", env!("CARGO_PKG_VERSION"));
/// The longest pause that a server may ask for.
pub(crate) const MAX_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[allow(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but the alternative builds minutes longer"
)]
pub(crate) fn install_cryptography() {
    // Installing the provider fails only if that has been done already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// The message of the innermost cause. The outer errors quote the URL.
pub(crate) fn innermost_cause(error: &dyn Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes
        .last()
        .map_or("the request failed".to_owned(), ToString::to_string)
}

pub(crate) fn requested_pause(response: &Response) -> Option<Duration> {
    let header = response.headers().get(header::RETRY_AFTER)?;
    parse_retry_after(header.to_str().ok()?, SystemTime::now())
}

/// Parses a `Retry-After` header, which holds seconds or a date.
fn parse_retry_after(header: &str, now: SystemTime) -> Option<Duration> {
    let pause = match header.trim().parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => {
            let date = httpdate::parse_http_date(header).ok()?;
            date.duration_since(now).ok()?
        }
    };
    Some(pause.min(MAX_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_bounded() {
        let waits = ["7", "Thu, 01 Jan 1970 00:01:00 GMT", "99999999999", "soon"]
            .map(|header| parse_retry_after(header, SystemTime::UNIX_EPOCH));
        assert_eq!(
            waits,
            [Some(7), Some(60), Some(3600), None].map(|seconds| seconds.map(Duration::from_secs))
        );
    }
}
