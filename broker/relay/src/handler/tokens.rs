//! When a host's transcript is read, and what happens if it has no counts.

use std::{fs, io, time::Duration};

use hookwire_hosts::agents::transcript_problem_file;
use tokio::{
    task::spawn_blocking,
    time::{Instant, sleep},
};

use super::Handler;
use crate::{session::Session, transcript::Transcript};

/// How long a host is kept waiting for its own transcript. Claude Code writes that every 100 ms.
const AWAITED_LAG: Duration = Duration::from_millis(700);
/// How long the end of a turn waits for it, once the host has its answer. A host that exits gives
/// the next event, which waits in turn, three seconds.
const UNAWAITED_LAG: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

impl Handler<'_> {
    /// Starts or stops following the session's transcript, as the plugins now want.
    pub(super) async fn follow_transcript(&self, session: &mut Session) {
        let path = self.agent.transcript(&self.event);
        if !self.is_wanted("post_api_request") {
            session.transcript = None;
        } else if session.is_new() && session.turns_begun == 0 {
            session.transcript = Some(Transcript::whole(path));
        } else if session.transcript.is_none() {
            session.transcript = Some(Transcript::from_now(path).await);
        }
    }

    /// Reports each response that the transcript has gained.
    pub(super) async fn count_tokens(&self, session: &mut Session) -> anyhow::Result<()> {
        let (Some(transcript), Some(_)) = (&mut session.transcript, &session.turn) else {
            return Ok(());
        };
        for response in transcript.read(self.agent).await? {
            self.report_response(session, response).await;
        }
        Ok(())
    }

    /// Reports responses until `is_done` says so of the session and of the last reading, or the
    /// transcript has had its time to catch up.
    async fn count_tokens_until(
        &self,
        session: &mut Session,
        lag: Duration,
        is_done: impl Fn(&Session, &anyhow::Result<()>) -> bool,
    ) -> anyhow::Result<()> {
        let limit = Instant::now() + lag;
        loop {
            let outcome = self.count_tokens(session).await;
            // A host that names no transcript will not write one.
            let may_come = session.transcript.iter().any(|it| it.path.is_absolute());
            if !may_come || is_done(session, &outcome) || Instant::now() >= limit {
                return outcome;
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Reports the responses up to the one that has made the call `id`. The host waits for its
    /// transcript only if a plugin tracks the tokens, as a limit does.
    pub(super) async fn count_tokens_before(&self, session: &mut Session, id: &str) {
        let profile = &self.relay.target.profile;
        let is_tracked = self
            .relay
            .gateway
            .wants(profile, "post_api_request", "")
            .decided;
        let is_done = |session: &Session, _: &_| {
            let has_call = session.transcript.iter().all(|it| it.has_call(id));
            !is_tracked || has_call || session.has_transcript_problem
        };
        // A transcript that cannot be read is reported as the turn ends.
        let _ = self.count_tokens_until(session, AWAITED_LAG, is_done).await;
    }

    /// Reports the responses so far, and returns whether the transcript could be read. If not, the
    /// user is told. After a very short first turn, the file may not have been made yet.
    pub(super) async fn count_tokens_or_report(&self, session: &mut Session) -> bool {
        let is_done = |session: &Session, outcome: &anyhow::Result<()>| {
            outcome.is_ok() || session.has_transcript_problem
        };
        let Err(error) = self.count_tokens_until(session, AWAITED_LAG, is_done).await else {
            return true;
        };
        self.note_transcript_problem(session, Some(format!("{error:#}")));
        false
    }

    /// Reports what is left in the transcript as a turn ends, even half a response. A turn that is
    /// cut short may have no transcript yet, so a failure is no problem here.
    pub(super) async fn count_remaining_tokens(&self, session: &mut Session) {
        let _ = self.count_tokens(session).await;
        if let Some(response) = session
            .transcript
            .as_mut()
            .and_then(Transcript::take_pending)
        {
            self.report_response(session, response).await;
        }
    }

    /// Waits for the transcript to have the response that has ended the turn.
    pub(super) async fn await_last_response(&self, session: &mut Session) {
        let Some(path) = session.transcript.as_ref().map(|it| it.path.clone()) else {
            return;
        };
        let is_done = |session: &Session, _: &_| {
            session.has_transcript_problem || session.turn.iter().all(|it| it.has_last_response)
        };
        let _ = self
            .count_tokens_until(session, UNAWAITED_LAG, is_done)
            .await;
        self.count_remaining_tokens(session).await;

        let has_none = session.turn.iter().any(|turn| turn.responses == 0);
        let problem = has_none.then(|| format!("found no counts in {}", path.display()));
        self.note_transcript_problem(session, problem);
    }

    /// Tells the user of a problem when it begins, and keeps the latest state for `doctor`.
    fn note_transcript_problem(&self, session: &mut Session, problem: Option<String>) {
        if let Some(problem) = &problem
            && !session.has_transcript_problem
        {
            self.relay.notify(format!(
                "cannot count tokens, so traces, `usage` and `limits` lack them: {problem}"
            ));
        }
        session.has_transcript_problem = problem.is_some();
        let target = &self.relay.target;
        let file = transcript_problem_file(&target.home, &target.profile);
        spawn_blocking(move || {
            let outcome = match problem {
                Some(problem) => fs::write(&file, problem),
                None => fs::remove_file(&file),
            };
            if let Some(error) = outcome
                .err()
                .filter(|it| it.kind() != io::ErrorKind::NotFound)
            {
                tracing::warn!(%error, "cannot update {}", file.display());
            }
        });
    }
}
