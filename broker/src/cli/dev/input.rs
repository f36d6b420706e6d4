//! The events that each run sends: a recording, and then the lines of standard input.

use std::{
    fs::File,
    io::{self, IsTerminal, Read, Seek},
    path::Path,
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use hookwire_proto::{
    catalogue::Catalogue,
    names,
    v1::{Event, Plan},
};
use hookwire_sdk::Gateway;
use tokio::sync::mpsc;

use super::tap::PROFILE;
use crate::{
    cli::{
        output::{say, say_aside},
        recording::{Line, Lines},
        replay::file,
    },
    wording,
};

const SAMPLE: &[u8] = include_bytes!("sample.jsonl");
const TAKEN_WITHIN: Duration = Duration::from_secs(20);

pub(super) struct Input {
    /// The checked file of `--replay` and its length, or `None` for the sample.
    recording: Option<(File, u64)>,
    /// The lines of standard input, unless the input ends with the recording.
    further: Option<mpsc::Receiver<io::Result<Line>>>,
}

impl Input {
    pub(super) fn open(replay: Option<&Path>, goes_on: bool) -> Result<Self> {
        let mut recording = None;
        if let Some(path) = replay {
            let hooks = Catalogue::bundled().hooks.iter();
            let plan = Plan {
                hooks: hooks
                    .map(|(name, hook)| (name.clone(), hook.traits()))
                    .collect(),
                ..Plan::default()
            };
            let checked = file::check(file::open(path)?, path, Some(&plan))?;
            let length = checked.limit();
            recording = Some((checked.into_inner(), length));
        }
        let further = (replay.is_none() || goes_on).then(read_standard_input);
        Ok(Self { recording, further })
    }

    /// Whether the command goes on after the recording.
    pub(super) fn goes_on(&self) -> bool {
        self.further.is_some()
    }

    /// Whether a person gives the further events.
    pub(super) fn is_typed(&self) -> bool {
        self.goes_on() && io::stdin().is_terminal()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.further
            .as_ref()
            .is_none_or(|lines| lines.is_closed() && lines.is_empty())
    }

    pub(super) async fn send_recorded(&mut self, gateway: &Gateway) -> Result<()> {
        let lines = match &mut self.recording {
            Some((file, length)) => {
                file.rewind()?;
                Lines::new(Read::take(&*file, *length))?
            }
            None => Lines::new(SAMPLE)?,
        };
        let mut unwanted = 0;
        for line in lines {
            unwanted += u64::from(send(gateway, line?).await? == Sent::Unwanted);
        }
        // Most of the sample is for other plugins, which is no news.
        if self.recording.is_some()
            && let Some(count) = wording::counted(unwanted, "event was", "events were")
        {
            say!("{count} not for this plugin's hooks and tools.")?;
        }
        Ok(())
    }

    /// Sends the lines of standard input as they come, until it ends.
    pub(super) async fn send_further(&mut self, gateway: &Gateway) -> Result<()> {
        while let Some(line) = self.next_further().await {
            if send(gateway, line?).await? == Sent::Unwanted {
                say!("That event is not for this plugin's hooks and tools.")?;
            }
        }
        Ok(())
    }

    /// Waits until standard input ends, while there is no plugin to send its lines to.
    pub(super) async fn skip_the_rest(&mut self) {
        while self.next_further().await.is_some() {
            say_aside!("The plugin is not running, so that line was not sent.");
        }
    }

    async fn next_further(&mut self) -> Option<io::Result<Line>> {
        self.further.as_mut()?.recv().await
    }
}

/// A read of standard input cannot be cancelled, so it gets a thread that nothing waits for.
fn read_standard_input() -> mpsc::Receiver<io::Result<Line>> {
    let (sender, receiver) = mpsc::channel(1);
    thread::spawn(move || {
        let lines = match Lines::new(io::stdin()) {
            Ok(lines) => lines,
            Err(error) => return drop(sender.blocking_send(Err(error))),
        };
        for line in lines {
            if sender.blocking_send(line).is_err() {
                break;
            }
        }
    });
    receiver
}

/// What has become of one line.
#[derive(PartialEq)]
enum Sent {
    ToPlugin,
    Unwanted,
    Unreadable,
}

async fn send(gateway: &Gateway, line: Line) -> Result<Sent> {
    let mut event = match line.event.and_then(check_hook) {
        Ok(event) => event,
        Err(reason) => {
            say_aside!("Line {} {reason}, and was not sent.", line.number);
            return Ok(Sent::Unreadable);
        }
    };
    if event.profile.is_empty() {
        PROFILE.clone_into(&mut event.profile);
    }
    let wanted = gateway.wants(&event.profile, &event.hook, &event.tool);
    let payload = std::mem::take(&mut event.payload);
    gateway.fire(event, &payload).await;
    // Without this, a later call would overtake the events that are only observed.
    ensure!(
        gateway.flush(TAKEN_WITHIN).await,
        "the broker has stopped answering"
    );
    Ok(if wanted.decided || wanted.observed {
        Sent::ToPlugin
    } else {
        Sent::Unwanted
    })
}

fn check_hook(event: Event) -> Result<Event, String> {
    let known = &Catalogue::bundled().hooks;
    if known.contains_key(&event.hook) {
        return Ok(event);
    }
    let known = known.keys().map(String::as_str);
    Err(format!(
        "has an {}",
        names::unknown("hook", &event.hook, known)
    ))
}
