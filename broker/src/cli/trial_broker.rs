//! A broker of a command's own, in a temporary home, with which a configuration is tried. Events
//! are thus decided by the same table, pipeline and plugins as real ones.

use std::{env, io};

use anyhow::{Context, Result};
use hookwire_config::Config;
use hookwire_home::Home;
use hookwire_proto::{COMMAND_LABEL, v1::Source};
use hookwire_server::{InheritedSockets, Options};

use super::temporary_folder;
use crate::{config, hosts, page};

/// Has `serve` run a broker with `config`.
pub(super) fn run<T>(config: Config, serve: impl FnOnce(Options) -> Result<T>) -> Result<T> {
    let folder = temporary_folder()?;
    // A plugin's failure is reported with its event, so the broker's log is not wanted.
    let (log, _log_thread) = tracing_appender::non_blocking(io::sink());
    serve(Options {
        config,
        broken_file: None,
        loader: config::loader(),
        home: Home::at(folder.path())?,
        inherited: InheritedSockets::default(),
        hookwire: env::current_exe()?,
        dropped_log_lines: log.error_counter(),
        render_page: page::render,
    })
}

/// Returns the source of an event that has none: a host that runs in the current directory.
pub(super) fn event_source(command: &str) -> Result<Source> {
    let cwd = env::current_dir().context("cannot find the current directory")?;
    let host = hosts::find(None).names().subcommand;
    let labels = [(COMMAND_LABEL, command), ("host", host)];
    Ok(Source {
        id: command.to_owned(),
        cwd: cwd.display().to_string(),
        labels: labels
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .into(),
    })
}
