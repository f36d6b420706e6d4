//! One profile's way to the receiver. Its messages go out one at a time.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use hookwire_sdk::{Event, Profile, Result, Retry};
use reqwest::Client;
use tokio::{
    sync::Mutex,
    time::{Instant, sleep_until},
};

use super::{
    config::Webhook,
    flood::Flood,
    message::{Message, kind_of},
    post,
    signature::Secret,
    summary::SummaryFile,
};

const SUMMARY_RETRY_AFTER: Duration = Duration::from_secs(10);
/// After a failure, no request is made for at least this long.
const MIN_PAUSE: Duration = Duration::from_millis(250);

pub(super) struct Outlet {
    profile: Arc<Profile>,
    webhook: Arc<Webhook>,
    summary: SummaryFile,
    state: Mutex<State>,
}

struct State {
    flood: Flood,
    /// Notices about plugins are counted apart, since a flood of blocks is when they matter most.
    notices: Flood,
    /// This is made for the first message.
    client: Option<Client>,
    /// Whether a task is waiting to send the summary.
    is_summary_planned: bool,
    /// The last failure that the receiver has asked us to wait after, and until when.
    pause: Option<(Instant, String)>,
}

impl State {
    fn flood_of(&mut self, event: &Event) -> &mut Flood {
        match event.hook.starts_with("on_plugin_") {
            true => &mut self.notices,
            false => &mut self.flood,
        }
    }
}

impl Outlet {
    pub(super) fn start(profile: &Arc<Profile>, webhook: Arc<Webhook>) -> Arc<Self> {
        let summary = SummaryFile::in_folder(profile.data_dir());
        // An earlier process may have ended before its summary was due.
        let has_summary = summary.exists();
        let state = State {
            flood: Flood::new(webhook.allowance),
            notices: Flood::new(webhook.allowance),
            client: None,
            is_summary_planned: has_summary,
            pause: None,
        };
        let due = state.flood.summary_due(Instant::now());
        let outlet = Arc::new(Self {
            profile: Arc::clone(profile),
            webhook,
            summary,
            state: Mutex::new(state),
        });
        // The operator needs the secret before the first message is sent.
        profile.report_problem(outlet.secret().err().as_deref());
        profile.report_busy(has_summary);
        if has_summary {
            tokio::spawn(send_summary_at(Arc::downgrade(&outlet), due));
        }
        outlet
    }

    pub(super) fn serves(&self, profile: &Arc<Profile>) -> bool {
        Arc::ptr_eq(&self.profile, profile)
    }

    pub(super) async fn handle(self: &Arc<Self>, event: &Event) -> Result<()> {
        let is_chosen = self.webhook.filter.matches(event).unwrap_or_else(|_| {
            // The error may quote the event. An alert too many is better than one too few.
            let warning = "its `when` could not be evaluated for an event, which was posted; \
                           test the type of each argument that it reads";
            self.profile.report_warning(Some(warning));
            true
        });
        if !is_chosen {
            return Ok(());
        }

        let mut state = self.state.lock().await;
        if state.flood_of(event).has_room(Instant::now()) {
            let outcome = self.send(&mut state, &Message::of_event(event)?).await;
            if !outcome.as_ref().is_err_and(|error| error.is::<Retry>()) {
                state.flood_of(event).note_message(Instant::now());
            }
            return outcome;
        }
        self.summary
            .add(&event.id, event.time_unix_nano, &kind_of(event))
            .map_err(|error| Retry::new(error.to_string()))?;
        if !state.is_summary_planned {
            state.is_summary_planned = true;
            self.profile.report_busy(true);
            let due = state.flood.summary_due(Instant::now());
            tokio::spawn(send_summary_at(Arc::downgrade(self), due));
        }
        Ok(())
    }

    /// Posts a message, and tells `status` how that went.
    async fn send(&self, state: &mut State, message: &Message) -> Result<()> {
        // Each session retries by itself, and together they must not hammer a failing receiver.
        if let Some((until, why)) = state.pause.as_ref().filter(|it| Instant::now() < it.0) {
            return Err(Retry::new(why).after(*until - Instant::now()).into());
        }
        let outcome = self.post(state, message).await;
        let failure = outcome.as_ref().err();
        let problem = failure.map(ToString::to_string);
        self.profile.report_problem(problem.as_deref());
        if let Some(retry) = failure.and_then(|error| error.downcast_ref::<Retry>()) {
            let pause = retry.delay().unwrap_or_default().max(MIN_PAUSE);
            state.pause = Some((Instant::now() + pause, retry.to_string()));
        }
        outcome
    }

    async fn post(&self, state: &mut State, message: &Message) -> Result<()> {
        let secret = self.secret().map_err(Retry::new)?;
        let client = match state.client.take() {
            Some(client) => client,
            None => post::client(&self.webhook).map_err(|error| Retry::new(error.to_string()))?,
        };
        post::post(state.client.insert(client), &self.webhook, &secret, message).await
    }

    fn secret(&self) -> std::result::Result<Secret, String> {
        match &self.webhook.secret {
            Some(secret) => Ok(secret.clone()),
            None => Secret::kept_in(self.profile.data_dir()),
        }
    }

    /// A summary stands for many events, so it is kept even if the receiver refuses it.
    async fn send_summary(&self) -> Result<()> {
        let mut state = self.state.lock().await;
        if let Some(summary) = self.summary.read()? {
            let message = Message::of_summary(&summary, self.profile.name())?;
            self.send(&mut state, &message).await?;
            state.flood.note_summary(Instant::now());
            self.summary.remove()?;
        }
        state.is_summary_planned = false;
        self.profile.report_busy(false);
        Ok(())
    }
}

/// Sends the summary, unless the outlet has been replaced meanwhile. Its successor does so then.
async fn send_summary_at(outlet: Weak<Outlet>, mut due: Instant) {
    loop {
        sleep_until(due).await;
        let Some(outlet) = outlet.upgrade() else {
            return;
        };
        match outlet.send_summary().await {
            Ok(()) => return,
            Err(error) => outlet.profile.report_problem(Some(&error.to_string())),
        }
        due = Instant::now() + SUMMARY_RETRY_AFTER;
    }
}
