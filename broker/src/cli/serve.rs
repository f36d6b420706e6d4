//! `hookwire serve`.

use std::io::{self, IsTerminal};

use anyhow::Result;
use hookwire_sdk::Home;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use tracing_appender::non_blocking::NonBlockingBuilder;
use tracing_subscriber::EnvFilter;

use crate::{Config, ingress::Inherited, journal::RECORD};

const BUFFERED_LOG_LINES: usize = 8192;

#[derive(clap::Args)]
#[command(
    after_help = "SIGHUP reloads it. HOOKWIRE_LOG sets the log's level.\n\nExample:\n  hookwire serve --log-format json"
)]
pub(super) struct Args {
    /// The form of the log, which goes to standard error
    #[arg(long, value_enum, default_value = "text", env = "HOOKWIRE_LOG_FORMAT")]
    log_format: LogFormat,
}

#[derive(Clone, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub(super) fn run(home: &Home, args: Args) -> Result<()> {
    let (inherited, config) = (Inherited::take(home)?, Config::load(&home.config_file())?);

    // A log that nobody reads must not hold up a decision, so lines beyond the buffer are dropped.
    let (log, _flush_on_exit) = NonBlockingBuilder::default()
        .buffered_lines_limit(BUFFERED_LOG_LINES)
        .finish(io::stderr());
    let dropped = log.error_counter();
    let filter = EnvFilter::builder()
        .with_default_directive(tracing::Level::INFO.into())
        .with_env_var("HOOKWIRE_LOG");
    let filter = filter
        .from_env()?
        .add_directive(format!("{RECORD}=info").parse()?);
    // The client tells of each attempt, and the store of each change.
    let filter = filter.add_directive("async_nats=off".parse()?);
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(log);
    match args.log_format {
        LogFormat::Text => subscriber
            .with_ansi(io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none())
            .init(),
        LogFormat::Json => subscriber
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .init(),
    }
    config
        .warnings
        .iter()
        .for_each(|warning| tracing::warn!("{warning}"));

    // Each plugin process takes a few descriptors, and the usual soft limit is 1024.
    let files = getrlimit(Resource::Nofile);
    let wanted = Some(files.maximum.unwrap_or(u64::MAX).min(65_536));
    if files.current.is_some()
        && files.current < wanted
        && let Err(error) = setrlimit(
            Resource::Nofile,
            Rlimit {
                current: wanted,
                ..files
            },
        )
    {
        tracing::debug!(%error, "cannot raise the limit on open files");
    }

    let served = crate::broker::serve(
        config,
        home,
        inherited,
        std::env::current_exe()?,
        dropped.clone(),
    );
    if dropped.dropped_lines() > 0 {
        tracing::warn!(
            lines = dropped.dropped_lines(),
            "the log was read too slowly, and lines were dropped"
        );
    }
    served
}
