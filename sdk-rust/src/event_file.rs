//! The event file: JSON Lines, as the `jsonl` plugin writes them and `hookwire replay` reads them.
//!
//! Each event or gap is exactly one line, and a payload's numbers and strings keep their exact text
//! on the way out and back in.

mod read;
mod recorded;
mod write;

pub use read::{Unreadable, read_line, read_payload, read_verdict};
pub use recorded::read_recorded_line;
pub use write::{event_line, gap_line};

/// The version in each line's `format` key. A line without that key is of version 1.
pub const FORMAT: u32 = 1;

#[cfg(test)]
mod tests {
    use hookwire_proto::v1;
    use serde_json::json;

    use super::{read::read_time, *};

    fn error_of(line: &str) -> String {
        read_line(line.as_bytes()).unwrap_err().to_string()
    }

    #[test]
    fn what_is_written_is_read_back_exactly() {
        let event = v1::Event {
            time_unix_nano: 1_798_189_445_924_858_601,
            session_id: "s\n1".into(),
            tool: "terminal".into(),
            synthetic: true,
            close_reason: "idle".into(),
            omitted_fields: vec!["result".into()],
            payload: [(
                "args".into(),
                r#"{"b": 1.0, "a": 9007199254740993, "c": "\ud800"}"#.into(),
            )]
            .into(),
            ..v1::Event::new("post_tool_call", "work")
        };
        let line = event_line(&event);
        assert_eq!(line.lines().count(), 1);
        assert_eq!(read_line(line.as_bytes()).unwrap(), Some(event));
    }

    #[test]
    fn a_recorded_line_gives_back_its_id_source_and_decision() {
        let step = v1::Step {
            plugin: "rules".into(),
            verdict: v1::Verdict::Ask.into(),
            changed: true,
            duration_micros: 7,
            rule: "r".into(),
            shadow_rules: vec![v1::ShadowRule::default()],
            ..v1::Step::default()
        };
        let decision = v1::Decision {
            verdict: v1::Verdict::Ask.into(),
            message: "Sure?".into(),
            context: Some("c".into()),
            original: Some(r#"{"a": 1.0}"#.into()),
            steps: vec![step],
            ..v1::Decision::default()
        };
        let event = v1::Event {
            id: "e1".into(),
            late: true,
            source: Some(v1::Source {
                cwd: "/srv".into(),
                labels: [("host".into(), "hermes".into())].into(),
                ..v1::Source::default()
            }),
            decision: Some(Box::new(decision)),
            ..v1::Event::new("pre_tool_call", "work")
        };
        let line = event_line(&event);
        assert_eq!(read_recorded_line(line.as_bytes()).unwrap(), Some(event));
        let odd = r#"{"hook": "h", "id": 7, "source": "x", "decision": {"verdict": "BLOCK", "steps": 1}}"#;
        let event = read_recorded_line(odd.as_bytes()).unwrap().unwrap();
        assert!(event.decision.unwrap().is_block());
    }

    #[test]
    fn absent_ids_come_from_the_payload() {
        let line = "\u{feff}{\"hook\": \"h\", \"turn_id\": \"mine\", \"new\": 1, \"payload\": {\"session_id\": \"s\", \
                    \"turn_id\": \"theirs\", \"tool_call_id\": null, \"tool_name\": \"t\"}}\r\n";
        let event = read_line(line.as_bytes()).unwrap().unwrap();
        assert_eq!(
            [event.session_id, event.turn_id, event.call_id, event.tool],
            ["s", "mine", "", "t"]
        );
    }

    #[test]
    fn a_time_may_have_an_offset_or_be_in_seconds() {
        for time in [json!("1970-01-01T02:00:07+02:00"), json!(7)] {
            assert_eq!(read_time(&time).unwrap(), 7_000_000_000);
        }
        assert!(error_of(r#"{"hook": "h", "time": "yesterday"}"#).contains("\"time\""));
    }

    #[test]
    fn gaps_and_blank_lines_are_skipped() {
        assert_eq!(
            read_line(gap_line(&v1::Gap::default()).as_bytes()).unwrap(),
            None
        );
        assert_eq!(read_line(b" \r\n").unwrap(), None);
    }

    #[test]
    fn a_bad_line_says_what_is_wrong() {
        assert!(error_of("[1]").contains("not a JSON object"));
        assert!(error_of("{}").contains("no \"hook\""));
        assert!(error_of(r#"{"hook": "h", "format": 2}"#).contains("upgrade"));
        assert!(
            error_of(r#"{"hook": "h", "payload": 3}"#)
                .contains("payload that is not a JSON object")
        );
        assert!(error_of(r#"{"hook": "h""#).contains("at column 12"));
        for line in [
            r#"{"hook": "h", "payload": {"args": 1, "\u0061rgs": 2}}"#,
            r#"{"hook": "h", "payload": {}, "payload": {}}"#,
        ] {
            assert!(error_of(line).contains("duplicate field"));
        }
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        assert!(
            error_of(&format!(r#"{{"hook": "h", "payload": {{"a": {deep}}}}}"#))
                .contains("100 levels")
        );
    }
}
