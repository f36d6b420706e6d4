//! `hookwire history forget`: deletes a part of the history for good.

use anyhow::{Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use hookwire_home::Home;
use hookwire_proto::v1::ForgetRequest;

use super::{
    output::{say, say_aside},
    past::HistoryClient,
};
use crate::wording::counted;

const AFTER_HELP: &str = "\
A session is deleted with its subagents and its usage. Copies that other observers hold, such as \
an audit log or a trace, are not touched.

Example:
  hookwire history forget --session 20260131_093000_4f2a9c";

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Delete a session or a profile from the history, for good
    #[command(after_help = AFTER_HELP, group = clap::ArgGroup::new("subject").required(true).multiple(true))]
    Forget {
        /// This session, in whichever profile has it
        #[arg(long, value_name = "ID", group = "subject", value_parser = NonEmptyStringValueParser::new())]
        session: Option<String>,
        /// All of this profile; or with --session, only this profile's session
        #[arg(long, group = "subject", value_parser = NonEmptyStringValueParser::new())]
        profile: Option<String>,
    },
}

pub(super) async fn run(home: &Home, Command::Forget { session, profile }: Command) -> Result<()> {
    let request = ForgetRequest {
        profiles: Vec::from_iter(profile),
        session_id: session.unwrap_or_default(),
    };
    let forgotten = HistoryClient::connect(home).await?.forget(request).await?;
    if !forgotten.remains.is_empty() {
        say_aside!(
            "warning: traces of the events may remain in the durable queues ({}); \
             run this again once that is resolved",
            forgotten.remains
        );
    }
    let events = counted(forgotten.events, "event", "events");
    let sessions = counted(forgotten.sessions, "session", "sessions");
    let deleted = Vec::from_iter(events.into_iter().chain(sessions));
    ensure!(
        forgotten.is_known,
        "the history has nothing of that name; see `hookwire usage --by session`"
    );
    match deleted.is_empty() {
        true => say!("That was deleted before. The files have been written anew.")?,
        false => say!("Deleted {}.", deleted.join(" of "))?,
    }
    say!("Copies that other observers hold, such as an audit log, are not touched.")?;
    Ok(())
}
