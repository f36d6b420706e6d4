//! The options that choose a part of the history, and the way in which times are written.

use std::time::Duration;

use anyhow::{Result, ensure};
use hookwire_proto::v1::Selection;
use jiff::{Timestamp, civil::DateTime, tz::TimeZone};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// For the help of each command that has these options.
pub(in crate::cli) const TIMES: &str = "A TIME is an age such as 7d or 90m, today, yesterday, \
    2026-01-31, or 2026-01-31T09:30:00+01:00. Times without an offset are in UTC.";

#[derive(clap::Args, Default, PartialEq)]
pub(in crate::cli) struct SelectionArgs {
    /// Only this profile; may be repeated
    #[arg(long)]
    profile: Vec<String>,
    /// Only this session, with its subagents
    #[arg(long, value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    session: Option<String>,
    /// Only from this time on
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    since: Option<i64>,
    /// Only before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    until: Option<i64>,
}

impl SelectionArgs {
    pub(in crate::cli) fn selection(&self) -> Result<Selection> {
        if let (Some(since), Some(until)) = (self.since, self.until) {
            ensure!(
                since < until,
                "--since must be earlier than --until; for yesterday, write \
                 `--since yesterday --until today`"
            );
        }
        Ok(Selection {
            profiles: self.profile.clone(),
            session_id: self.session.clone().unwrap_or_default(),
            with_related: true,
            since_unix_nano: self.since,
            until_unix_nano: self.until,
        })
    }
}

/// Returns the time in nanoseconds since the Unix epoch.
fn parse_time(text: &str) -> Result<i64, &'static str> {
    time_named(text.trim(), Timestamp::now()).ok_or(TIMES)
}

fn time_named(text: &str, now: Timestamp) -> Option<i64> {
    let ago = |age: Duration| now.as_nanosecond() - age.as_nanos().cast_signed();
    let midnight = |nanos: i128| nanos - nanos.rem_euclid(DAY.as_nanos().cast_signed());
    let nanos = if let Ok(age) = humantime::parse_duration(text) {
        ago(age)
    } else if let Ok(time) = text.parse::<Timestamp>() {
        time.as_nanosecond()
    } else if let Ok(time) = text.parse::<DateTime>() {
        TimeZone::UTC.to_timestamp(time).ok()?.as_nanosecond()
    } else {
        match text.to_lowercase().as_str() {
            "now" => ago(Duration::ZERO),
            "today" => midnight(ago(Duration::ZERO)),
            "yesterday" => midnight(ago(DAY)),
            _ => return None,
        }
    };
    Some(nanos.clamp(0, i64::MAX.into()) as i64)
}

/// Writes a time in UTC, by a format of `strftime`.
pub(in crate::cli) fn format(unix_nano: i64, format: &str) -> String {
    let time = Timestamp::from_nanosecond(unix_nano.into()).unwrap_or_default();
    time.strftime(format).to_string()
}

/// Writes a date and a time of day, in UTC.
pub(in crate::cli) fn date_and_time(unix_nano: i64) -> String {
    format(unix_nano, "%F %T")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_an_age_a_word_a_date_or_a_moment() {
        let now = "2026-01-31T09:30:00Z".parse().unwrap();
        for (text, wanted) in [
            ("7d", "2026-01-24 09:30:00"),
            ("1h 30m", "2026-01-31 08:00:00"),
            ("today", "2026-01-31 00:00:00"),
            ("yesterday", "2026-01-30 00:00:00"),
            ("2026-01-02", "2026-01-02 00:00:00"),
            ("2026-01-02 03:04", "2026-01-02 03:04:00"),
            ("2026-01-02T03:04:05+02:00", "2026-01-02 01:04:05"),
            ("900years", "1970-01-01 00:00:00"),
        ] {
            assert_eq!(date_and_time(time_named(text, now).unwrap()), wanted);
        }
        for wrong in ["", "7", "soon", "2026-02-30"] {
            assert_eq!(time_named(wrong, now), None, "{wrong}");
        }
    }
}
