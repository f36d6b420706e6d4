//! Tests the broker under a service manager. The test plays the manager: it holds the socket, and
//! starts each broker on it.

use std::{
    os::{
        fd::OwnedFd,
        unix::net::{UnixDatagram, UnixListener},
    },
    process::Command,
    sync::atomic::{AtomicBool, AtomicU64, Ordering},
};

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

/// Slower to start than its deadline allows for, but well within the budget.
const CONFIG: &str = "plugins:
  guard: {command: [sh, -c, 'sleep 1.1; exec $$0', '${SCRIPTED}'], hooks: {pre_tool_call: {role: veto, deadline: 1s}}}
profiles: {work: {plugins: [guard]}}";

fn with_home(broker: &Broker, program: &str) -> Command {
    let mut command = Command::new(program);
    command
        .env("HOOKWIRE_HOME", broker.home.path())
        .env("SCRIPTED", scripted());
    command.stderr(
        std::fs::File::options()
            .append(true)
            .create(true)
            .open(broker.path("broker.log"))
            .unwrap(),
    );
    command
}

/// Receives the broker's next notification to the service manager.
fn hear(notifications: &UnixDatagram) -> String {
    let mut words = [0; 64];
    let length = notifications.recv(&mut words).unwrap();
    String::from_utf8_lossy(&words[..length]).trim().to_owned()
}

#[test]
fn restarts_on_a_held_socket_pass_no_forbidden_call_and_block_no_harmless_one() {
    let broker = Broker::configured(CONFIG);
    std::fs::create_dir(broker.home.run_dir()).unwrap();
    let socket = UnixListener::bind(broker.home.socket("gateway")).unwrap();
    let notifications = UnixDatagram::bind(broker.path("notify")).unwrap();
    notifications.set_read_timeout(Some(PATIENCE)).unwrap();
    let start = || {
        let mut shell = with_home(&broker, "sh");
        shell.args([
            "-c",
            r#"LISTEN_PID=$$ LISTEN_FDS=1 exec "$0" serve 3<&0 </dev/null"#,
            HOOKWIRE,
        ]);
        let started = shell
            .env("NOTIFY_SOCKET", broker.path("notify"))
            .stdin(OwnedFd::from(socket.try_clone().unwrap()))
            .spawn();
        let running = Running(started.unwrap());
        assert_eq!(hear(&notifications), "READY=1");
        running
    };

    let mut running = start();
    let is_over = AtomicBool::new(false);
    let pairs = AtomicU64::new(0);
    let traffic = async {
        let gateway = broker.gateway().await;
        while !is_over.load(Ordering::Relaxed) {
            let harmless = call(&gateway, "work", json!({})).await;
            assert!(!harmless.is_block(), "{}", harmless.message);
            assert_eq!(
                call(&gateway, "work", json!({"script": {"block": "No."}}))
                    .await
                    .message,
                "No."
            );
            pairs.fetch_add(1, Ordering::Relaxed);
        }
    };
    std::thread::scope(|scope| {
        let traffic = scope.spawn(|| tokio::runtime::Runtime::new().unwrap().block_on(traffic));
        let _end_traffic = scopeguard::guard((), |()| is_over.store(true, Ordering::Relaxed));
        for end in [
            Some(Signal::TERM),
            Some(Signal::KILL),
            Some(Signal::TERM),
            None,
        ] {
            let before = pairs.load(Ordering::Relaxed);
            until("calls are answered", || {
                traffic.is_finished() || pairs.load(Ordering::Relaxed) > before + 20
            });
            let Some(end) = end else { break };
            signal(running.0.id(), end);
            running.0.wait().unwrap();
            assert!(end == Signal::KILL || hear(&notifications) == "STOPPING=1");
            running = start();
        }
    });
}

#[test]
fn systemds_own_activator_starts_it_at_the_first_call() {
    let broker = Broker::configured(&guarded("deadline: 30s", "config: {block: No.}"));
    std::fs::create_dir(broker.home.run_dir()).unwrap();
    let mut activator = with_home(&broker, "systemd-socket-activate");
    for service in ["admin", "plugin", "gateway"] {
        activator.arg("--listen").arg(broker.home.socket(service));
    }
    let activated = activator
        .args([
            "--setenv=HOOKWIRE_HOME",
            "--setenv=SCRIPTED",
            HOOKWIRE,
            "serve",
        ])
        .spawn();
    let _running = Running(activated.expect("this test needs systemd-socket-activate"));
    until("it listens", || broker.home.socket("gateway").exists());
    broker.succeeds(&["status", "--wait", "60s"]);
    assert_eq!(broker.call("work", json!({}))["message"], "No.");
}
