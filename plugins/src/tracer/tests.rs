//! Runs the whole tracer against a backend on loopback, and checks its `config`.

use std::io::Read;

use hookwire_sdk::Harness;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::TcpListener,
};

use super::*;

/// Answers one request with `status`, and returns the request's body as text.
async fn answer(backend: &TcpListener, status: &str) -> String {
    let mut stream = BufReader::new(backend.accept().await.unwrap().0);
    let mut body = Vec::new();
    let mut line = String::new();
    while line != "\r\n" {
        line.clear();
        assert_ne!(stream.read_line(&mut line).await.unwrap(), 0);
        if let Some(length) = line.strip_prefix("content-length:") {
            body.resize(length.trim().parse().unwrap(), 0);
        }
    }
    stream.read_exact(&mut body).await.unwrap();
    let response = format!("HTTP/1.1 {status}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
    stream.write_all(response.as_bytes()).await.unwrap();

    let mut spans = Vec::new();
    let mut gzip = flate2::read::GzDecoder::new(body.as_slice());
    gzip.read_to_end(&mut spans).unwrap();
    String::from_utf8_lossy(&spans).into_owned()
}

#[tokio::test]
async fn changed_settings_take_over_the_open_turn_and_the_waiting_spans() {
    let plugin = plugin();
    let welcome = |backend: &TcpListener| {
        let endpoint = format!("http://{}", backend.local_addr().unwrap());
        let harness = Harness::new(plugin.clone()).config(json!({"otlp": {"endpoint": endpoint}}));
        harness.welcome();
        harness
    };
    let old = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let new = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let ids = r#""session_id": "s", "turn_id": "t""#;
    let huge = "9".repeat(400);

    let harness = welcome(&old);
    let start = format!(r#"{{{ids}, "user_message": "the question"}}"#);
    harness.observe("pre_llm_call", start).await.unwrap();
    let tool = format!(r#"{{{ids}, "tool_name": "calc", "args": {{"n": {huge}}}}}"#);
    harness.observe("post_tool_call", tool).await.unwrap();
    answer(&old, "503 Service Unavailable").await;

    let harness = welcome(&new);
    assert!(answer(&new, "200 OK").await.contains(&huge));
    let end = harness.observe_held("on_session_end", format!("{{{ids}}}"));
    let (acknowledged, root) = tokio::join!(end, answer(&new, "200 OK"));
    acknowledged.unwrap();
    assert!(root.contains("the question"));
}

#[test]
fn a_setting_of_the_wrong_type_is_named_and_not_quoted() {
    for (config, pointer) in [
        (
            json!({"otlp": {"headers": "key=7357, expected 7357"}}),
            "/otlp/headers",
        ),
        (
            json!({"otlp": {"headers": {"key": 7357}}}),
            "/otlp/headers/key",
        ),
        (json!({"langfuse": "sk-lf-7357"}), "/langfuse"),
    ] {
        let mistake = check(&config).unwrap_err().remove(0);
        assert_eq!(mistake.pointer, pointer);

        // A tracer that the broker did not launch gets its `config` unchecked.
        let harness = Harness::new(plugin()).config(config);
        harness.welcome();
        for message in [mistake.message, harness.problem().unwrap()] {
            assert!(!message.contains("7357"), "{message}");
        }
    }
}
