//! A broker in a home of its own.

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Output},
    time::{Duration, Instant},
};

use hookwire_proto::v1::{Decision, Event};
use hookwire_sdk::{Gateway, Home, event_file};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

pub(crate) const HOOKWIRE: &str = env!("CARGO_BIN_EXE_hookwire");
/// Far longer than anything takes, even on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Broker {
    pub(crate) home: Home,
    process: Option<Child>,
    _folder: tempfile::TempDir,
}

impl Broker {
    /// A home with this configuration. In it, `${SCRIPTED}` is the scripted sidecar.
    pub(crate) fn configured(config: &str) -> Self {
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let broker = Self {
            home: Home::at(&folder).unwrap(),
            process: None,
            _folder: folder,
        };
        broker.configure(config);
        broker
    }

    pub(crate) fn configure(&self, config: &str) {
        let budgets = if config.contains("budgets:") {
            ""
        } else {
            "budgets: {pre_tool_call: 60s}\n"
        };
        fs::write(
            self.home.config_file(),
            format!("version: 1\n{budgets}{config}"),
        )
        .unwrap();
    }

    pub(crate) fn ready(config: &str) -> Self {
        let mut broker = Self::configured(config);
        broker.start();
        broker
    }

    /// Starts it, and waits only until it answers.
    pub(crate) fn spawn(&mut self) {
        let log = File::options()
            .append(true)
            .create(true)
            .open(self.path("broker.log"))
            .unwrap();
        self.process = Some(
            self.command(&["serve"])
                .env("HOOKWIRE_LOG", "info,hookwire::ingress::gateway=debug")
                .stderr(log)
                .spawn()
                .unwrap(),
        );
        let mut has_ended = || self.process.as_mut().unwrap().try_wait().unwrap().is_some();
        let socket = self.home.socket("admin");
        until("the broker listens", || {
            has_ended() || std::os::unix::net::UnixStream::connect(&socket).is_ok()
        });
    }

    pub(crate) fn start(&mut self) {
        self.spawn();
        self.succeeds(&["status", "--wait", "60s"]);
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    pub(crate) fn end(&mut self, with: Signal) -> ExitStatus {
        signal(self.pid(), with);
        until("the broker ends", || {
            self.process.as_mut().unwrap().try_wait().unwrap().is_some()
        });
        self.process.take().unwrap().wait().unwrap()
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(HOOKWIRE);

        command
            .args(args)
            .env("HOOKWIRE_HOME", self.home.path())
            .env("SCRIPTED", scripted())
            .env("MARKER", "m4rk3r");
        command
            .env("HERMES_HOME", self.path("hermes"))
            .current_dir(self.home.path());
        command
    }

    /// Its standard output.
    pub(crate) fn succeeds(&self, args: &[&str]) -> String {
        let Output {
            status,
            stdout,
            stderr,
        } = self.command(args).output().unwrap();
        assert!(
            status.success(),
            "{args:?}: {}",
            String::from_utf8_lossy(&stderr)
        );
        String::from_utf8(stdout).unwrap()
    }

    /// Its standard error.
    pub(crate) fn fails(&self, args: &[&str]) -> String {
        let Output { status, stderr, .. } = self.command(args).output().unwrap();
        assert_eq!(status.code(), Some(1), "{args:?}");
        String::from_utf8(stderr).unwrap()
    }

    pub(crate) fn emit(&self, hook: &str, profile: &str, payload: Value) -> Value {
        self.succeeds(&[
            "emit",
            hook,
            "--profile",
            profile,
            "--json",
            "--payload",
            &payload.to_string(),
        ])
        .parse()
        .unwrap()
    }

    /// Emits a `terminal` call with these arguments.
    pub(crate) fn call(&self, profile: &str, args: Value) -> Value {
        self.emit("pre_tool_call", profile, terminal(args))
    }

    pub(crate) fn status(&self) -> Value {
        self.succeeds(&["status", "--json"]).parse().unwrap()
    }

    pub(crate) fn plugin(&self, profile: &str, plugin: &str) -> Value {
        let named = |list: &Value, name: &str| {
            list.as_array()
                .unwrap()
                .iter()
                .find(|it| it["name"] == name)
                .unwrap()
                .clone()
        };
        named(
            &named(&self.status()["profiles"], profile)["plugins"],
            plugin,
        )
    }

    pub(crate) fn listener(&self, service: &str) -> String {
        self.status()["listeners"][service]
            .as_str()
            .unwrap()
            .to_owned()
    }

    pub(crate) fn reload(&self, config: &str) -> String {
        self.configure(config);
        self.succeeds(&["reload"])
    }

    /// A whole HTTP response.
    pub(crate) fn get(&self, path: &str) -> String {
        let (mut stream, mut response) = (
            std::net::TcpStream::connect(self.listener("http")).unwrap(),
            String::new(),
        );
        std::io::Write::write_all(
            &mut stream,
            format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n").as_bytes(),
        )
        .unwrap();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    /// Waits for a line of the log that has all these words.
    pub(crate) fn logs(&self, words: &[&str]) {
        until(&format!("the log says {words:?}"), || {
            self.log()
                .lines()
                .any(|line| words.iter().all(|it| line.contains(it)))
        });
    }

    pub(crate) fn plugin_pid(&self, profile: &str, plugin: &str) -> u32 {
        self.plugin(profile, plugin)["pid"].as_u64().unwrap() as u32
    }

    pub(crate) async fn gateway(&self) -> Gateway {
        Gateway::builder(self.home.clone()).connect().await
    }

    /// The whole lines of a file in a plugin's data folder.
    pub(crate) fn lines(&self, profile: &str, plugin: &str, file: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.home.data_dir().join(plugin).join(profile).join(file))
            .unwrap_or_default();
        text.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| line.parse().unwrap())
            .collect()
    }

    /// What an observer has written, once it has at least `count` lines and nothing is queued for it.
    pub(crate) fn observed(&self, profile: &str, plugin: &str, count: usize) -> Vec<Value> {
        let lines = || self.lines(profile, plugin, "events.jsonl");
        until("the observer catches up", || {
            self.plugin(profile, plugin)["queued"] == 0 && lines().len() >= count
        });
        lines()
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.path("broker.log")).unwrap_or_default()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "the broker's log:\n{}",
                hookwire_proto::wire::cut(self.log(), 5000)
            );
        }
        if self.process.is_some() {
            signal(self.pid(), Signal::CONT);
            self.end(Signal::TERM);
        }
    }
}

pub(crate) fn scripted() -> PathBuf {
    Path::new(HOOKWIRE).with_file_name("examples/scripted")
}

/// A process that is killed when this is dropped.
pub(crate) struct Running(pub(crate) Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

pub(crate) fn terminal(args: Value) -> Value {
    json!({"tool_name": "terminal", "session_id": "s1", "args": args})
}

pub(crate) async fn fire(gateway: &Gateway, hook: &str, profile: &str, payload: Value) -> Decision {
    let (mut event, payload) = (
        Event::new(hook, profile),
        event_file::read_payload(payload.to_string().as_bytes()).unwrap(),
    );
    event.take_ids_from(&payload);
    gateway.fire(event, &payload).await
}

pub(crate) async fn call(gateway: &Gateway, profile: &str, args: Value) -> Decision {
    fire(gateway, "pre_tool_call", profile, terminal(args)).await
}

pub(crate) fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
    if signal == Signal::STOP {
        until("the process stops", || state(pid).starts_with('T'));
    }
}

fn state(pid: u32) -> String {
    let listed = Command::new("ps")
        .args(["-o", "stat=", "-p", &pid.to_string()])
        .output()
        .unwrap();
    String::from_utf8(listed.stdout).unwrap().trim().to_owned()
}

/// A zombie does not count: in a container, nobody may be there to reap it.
pub(crate) fn is_running(pid: u32) -> bool {
    !matches!(state(pid).chars().next(), None | Some('Z'))
}

/// The number that a script writes to this file.
pub(crate) fn pid_in(path: &Path) -> u32 {
    let read = || fs::read_to_string(path).ok()?.trim().parse().ok();
    until("the script writes its pid", || read().is_some());
    read().unwrap()
}

#[track_caller]
pub(crate) fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// A bundled recording's path, and its events.
pub(crate) fn recording(name: &str) -> (String, Vec<Value>) {
    let path = format!("{}/recordings/{name}.jsonl.gz", env!("CARGO_MANIFEST_DIR"));
    let mut text = String::new();
    if let Ok(file) = File::open(&path) {
        flate2::read::GzDecoder::new(file)
            .read_to_string(&mut text)
            .unwrap();
    } else {
        // The long recording repeats itself beyond gzip's window.
        let mut bytes = Vec::new();
        lzma_rs::xz_decompress(
            &mut &fs::read(Path::new(&path).with_extension("xz")).unwrap()[..],
            &mut bytes,
        )
        .unwrap();
        text = String::from_utf8(bytes).unwrap();
    }
    (
        path,
        text.lines().map(|line| line.parse().unwrap()).collect(),
    )
}

/// One field of each line, by its JSON pointer.
pub(crate) fn column(lines: &[Value], pointer: &str) -> Vec<Value> {
    lines
        .iter()
        .map(|line| line.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

/// A configuration whose profile `work` has one scripted `guard`, with these keys on its subscription and beside it.
pub(crate) fn guarded(subscription: &str, plugin: &str) -> String {
    format!(
        "plugins: {{guard: {{command: ['${{SCRIPTED}}'], hooks: {{pre_tool_call: {{role: veto, {subscription}}}}}, {plugin}}}}}\n\
         profiles: {{work: {{plugins: [guard]}}}}\n"
    )
}
