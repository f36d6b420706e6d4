//! The rig of the end-to-end tests: a real broker in a home of its own, and ways to drive it.
//!
//! Tests share no home, socket or port, so they can run side by side. Every helper panics if it
//! fails, and [`until`] turns a wait that would never end into a failure. Start at [`Broker`].

use std::{
    fs::{self, File},
    io::{Read, Write},
    net::TcpStream,
    os::unix::net::UnixStream,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    time::{Duration, Instant},
};

use hookwire_proto::v1::{Decision, Event};
use hookwire_sdk::{Gateway, Home, event_file};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

/// The path of the `hookwire` command.
pub(crate) const HOOKWIRE: &str = env!("CARGO_BIN_EXE_hookwire");
/// The limit on every wait, which is far longer than anything takes, even on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

/// A temporary home, and the broker that may be running in it.
///
/// Dropping this value stops the broker. If the test has failed, the broker's log is printed.
pub(crate) struct Broker {
    pub(crate) home: Home,
    process: Option<Child>,
    _folder: tempfile::TempDir,
}

// Configuring, starting and stopping.
impl Broker {
    /// Makes a home with this configuration, but starts no broker. In the configuration,
    /// `${SCRIPTED}` stands for the path of the scripted sidecar.
    pub(crate) fn configured(config: &str) -> Self {
        // The path of the user's temporary folder may be too long for a socket.
        let folder = tempfile::tempdir_in("/tmp").unwrap();
        let broker = Self {
            home: Home::at(&folder).unwrap(),
            process: None,
            _folder: folder,
        };
        broker.configure(config);
        broker
    }

    /// Makes a home with this configuration, and starts a broker in it.
    pub(crate) fn ready(config: &str) -> Self {
        let mut broker = Self::configured(config);
        broker.start();
        broker
    }

    /// Replaces the configuration file. Unless `config` sets budgets, tool calls get a long one, so
    /// that a busy machine cannot fail a test.
    pub(crate) fn configure(&self, config: &str) {
        let budgets = if config.contains("budgets:") {
            ""
        } else {
            "budgets: {pre_tool_call: 60s}\n"
        };
        let text = format!("version: 1\n{budgets}{config}");
        fs::write(self.home.config_file(), text).unwrap();
    }

    /// Replaces the configuration file, and returns what `hookwire reload` prints.
    pub(crate) fn reload(&self, config: &str) -> String {
        self.configure(config);
        self.succeeds(&["reload"])
    }

    /// Starts the broker, and waits only until it listens or has ended.
    pub(crate) fn spawn(&mut self) {
        self.spawn_with(&["serve"]);
    }

    /// Does the same, with these arguments.
    pub(crate) fn spawn_with(&mut self, args: &[&str]) {
        let log = File::options()
            .append(true)
            .create(true)
            .open(self.path("broker.log"))
            .unwrap();
        self.process = Some(
            self.command(args)
                .env(
                    "HOOKWIRE_LOG",
                    "info,hookwire_server::services::publishing=debug",
                )
                .stderr(log)
                .spawn()
                .unwrap(),
        );

        let socket = self.home.socket("admin");
        until("the broker listens", || {
            self.has_ended() || UnixStream::connect(&socket).is_ok()
        });
    }

    /// Starts the broker, and waits until it is ready.
    pub(crate) fn start(&mut self) {
        self.spawn();
        self.succeeds(&["status", "--wait", "60s"]);
    }

    /// Sends the broker a signal, and waits for it to exit.
    pub(crate) fn end(&mut self, with: Signal) -> ExitStatus {
        signal(self.pid(), with);
        until("the broker ends", || self.has_ended());
        self.process.take().unwrap().wait().unwrap()
    }

    pub(crate) fn pid(&self) -> u32 {
        self.process.as_ref().unwrap().id()
    }

    fn has_ended(&mut self) -> bool {
        let process = self.process.as_mut().unwrap();
        process.try_wait().unwrap().is_some()
    }
}

// Running commands and sending events.
impl Broker {
    /// The `hookwire` command, set up to use this home.
    ///
    /// `MARKER` stands for a secret in the broker's own environment.
    pub(crate) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(HOOKWIRE);
        command
            .args(args)
            .envs(self.homes())
            .env("SCRIPTED", scripted())
            .env("MARKER", "m4rk3r")
            .current_dir(self.home.path());
        command
    }

    /// The variables that keep a command away from the hosts of whoever runs the tests.
    pub(crate) fn homes(&self) -> [(&'static str, PathBuf); 5] {
        [
            ("HOOKWIRE_HOME", self.home.path().to_owned()),
            ("HERMES_HOME", self.path("hermes")),
            ("CLAUDE_CONFIG_DIR", self.path(".claude")),
            ("CODEX_HOME", self.path(".codex")),
            ("GEMINI_CLI_HOME", self.home.path().to_owned()),
        ]
    }

    /// Runs a command that must succeed, and returns its standard output.
    pub(crate) fn succeeds(&self, args: &[&str]) -> String {
        let output = self.command(args).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success(), "{args:?}: {stderr}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Runs a command that must exit with code 1, and returns its standard error.
    pub(crate) fn fails(&self, args: &[&str]) -> String {
        let output = self.command(args).output().unwrap();
        assert_eq!(output.status.code(), Some(1), "{args:?}");
        String::from_utf8(output.stderr).unwrap()
    }

    /// Sends one event with `hookwire emit`, and returns the JSON that it prints.
    pub(crate) fn emit(&self, hook: &str, profile: &str, payload: Value) -> Value {
        let payload = payload.to_string();
        let args = [
            "emit",
            hook,
            "--profile",
            profile,
            "--json",
            "--payload",
            &payload,
        ];
        self.succeeds(&args).parse().unwrap()
    }

    /// Emits a `terminal` call with these arguments.
    pub(crate) fn call(&self, profile: &str, args: Value) -> Value {
        self.emit("pre_tool_call", profile, terminal(args))
    }

    /// Connects the SDK's gateway client.
    pub(crate) async fn gateway(&self) -> Gateway {
        Gateway::builder(self.home.clone()).connect().await
    }
}

// Seeing what has happened.
impl Broker {
    /// The path of a file in the home.
    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// What `hookwire status --json` prints.
    pub(crate) fn status(&self) -> Value {
        self.succeeds(&["status", "--json"]).parse().unwrap()
    }

    /// The status of one plugin in one profile.
    pub(crate) fn plugin(&self, profile: &str, plugin: &str) -> Value {
        let status = self.status();
        let profile = find_by_name(&status["profiles"], profile);
        find_by_name(&profile["plugins"], plugin).clone()
    }

    pub(crate) fn plugin_pid(&self, profile: &str, plugin: &str) -> u32 {
        self.plugin(profile, plugin)["pid"].as_u64().unwrap() as u32
    }

    /// The address on which a service listens.
    pub(crate) fn listener(&self, service: &str) -> String {
        let status = self.status();
        status["listeners"][service].as_str().unwrap().to_owned()
    }

    /// Requests `path` from the HTTP listener, and returns the response with its headers.
    pub(crate) fn get(&self, path: &str) -> String {
        let mut stream = TcpStream::connect(self.listener("http")).unwrap();
        let request = format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n");
        stream.write_all(request.as_bytes()).unwrap();

        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        response
    }

    /// All that the brokers of this home have logged so far.
    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.path("broker.log")).unwrap_or_default()
    }

    /// Waits for a line of the log that has all these words.
    pub(crate) fn logs(&self, words: &[&str]) {
        let has_all_words = |line: &str| words.iter().all(|word| line.contains(word));
        until(&format!("the log says {words:?}"), || {
            self.log().lines().any(has_all_words)
        });
    }

    /// Parses the lines of a file in a plugin's data folder. An unfinished last line is left out,
    /// because the plugin may still be writing it.
    pub(crate) fn lines(&self, profile: &str, plugin: &str, file: &str) -> Vec<Value> {
        let path = self.home.data_dir().join(plugin).join(profile).join(file);
        let text = fs::read_to_string(path).unwrap_or_default();
        text.split_inclusive('\n')
            .filter(|line| line.ends_with('\n'))
            .map(|line| line.parse().unwrap())
            .collect()
    }

    /// Waits until an observer has an empty queue and has written at least `count` lines, and
    /// returns its lines.
    pub(crate) fn observed(&self, profile: &str, plugin: &str, count: usize) -> Vec<Value> {
        let lines = || self.lines(profile, plugin, "events.jsonl");
        until("the observer catches up", || {
            self.plugin(profile, plugin)["queued"] == 0 && lines().len() >= count
        });
        lines()
    }
}

impl Drop for Broker {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = hookwire_proto::wire::cut(self.log(), 5000);
            eprintln!("the broker's log:\n{log}");
        }
        if self.process.is_some() {
            // The test may have left the broker stopped, and then it could not handle SIGTERM.
            signal(self.pid(), Signal::CONT);
            self.end(Signal::TERM);
        }
    }
}

fn find_by_name<'a>(list: &'a Value, name: &str) -> &'a Value {
    let entries = list.as_array().unwrap();
    entries.iter().find(|entry| entry["name"] == name).unwrap()
}

/// The path of the scripted sidecar, whose source is `tests/sidecars/scripted.rs`.
pub(crate) fn scripted() -> PathBuf {
    Path::new(HOOKWIRE).with_file_name("examples/scripted")
}

/// A configuration whose profile `work` has one scripted plugin, `guard`.
///
/// Both arguments are YAML keys. `subscription` is added to the guard's veto on `pre_tool_call`,
/// and `plugin` to the guard's own entry.
pub(crate) fn guarded(subscription: &str, plugin: &str) -> String {
    let hooks = format!("{{pre_tool_call: {{role: veto, {subscription}}}}}");
    format!(
        "plugins: {{guard: {{command: ['${{SCRIPTED}}'], hooks: {hooks}, {plugin}}}}}\n\
         profiles: {{work: {{plugins: [guard]}}}}\n"
    )
}

/// The payload of a call of the tool `terminal`.
pub(crate) fn terminal(args: Value) -> Value {
    json!({"tool_name": "terminal", "session_id": "s1", "args": args})
}

/// Fires a hook through the SDK's gateway client.
pub(crate) async fn fire(gateway: &Gateway, hook: &str, profile: &str, payload: Value) -> Decision {
    let payload = event_file::read_payload(payload.to_string().as_bytes()).unwrap();
    let mut event = Event::new(hook, profile);
    event.take_ids_from(&payload);
    gateway.fire(event, &payload).await
}

/// Fires a `terminal` call with these arguments through the SDK's gateway client.
pub(crate) async fn call(gateway: &Gateway, profile: &str, args: Value) -> Decision {
    fire(gateway, "pre_tool_call", profile, terminal(args)).await
}

/// A child process, which is killed when this value is dropped.
pub(crate) struct Running(pub(crate) Child);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Sends a signal. SIGSTOP takes effect only a moment later, so for that signal the function waits
/// until the process has stopped.
pub(crate) fn signal(pid: u32, signal: Signal) {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal).unwrap();
    if signal == Signal::STOP {
        until("the process stops", || process_state(pid) == Some('T'));
    }
}

/// Whether a process exists. A zombie does not count, because in a container there may be nobody to
/// reap it.
pub(crate) fn is_running(pid: u32) -> bool {
    process_state(pid).is_some_and(|state| state != 'Z')
}

/// The letter by which `ps` gives the state of a process, or `None` if there is no such process.
fn process_state(pid: u32) -> Option<char> {
    let output = Command::new("ps")
        .args(["-o", "stat=", "-p", &pid.to_string()])
        .output()
        .unwrap();
    let printed = String::from_utf8(output.stdout).unwrap();
    printed.trim().chars().next()
}

/// Waits for a script to write its process id to this file, and returns the id.
pub(crate) fn pid_in(path: &Path) -> u32 {
    let read = || fs::read_to_string(path).ok()?.trim().parse().ok();
    until("the script writes its pid", || read().is_some());
    read().unwrap()
}

/// Polls until `condition` holds. `what` completes the message "gave up waiting until ...".
#[track_caller]
pub(crate) fn until(what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Returns the path of a bundled recording, and its events.
pub(crate) fn recording(name: &str) -> (String, Vec<Value>) {
    let path = format!("{}/recordings/{name}.jsonl.gz", env!("CARGO_MANIFEST_DIR"));
    let text = decompress(Path::new(&path));
    let events = text.lines().map(|line| line.parse().unwrap()).collect();
    (path, events)
}

/// Reads a `.gz` file, or else the `.xz` file of the same name. The long recording is kept as xz,
/// because it repeats itself at distances beyond gzip's window.
fn decompress(gzip_path: &Path) -> String {
    let mut bytes = Vec::new();
    if let Ok(file) = File::open(gzip_path) {
        let mut decoder = flate2::read::GzDecoder::new(file);
        decoder.read_to_end(&mut bytes).unwrap();
    } else {
        let compressed = fs::read(gzip_path.with_extension("xz")).unwrap();
        lzma_rs::xz_decompress(&mut compressed.as_slice(), &mut bytes).unwrap();
    }
    String::from_utf8(bytes).unwrap()
}

/// Picks one field out of each line by its JSON pointer. A line that lacks the field gives `null`.
pub(crate) fn column(lines: &[Value], pointer: &str) -> Vec<Value> {
    lines
        .iter()
        .map(|line| line.pointer(pointer).cloned().unwrap_or_default())
        .collect()
}

/// Stands in for a full disk: the process cannot write beyond `bytes` in any file. `None` ends that.
pub(crate) fn limit_file_size(pid: u32, bytes: Option<u64>) {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    let limit = Rlimit {
        current: bytes,
        maximum: None,
    };
    prlimit(Pid::from_raw(pid.cast_signed()), Resource::Fsize, limit).unwrap();
}
