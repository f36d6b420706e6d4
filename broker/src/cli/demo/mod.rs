//! `hookwire demo`: a real broker and real sidecars in a temporary home.
//!
//! The user's own home is not touched, and the demo's broker is stopped at the end, also after a
//! failure or a signal.

mod tour;
mod week;

use std::{
    fs::{self, File},
    io,
    process::{Child, Command},
    time::Duration,
};

use anyhow::{Context, Result};
use hookwire_home::Home;
use rustix::process::{Pid, Signal, kill_process};
use tokio::signal::unix::{SignalKind, signal};

use super::{output::say_aside, temporary_folder, ui};

/// The limit for each wait, which is generous enough for a slow machine.
const TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  hookwire demo --ui")]
pub(super) struct Args {
    /// Serve the web interface on recorded traffic instead, until Ctrl-C
    #[arg(long)]
    ui: bool,
    /// The port for --ui
    #[arg(long, requires = "ui")]
    port: Option<u16>,
}

pub(super) async fn run(args: Args) -> Result<()> {
    let listener = match args.ui {
        true => Some(ui::listen(args.port).await?),
        false => None,
    };
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let folder = temporary_folder()?;
    let home = Home::at(folder.path())?;
    fs::write(
        home.config_file(),
        if args.ui { week::CONFIG } else { tour::CONFIG },
    )?;

    let log = home.path().join("broker.log");
    let mut broker = Command::new(std::env::current_exe()?)
        .arg("serve")
        .env("HOOKWIRE_HOME", home.path())
        .stderr(File::create(&log)?)
        .spawn()?;

    let showing = async {
        match listener {
            Some(listener) => week::show(&home, listener).await,
            None => tour::show(&home).await,
        }
    };
    let outcome = tokio::select! {
        shown = showing => shown.with_context(|| {
            let log = fs::read_to_string(log).unwrap_or_default();
            format!("the demo failed. The broker's log:\n{log}")
        }),
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    };
    if let Err(error) = stop(&mut broker) {
        say_aside!("cannot stop the demo's broker: {error}");
    }
    outcome
}

fn stop(broker: &mut Child) -> io::Result<()> {
    kill_process(Pid::from_child(broker), Signal::TERM)?;
    broker.wait()?;
    Ok(())
}
