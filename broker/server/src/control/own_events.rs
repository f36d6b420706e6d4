//! Publishes the events that the broker makes itself: a plugin's scores, and the notices about
//! plugins.

use std::{sync::Arc, time::Duration};

use futures::FutureExt;
use hookwire_proto::{canonical::EncodedEvent, v1::Event};
use tokio::time::timeout;

use super::Control;

/// A guard that gives a score must not wait long for a disk.
const STORED_WITHIN: Duration = Duration::from_millis(250);

impl Control {
    /// Lets callbacks publish events, for as long as this value lasts.
    pub(super) fn serve_own_events(self: &Arc<Self>) {
        let control = Arc::downgrade(self);
        let publish = move |event| {
            let control = control.upgrade();
            async move {
                match control {
                    Some(control) => control.publish_own(event).await,
                    None => false,
                }
            }
            .boxed()
        };
        self.lifecycle
            .hosts
            .publisher
            .get_or_init(|| Box::new(publish));
    }

    pub(super) async fn publish_own(&self, event: Event) -> bool {
        let event = EncodedEvent::from(&event);
        let durable = self.deployment().durable_queues(&event);
        // The event may come after its turn has closed, and must not open that again.
        let is_standalone = true;
        let Some(accepted) = self.dispatcher.publish_now(event, durable, is_standalone) else {
            return false;
        };
        let stored = async {
            if let Ok(handled) = accepted.await {
                handled.until_safe(std::future::pending()).await;
            }
        };
        // The event stays on its way to the store, however the wait ends.
        drop(timeout(STORED_WITHIN, stored).await);
        true
    }
}
