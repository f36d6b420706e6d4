//! Holds the reader and the writer against prost, with random events and damaged encodings.

use bytes::Bytes;
use fastrand::Rng;
use prost::Message;

use super::*;
use crate::{
    COMMAND_LABEL, Payload,
    v1::{Decision, Event, Source, Step},
};

fn text(rng: &mut Rng) -> String {
    let texts = ["", "", "a", "b", "é", "post_llm_call", COMMAND_LABEL];
    match rng.choice(texts) {
        Some(text) if rng.u8(..10) > 0 => text.to_owned(),
        _ => "x".repeat(rng.usize(120..140)),
    }
}

fn several<T, All: FromIterator<T>>(rng: &mut Rng, one: impl Fn(&mut Rng) -> T) -> All {
    (0..rng.usize(..4)).map(|_| one(rng)).collect()
}

fn source(rng: &mut Rng) -> Source {
    Source {
        id: text(rng),
        cwd: text(rng),
        labels: several(rng, |rng| (text(rng), text(rng))),
    }
}

fn event(rng: &mut Rng) -> Event {
    let decision = Decision {
        verdict: rng.i32(0..4),
        value: rng.bool().then(|| text(rng).into()),
        steps: several(rng, |rng| Step {
            plugin: text(rng),
            ..Step::default()
        }),
        ..Decision::default()
    };
    Event {
        id: text(rng),
        hook: text(rng),
        profile: text(rng),
        session_id: text(rng),
        turn_id: text(rng),
        call_id: text(rng),
        parent_session_id: text(rng),
        tool: text(rng),
        time_unix_nano: rng.i64(..) >> rng.u8(..64),
        source: rng.bool().then(|| source(rng)),
        payload: several(rng, |rng| (text(rng), text(rng).into())),
        omitted_fields: several(rng, text),
        synthetic: rng.bool(),
        close_reason: text(rng),
        late: rng.bool(),
        callback_depth: rng.u32(..3),
        decision: rng.bool().then(|| Box::new(decision)),
    }
}

fn assert_reads_as(encoded: &EncodedEvent, event: &Event) {
    assert_eq!(encoded.bytes(), &event.encode_to_vec());
    let read = Event {
        id: encoded.id().into(),
        hook: encoded.hook().into(),
        profile: encoded.profile().into(),
        session_id: encoded.session_id().into(),
        turn_id: encoded.turn_id().into(),
        call_id: encoded.call_id().into(),
        parent_session_id: encoded.parent_session_id().into(),
        tool: encoded.tool().into(),
        time_unix_nano: encoded.time_unix_nano(),
        payload: (encoded.fields())
            .map(|(name, _)| (name.into(), encoded.shared_field(name).unwrap()))
            .collect(),
        synthetic: encoded.is_synthetic(),
        close_reason: encoded.close_reason().into(),
        late: encoded.is_late(),
        decision: encoded.decision().cloned().map(Box::new),
        ..encoded.decode()
    };
    assert_eq!(&read, event);
    assert_eq!(
        encoded.source_id(),
        event.source.clone().unwrap_or_default().id
    );
    assert_eq!(encoded.is_trial(), event.is_trial());
    assert_eq!(encoded.is_closing(), event.is_closing());
}

#[test]
fn what_prost_writes_is_passed_on_without_a_copy() {
    let mut rng = Rng::with_seed(1);
    for _ in 0..2000 {
        let event = event(&mut rng);
        let bytes = Bytes::from(event.encode_to_vec());
        let encoded = EncodedEvent::new(bytes.clone()).unwrap();
        assert_eq!(encoded.bytes().as_ptr(), bytes.as_ptr());
        assert_reads_as(&encoded, &event);
    }
}

#[test]
fn any_other_bytes_are_refused_or_become_what_prost_would_write() {
    let mut rng = Rng::with_seed(2);
    let (mut refused, mut rewritten) = (0, 0);
    for _ in 0..30_000 {
        let mut bytes = event(&mut rng).encode_to_vec();
        let place = rng.usize(..=bytes.len());
        match rng.u8(..5) {
            0 => bytes.truncate(place),
            1 => bytes.insert(place, rng.u8(..)),
            2 => bytes.extend(event(&mut rng).encode_to_vec()),
            // This makes a varint longer than it need be, if one ends here.
            3 if place < bytes.len() => drop(bytes.splice(place..=place, [bytes[place] | 0x80, 0])),
            _ if place < bytes.len() => bytes[place] = rng.u8(..) >> rng.u8(..8),
            _ => {}
        }
        match (
            EncodedEvent::new(bytes.clone().into()),
            Event::decode(&bytes[..]),
        ) {
            (Ok(encoded), Ok(event)) => {
                assert_reads_as(&encoded, &event);
                rewritten += usize::from(encoded.bytes() != &bytes);
            }
            (Err(_), Err(_)) => refused += 1,
            (ours, theirs) => panic!("{ours:?} differs from {theirs:?}"),
        }
    }
    assert!(refused > 1000 && rewritten > 1000);
}

#[test]
fn a_copy_gets_a_source_only_if_it_has_none() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..2000 {
        let (mut event, source) = (event(&mut rng), source(&mut rng));
        let copy = EncodedEvent::from(&event).copy_with_source(&source.encode_to_vec());
        event.source.get_or_insert(source);
        assert_reads_as(&copy, &event);
    }
}

#[test]
fn parts_are_written_as_their_event_would_be() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..2000 {
        let envelope = event(&mut rng);
        let source = rng.bool().then(|| source(&mut rng));
        let payload: Payload = event(&mut rng).payload;
        let encoded_source = source.as_ref().map(Message::encode_to_vec);
        let parts = EventParts {
            envelope: &envelope,
            source: encoded_source.as_deref(),
            payload: &payload,
        };
        let mut bytes = Vec::new();
        parts.encode(&mut bytes);
        assert_eq!(parts.encoded_len(), bytes.len());

        let whole = Event {
            source: source.or(envelope.source.clone()),
            payload,
            ..envelope
        };
        assert_eq!(bytes, whole.encode_to_vec());
    }
}
