//! `hookwire serve`.

use std::io::{self, IsTerminal};

use anyhow::Result;
use hookwire_sdk::Home;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_appender::non_blocking::NonBlockingBuilder;
use tracing_subscriber::EnvFilter;

use crate::Config;

const BUFFERED_LOG_LINES: usize = 8192;

pub(super) fn run(home: &Home) -> Result<()> {
    let config = Config::load(&home.config_file())?;

    // A log that nobody reads must not hold up a decision, so lines beyond the buffer are dropped.
    let (log, _flush_on_exit) =
        NonBlockingBuilder::default().buffered_lines_limit(BUFFERED_LOG_LINES).finish(io::stderr());
    let dropped = log.error_counter();
    let filter = EnvFilter::builder().with_default_directive(tracing::Level::INFO.into()).with_env_var("HOOKWIRE_LOG");
    let subscriber = tracing_subscriber::fmt().with_env_filter(filter.from_env()?).with_target(false);
    subscriber.with_ansi(io::stderr().is_terminal()).with_writer(log).init();
    config.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

    // Each plugin process takes a few descriptors, and the usual soft limit is 1024.
    let files = getrlimit(Resource::Nofile);
    let wanted = Some(files.maximum.unwrap_or(u64::MAX).min(65_536));
    if files.current.is_some()
        && files.current < wanted
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: wanted, ..files })
    {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }

    let served = crate::serve(config, home, std::env::current_exe()?, until_signalled());
    if dropped.dropped_lines() > 0 {
        tracing::warn!(lines = dropped.dropped_lines(), "the log was read too slowly, and lines were dropped");
    }
    served
}

async fn until_signalled() {
    // With a handler, a limit on file size is an error like a full disk, and does not end the process.
    let _file_too_large = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()));
    match (signal(SignalKind::terminate()), signal(SignalKind::interrupt())) {
        (Ok(mut terminate), Ok(mut interrupt)) => {
            tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} }
        }
        (Err(error), _) | (_, Err(error)) => tracing::error!(%error, "cannot listen for signals"),
    }
}
