//! The programs that run in a simulation, and the names that they agree on.

mod gateway;
mod invoking;
mod plugin;

use std::{env, io, time::Duration};

use anyhow::{Result, bail};
use hookwire_config::Loader;
use hookwire_sdk::Home;
use hookwire_server::{InheritedSockets, Options};
use tracing_appender::non_blocking::NonBlockingBuilder;

use crate::history::{self, Fact};

/// The profile that floods, and whose events make observers ask for retries or crash.
pub(crate) const NOISY: &str = "noisy";
/// The profile whose plugins the reloads move, add and remove.
pub(crate) const MOVING: &str = "moving";
/// A profile that only `"*"` covers.
pub(crate) const UNLISTED: &str = "unlisted";
/// The profile whose own plugin never fails, and which nobody else's trouble may touch.
pub(crate) const CALM: &str = "calm";
pub(crate) const PROFILES: [&str; 4] = [NOISY, MOVING, UNLISTED, CALM];

/// The guard, the transform and the observer of every profile but the calm one.
pub(crate) const GUARD: &str = "guard";
pub(crate) const REWRITE: &str = "rewrite";
pub(crate) const AUDIT: &str = "audit";
/// The calm profile's plugin, which both guards and observes.
pub(crate) const STEADY: &str = "steady";

/// A guard blocks each command that begins with this.
pub(crate) const FORBIDDEN: &str = "forbidden";
/// The time limit of invocations and callbacks.
pub(crate) const TIME_LIMIT: Duration = Duration::from_secs(3);
/// The profiles whose tool may call back.
pub(crate) const CALLING_BACK: [&str; 2] = [NOISY, CALM];
pub(crate) const BUDGET: Duration = Duration::from_secs(2);
/// The broker's `limits.unresponsive`.
pub(crate) const UNRESPONSIVE: Duration = Duration::from_secs(6);

/// Runs the program that `arguments` name.
pub(crate) fn run(arguments: &[String]) -> Result<()> {
    history::record_log_and_panics();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let outcome = match arguments[..] {
        ["broker"] => run_broker(),
        ["reaper"] => {
            history::record(Fact::PluginStarted {
                plugin: "reaper".into(),
            });
            hookwire_server::run_reaper();
            Ok(())
        }
        ["gateway"] => gateway::run(),
        ["plugin", name] => plugin::run(name),
        _ => bail!("no such role: {arguments:?}"),
    };
    if let Err(error) = &outcome {
        history::record(Fact::Log(format!("ended with an error: {error:#}")));
    }
    outcome
}

fn run_broker() -> Result<()> {
    let home = Home::from_env()?;
    let loader = Loader::bare();
    // Only the counter of this log is needed.
    let log = NonBlockingBuilder::default().buffered_lines_limit(1);
    let (log, _flush_on_exit) = log.finish(io::sink());
    hookwire_server::serve(Options {
        broken_file: None,
        config: loader.load(&home.config_file())?,
        loader,
        inherited: InheritedSockets::take(&home)?,
        home,
        hookwire: env::current_exe()?,
        dropped_log_lines: log.error_counter(),
        render_page: |_, _| String::new(),
    })
}

/// Returns a generator that the run's seed determines, like every other source of randomness.
fn rng() -> fastrand::Rng {
    use std::hash::{BuildHasher, RandomState};
    fastrand::Rng::with_seed(RandomState::new().hash_one(()))
}
