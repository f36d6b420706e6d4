//! The end of a source is told to each profile for which that source has had an acknowledgement.

use std::{sync::Arc, time::Duration};

use hookwire_core::sources::HangUp;
use hookwire_proto::v1::{Entry, Event, Goodbye, Loss, PublishRequest, Source, entry};
use tokio::time::sleep;

use super::{
    MOMENT,
    rig::{Read, Rig},
    work_with_token,
};
use crate::delivery::SourceBatch;

/// Longer than the silence after which a source is taken for dead.
const SILENCE: Duration = Duration::from_secs(13);

fn event() -> entry::Entry {
    entry::Entry::Event(Event {
        id: "0".to_owned(),
        ..Event::new("pre_tool_call", "work")
    })
}

async fn start() -> Rig {
    let rig = Rig::start(&work_with_token(0));
    rig.start_plugin(0);
    sleep(MOMENT).await;
    rig
}

/// Publishes a batch, and then keeps the source silent.
async fn publish_and_fall_silent(
    rig: &Rig,
    sequence: u64,
    entries: impl IntoIterator<Item = entry::Entry>,
    hang_up: &HangUp,
) {
    let batch = SourceBatch {
        source: Arc::new(Source {
            id: "gateway".to_owned(),
            ..Source::default()
        }),
        is_first: sequence == 1,
        hang_up: hang_up.clone(),
        request: PublishRequest {
            first_sequence: sequence,
            entries: Vec::from_iter(
                entries
                    .into_iter()
                    .map(|entry| Entry { entry: Some(entry) }),
            ),
            ..PublishRequest::default()
        }
        .into(),
    };
    rig.control.dispatcher.publish(batch, 0).await.unwrap();
    sleep(SILENCE).await;
}

#[tokio::test(start_paused = true)]
async fn a_source_that_goes_on_after_it_was_taken_for_dead_is_missed_again() {
    let rig = start().await;
    let open = HangUp::default();
    publish_and_fall_silent(&rig, 1, Some(event()), &open).await;
    publish_and_fall_silent(&rig, 2, None, &open).await;
    assert_eq!(
        rig.delivered("work"),
        [Read::Event(0), Read::Gap, Read::Gap]
    );
    assert_eq!(rig.delivered("home"), []);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_comes_back_with_only_a_repeat_is_missed_again() {
    let rig = start().await;
    let closed = HangUp::default();
    closed.set();
    for _ in 0..2 {
        publish_and_fall_silent(&rig, 1, Some(event()), &closed).await;
    }
    assert_eq!(
        rig.delivered("work"),
        [Read::Event(0), Read::Gap, Read::Gap]
    );
}

#[tokio::test(start_paused = true)]
async fn a_source_that_has_sent_only_a_loss_is_missed() {
    let rig = start().await;
    let loss = entry::Entry::Loss(Loss {
        profile: "work".to_owned(),
        reason: "source_overflow".to_owned(),
        ..Loss::default()
    });
    publish_and_fall_silent(&rig, 1, Some(loss), &HangUp::default()).await;
    assert_eq!(rig.delivered("work"), [Read::Gap, Read::Gap]);
}

#[tokio::test(start_paused = true)]
async fn a_source_that_repeats_its_goodbye_is_not_missed() {
    let rig = start().await;
    for _ in 0..2 {
        let entries = [event(), entry::Entry::Goodbye(Goodbye {})];
        publish_and_fall_silent(&rig, 1, entries, &HangUp::default()).await;
    }
    assert_eq!(rig.delivered("work"), [Read::Event(0)]);
}
