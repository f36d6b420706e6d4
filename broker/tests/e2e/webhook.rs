//! The `webhook` builtin behind a real broker, with a receiver on loopback.

use std::{
    collections::{BTreeMap, VecDeque},
    fs,
    io::{BufRead, BufReader, Read, Write},
    net::{TcpListener, TcpStream},
    process::Command,
    sync::Arc,
};

use parking_lot::Mutex;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    doctor::doctor,
    history::{command, replay},
    support::*,
};

#[derive(Clone)]
struct Request {
    headers: BTreeMap<String, String>,
    body: String,
    status: u16,
}

/// Answers with the statuses of its script, and then with 200.
#[derive(Clone)]
struct Receiver {
    url: String,
    script: Arc<Mutex<VecDeque<u16>>>,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Receiver {
    fn start(script: &[u16]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self {
            url: format!("http://{}/s3cr3t-path", listener.local_addr().unwrap()),
            script: Arc::new(Mutex::new(script.iter().copied().collect())),
            requests: Arc::default(),
        };
        let serving = receiver.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming() {
                // A sender that is killed leaves a request unfinished.
                drop(serving.answer(stream.unwrap()));
            }
        });
        receiver
    }

    fn answer(&self, mut stream: TcpStream) -> std::io::Result<()> {
        let mut reader = BufReader::new(stream.try_clone()?);
        let mut headers = BTreeMap::new();
        for line in reader.by_ref().lines().skip(1) {
            match line?.split_once(": ") {
                Some((name, value)) => headers.insert(name.to_owned(), value.to_owned()),
                None => break,
            };
        }
        let length = headers
            .get("content-length")
            .ok_or(std::io::ErrorKind::UnexpectedEof)?;
        let mut body = vec![0; length.parse().unwrap()];
        reader.read_exact(&mut body)?;
        let status = self.script.lock().pop_front().unwrap_or(200);
        self.requests.lock().push(Request {
            headers,
            body: String::from_utf8(body).unwrap(),
            status,
        });
        write!(
            stream,
            "HTTP/1.1 {status} X\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
        )
    }

    /// Waits until the bodies that were accepted satisfy `is_enough`, and returns them.
    fn accepted(&self, is_enough: impl Fn(&[Value]) -> bool) -> Vec<Value> {
        let bodies = || -> Vec<Value> {
            let requests = self.requests.lock();
            let accepted = requests.iter().filter(|request| request.status == 200);
            accepted.map(|it| it.body.parse().unwrap()).collect()
        };
        until("the receiver has its messages", || is_enough(&bodies()));
        bodies()
    }
}

fn config(receiver: &Receiver, settings: &str) -> String {
    let url = &receiver.url;
    format!(
        r#"plugins:
  rules:
    builtin: policy
    hooks: {{pre_tool_call: {{role: veto, deadline: 50s}}}}
    config: {{rules: [{{name: no-push, when: 'args.command.contains("push")', block: No pushes.}}]}}
  alerts: {{builtin: webhook, env: {{NO_PROXY: 127.0.0.1}}, config: {{url: '{url}', {settings}}}}}
profiles: {{work: {{plugins: [rules, alerts]}}}}
"#
    )
}

/// Computes a request's signature with OpenSSL.
fn signature(request: &Request, secret_file: &std::path::Path) -> String {
    let Request { headers, body, .. } = request;
    let script = r#"key=$(cut -c7- "$1" | openssl base64 -d -A | od -An -v -tx1 | tr -d ' \n')
        printf %s "$2" | openssl dgst -sha256 -mac HMAC -macopt "hexkey:$key" -binary | openssl base64"#;
    let signed = format!(
        "{}.{}.{body}",
        headers["webhook-id"], headers["webhook-timestamp"]
    );
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-c", script, "sh"])
        .arg(secret_file)
        .arg(signed)
        .output();
    format!(
        "v1,{}",
        String::from_utf8(output.unwrap().stdout).unwrap().trim()
    )
}

#[test]
fn a_block_is_posted_masked_and_signed_and_is_retried_under_one_id() {
    let receiver = Receiver::start(&[500, 404]);
    let broker = Broker::ready(&config(&receiver, r#"when: 'verdict == "block"'"#));
    broker.call("work", json!({"command": "ls"}));
    broker.call("work", json!({"command": "DB_PASSWORD=hunter2 git push"}));

    let [body] = &receiver.accepted(|bodies| !bodies.is_empty())[..] else {
        panic!("the allowed call was posted too");
    };
    assert_eq!(
        body["data"]["payload"]["args"]["command"],
        "DB_PASSWORD=[REDACTED] git push"
    );
    assert_eq!(body["data"]["decision"]["rule"], "no-push");
    assert!(
        body["text"]
            .as_str()
            .unwrap()
            .starts_with("Blocked terminal (no-push) in profile work")
    );
    let requests = receiver.requests.lock().clone();
    assert_eq!(requests.len(), 3);
    for request in &requests {
        assert_eq!(
            request.headers["webhook-id"],
            requests[0].headers["webhook-id"]
        );
        let wanted = signature(request, &broker.path("data/alerts/work/secret"));
        assert_eq!(request.headers["webhook-signature"], wanted);
    }
}

#[test]
fn a_receiver_that_is_away_shows_in_status_and_gets_its_message_after_a_crash() {
    let receiver = Receiver::start(&[503; 10_000]);
    let mut broker = Broker::ready(&config(&receiver, "format: slack"));
    broker.call("work", json!({"command": "push <!channel>"}));
    until("the plugin is degraded", || {
        broker.plugin("work", "alerts")["detail"]
            .as_str()
            .unwrap()
            .contains("answers 503")
    });
    let (code, report) = doctor(&broker);
    assert_eq!(code, Some(1));
    assert!(
        report.contains("problem: work: plugin `alerts` is degraded") && report.contains("503"),
        "{report}"
    );
    assert!(!(report + &broker.succeeds(&["status"]) + &broker.log()).contains("s3cr3t"));

    broker.end(Signal::KILL);
    receiver.script.lock().clear();
    broker.start();
    let bodies = receiver.accepted(|bodies| !bodies.is_empty());
    assert!(
        bodies[0]["text"]
            .as_str()
            .unwrap()
            .contains("push &lt;!channel&gt;")
    );
}

#[test]
fn a_flood_is_summarised_and_its_count_survives_a_crash() {
    let receiver = Receiver::start(&[]);
    let mut broker = Broker::ready(&config(&receiver, "max: 3, within: 1h"));
    replay(&broker, &vec![command("work", "s", "push"); 100], &[]);
    until("each block is sent or counted", || {
        broker.plugin("work", "alerts")["queued"] == 0
    });
    // Only the plugin is killed, since a broker that is killed may deliver events again.
    signal(broker.plugin_pid("work", "alerts"), Signal::KILL);
    broker.end(Signal::TERM);
    broker.configure(&config(&receiver, "max: 3, within: 100ms"));
    broker.start();

    let count = |body: &Value| body["data"]["count"].as_u64().unwrap_or(1);
    let bodies = receiver.accepted(|bodies| bodies.iter().map(count).sum::<u64>() >= 100);
    assert_eq!(
        column(&bodies[..4], "/type"),
        ["pre_tool_call", "pre_tool_call", "pre_tool_call", "summary"]
    );
    assert_eq!(bodies.iter().map(count).sum::<u64>(), 100);
    assert_eq!(
        bodies[3]["data"]["kinds"]["Blocked terminal (no-push)"],
        count(&bodies[3])
    );
}

#[test]
fn refused_messages_count_towards_a_flood_which_does_not_hide_a_bypass() {
    let receiver = Receiver::start(&[400, 400]);
    let broker = Broker::ready(&config(&receiver, "max: 2, within: 1h"));
    replay(&broker, &vec![command("work", "s", "push"); 20], &[]);
    until("each block is refused or counted", || {
        broker.plugin("work", "alerts")["queued"] == 0
    });
    broker.succeeds(&[
        "bypass",
        "rules",
        "--profile",
        "work",
        "--for",
        "10m",
        "--reason",
        "repair",
    ]);

    let has_bypass = |bodies: &[Value]| bodies.iter().any(|it| it["type"] == "on_plugin_bypass");
    let bodies = receiver.accepted(has_bypass);
    assert!(bodies.iter().all(|it| it["type"] != "pre_tool_call"));
}

#[test]
fn a_bypass_a_plugin_that_is_down_and_a_gap_are_reported() {
    let receiver = Receiver::start(&[]);
    let flaky = r#"  flaky:
    command: [sh, -c, 'test ! -e broken && exec "$0"', '${SCRIPTED}']
    hooks: {on_session_start: observe}
    queue: {events: 1}
profiles: {work: {plugins: [flaky, "#;
    let config = config(&receiver, r#"when: 'hook.startsWith("on_plugin_")'"#);
    let broker = Broker::ready(&config.replace("profiles: {work: {plugins: [", flaky));
    let has = |text: &'static str| move |bodies: &[Value]| json!(bodies).to_string().contains(text);

    broker.succeeds(&[
        "bypass",
        "rules",
        "--profile",
        "work",
        "--for",
        "10m",
        "--reason",
        "repair",
    ]);
    receiver.accepted(has(
        r"Plugin rules is bypassed in profile work\nFor 10m: repair",
    ));

    fs::write(broker.path("broken"), "").unwrap();
    signal(broker.plugin_pid("work", "flaky"), Signal::KILL);
    receiver.accepted(has("Plugin flaky is down"));
    for _ in 0..3 {
        broker.emit("on_session_start", "work", json!({}));
    }
    receiver.accepted(has("Plugin flaky has missed events"));
    fs::remove_file(broker.path("broken")).unwrap();
    receiver.accepted(has("Plugin flaky works again"));
    assert_eq!(
        broker.status()["profiles"][0]["last_event_unix_nano"],
        Value::Null
    );
}
