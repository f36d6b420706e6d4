//! The traffic with which one profile tries to crowd out the others, through the gateway that they
//! share.

use std::{ops::Range, time::Duration};

use anyhow::Result;
use fastrand::Rng;
use futures::{TryStreamExt, stream::FuturesUnordered};
use hookwire_sdk::proto::v1::Event;
use tokio::{task::yield_now, time::sleep};

use super::{Content, Source};
use crate::soak::CROWD;

/// A gateway's buffer holds 16,384 events, and an eighth more.
const FLOOD_EVENTS: usize = 25_000;
/// How many events of a flood are sent before the source's other sessions get a turn.
const BURST_EVENTS: usize = 500;
const PAUSE_BETWEEN_WAVES: Duration = Duration::from_millis(300);

/// How much a crowd sends.
struct Scale {
    waves: usize,
    calls: usize,
    large_bytes: Range<usize>,
}

/// A profile may have 4,096 calls in progress, and a frame may have 32 MiB.
const FULL: Scale = Scale {
    waves: 3,
    calls: 4_500,
    large_bytes: 1 << 20..16 << 20,
};
const QUICK: Scale = Scale {
    waves: 1,
    calls: 1_000,
    large_bytes: 1 << 20..2 << 20,
};

/// A way to crowd the other profiles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub(in crate::soak) enum Crowd {
    EventFlood,
    LargeMessages,
    CallFlood,
}

impl Source {
    pub(super) async fn crowd(&self, crowd: Crowd, is_quick: bool, mut rng: Rng) -> Result<()> {
        let scale = if is_quick { QUICK } else { FULL };
        for _ in 0..scale.waves {
            match crowd {
                Crowd::EventFlood => self.flood_with_events().await?,
                Crowd::LargeMessages => self.send_large_messages(&scale, &mut rng).await?,
                Crowd::CallFlood => self.flood_with_calls(&scale, &mut rng).await?,
            }
            sleep(PAUSE_BETWEEN_WAVES).await;
        }
        Ok(())
    }

    async fn flood_with_events(&self) -> Result<()> {
        for _ in 0..FLOOD_EVENTS / BURST_EVENTS {
            for _ in 0..BURST_EVENTS {
                self.send_as_crowd("post_tool_call", Content::default())
                    .await?;
            }
            yield_now().await;
        }
        Ok(())
    }

    async fn send_large_messages(&self, scale: &Scale, rng: &mut Rng) -> Result<()> {
        for hook in ["post_tool_call", "pre_tool_call"] {
            let content = Content {
                is_forbidden: rng.bool(),
                padding: rng.usize(scale.large_bytes.clone()),
            };
            self.send_as_crowd(hook, content).await?;
        }
        Ok(())
    }

    async fn flood_with_calls(&self, scale: &Scale, rng: &mut Rng) -> Result<()> {
        let calls = FuturesUnordered::new();
        for _ in 0..scale.calls {
            calls.push(self.send_as_crowd("pre_tool_call", Content::random(rng)));
        }
        calls.try_collect().await
    }

    async fn send_as_crowd(&self, hook: &str, content: Content) -> Result<()> {
        let event = Event {
            session_id: format!("crowd{}", self.number),
            ..Event::new(hook, format!("p{CROWD}"))
        };
        self.send(event, CROWD, content).await
    }
}
