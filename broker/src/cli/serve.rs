//! `hookwire serve`: prepares this process, and then runs the broker in it.
//!
//! The log is set up here. Everything else is in `hookwire-server`.

use std::{
    env,
    io::{self, IsTerminal},
};

use anyhow::{Context, Result, bail};
use hookwire_config::{Config, Loader};
use hookwire_home::{Home, accepted};
use hookwire_server::{InheritedSockets, Options, RECORD};
use tracing::Level;
use tracing_appender::non_blocking::{NonBlocking, NonBlockingBuilder};
use tracing_subscriber::EnvFilter;

use crate::{config, page};

const BUFFERED_LOG_LINES: usize = 8192;

const AFTER_HELP: &str = "\
SIGHUP makes the broker reload its configuration. HOOKWIRE_LOG sets the log's level.

Example:
  hookwire serve --log-format json";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Args {
    /// The form of the log, which goes to standard error
    #[arg(long, value_enum, default_value = "text", env = "HOOKWIRE_LOG_FORMAT")]
    log_format: LogFormat,
    /// If hookwire.yaml cannot be used, start on the last configuration that was accepted, and show
    /// as degraded until a reload succeeds
    #[arg(long)]
    last_good: bool,
}

#[derive(Clone, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

pub(super) fn run(home: &Home, args: Args) -> Result<()> {
    // Taking the sockets changes the environment, so it must come before any thread is started.
    let inherited = InheritedSockets::take(home)?;
    let loader = config::loader();
    let (config, broken_file) = match loader.load(&home.config_file()) {
        Ok(config) => (config, None),
        Err(mistakes) if args.last_good => {
            let config = last_good(home, &loader).with_context(|| mistakes.to_string())?;
            (config, mistakes.0.into_iter().next())
        }
        Err(mistakes) if accepted::list(home).is_ok_and(|copies| !copies.is_empty()) => bail!(
            "{mistakes}\nTo go back to the last accepted configuration, run `hookwire rollback`, \
             or start with --last-good."
        ),
        Err(mistakes) => return Err(mistakes.into()),
    };

    // A log that nobody reads must not hold up a decision, so lines beyond the buffer are dropped.
    let (log, _flush_on_exit) = NonBlockingBuilder::default()
        .buffered_lines_limit(BUFFERED_LOG_LINES)
        .finish(io::stderr());
    let dropped_log_lines = log.error_counter();
    start_logging(log, args.log_format)?;
    for warning in &config.warnings {
        tracing::warn!("{warning}");
    }

    let served = hookwire_server::serve(Options {
        config,
        broken_file,
        loader,
        home: home.clone(),
        inherited,
        hookwire: env::current_exe()?,
        dropped_log_lines: dropped_log_lines.clone(),
        render_page: page::render,
    });

    let lines = dropped_log_lines.dropped_lines();
    if lines > 0 {
        tracing::warn!(lines, "the log was read too slowly, and lines were dropped");
    }
    served
}

/// Loads the newest accepted configuration, as if it were the file. An older one will not do, since
/// it may lack a guard that the operator has added.
fn last_good(home: &Home, loader: &Loader) -> Result<Config> {
    let copies = accepted::list(home).context("cannot read the accepted configurations")?;
    let newest = copies.first().context(
        "no configuration has been accepted in this home, so --last-good cannot help; fix the file",
    )?;
    let loaded = loader.load_text(&newest.text, &home.config_file());
    loaded.with_context(|| {
        let path = newest.path.display();
        format!("the last accepted configuration, {path}, cannot be used either")
    })
}

fn start_logging(log: NonBlocking, format: LogFormat) -> Result<()> {
    let filter = EnvFilter::builder()
        .with_default_directive(Level::INFO.into())
        .with_env_var("HOOKWIRE_LOG")
        .from_env()?
        // The record of decisions is kept whatever level the operator chooses.
        .add_directive(format!("{RECORD}=info").parse()?)
        // The NATS client logs each attempt to connect. Our store logs each change of state
        // instead.
        .add_directive("async_nats=off".parse()?);
    let subscriber = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(log);

    match format {
        LogFormat::Text => {
            let has_colour = io::stderr().is_terminal() && env::var_os("NO_COLOR").is_none();
            subscriber.with_ansi(has_colour).init();
        }
        LogFormat::Json => subscriber
            .json()
            .flatten_event(true)
            .with_span_list(false)
            .init(),
    }
    Ok(())
}
