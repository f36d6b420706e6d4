//! Runs real `nats-server` processes on loopback. A server keeps its port and its data across a
//! restart, and never outlives its test.
//!
//! The store's unit tests include this file too, so it must not use the other modules here.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    path::Path,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU16, Ordering},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

/// Finds a port that is free, and that this process has not been given before.
///
/// The port lies below the system's range for outgoing connections, so that nothing takes it while
/// its server is down. Each process starts in a block of its own, chosen by its id, so that test
/// runs side by side rarely try the same port.
pub(crate) fn free_port() -> u16 {
    const FIRST_PORT: u16 = 10_000;
    const BLOCKS: u32 = 300;
    const PORTS_PER_BLOCK: u16 = 64;
    static TRIED: AtomicU16 = AtomicU16::new(0);

    let block = (std::process::id() % BLOCKS) as u16;
    loop {
        let port = FIRST_PORT + block * PORTS_PER_BLOCK + TRIED.fetch_add(1, Ordering::Relaxed);
        if TcpListener::bind(("127.0.0.1", port)).is_ok() {
            return port;
        }
    }
}

/// A server with JetStream. Dropping this value kills the server.
pub(crate) struct NatsServer {
    pub(crate) url: String,
    port: u16,
    process: Option<Child>,
    folder: tempfile::TempDir,
}

impl NatsServer {
    /// Starts a server, with `config` added to its configuration file.
    pub(crate) fn start(config: &str) -> Self {
        Self::with_room("1TB", config)
    }

    /// Starts the three servers of a cluster.
    pub(crate) fn cluster() -> [Self; 3] {
        let ports = [(); 3].map(|()| free_port());
        let routes = ports.map(|port| format!("nats://127.0.0.1:{port}"));
        let routes = routes.join(", ");
        ports.map(|port| {
            Self::start(&format!(
                "cluster {{name: c, listen: 127.0.0.1:{port}, routes: [{routes}]}}"
            ))
        })
    }

    /// Starts a server whose streams may reserve `room` in all.
    pub(crate) fn with_room(room: &str, config: &str) -> Self {
        let port = free_port();
        let folder = tempfile::tempdir().expect("there is room");
        let config = format!(
            "listen: 127.0.0.1:{port}\n\
             server_name: n{port}\n\
             jetstream {{store_dir: data, max_file_store: {room}}}\n\
             {config}"
        );
        fs::write(folder.path().join("nats.conf"), config).expect("there is room");

        let mut server = Self {
            url: format!("nats://127.0.0.1:{port}"),
            port,
            process: None,
            folder,
        };
        server.restart();
        server
    }

    /// Kills the server if it runs, starts it again, and waits until it listens.
    pub(crate) fn restart(&mut self) {
        self.kill();
        let process = Command::new(program())
            .args(["--config", "nats.conf"])
            .current_dir(&self.folder)
            .stderr(Stdio::null())
            .spawn();
        self.process = Some(process.expect("these tests need nats-server"));

        let started = Instant::now();
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            assert!(
                started.elapsed() < Duration::from_secs(60),
                "nats-server does not listen"
            );
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    #[allow(dead_code, reason = "only the store's unit tests freeze a server")]
    pub(crate) fn signal(&self, signal: Signal) {
        let process = self.process.as_ref().expect("the server runs");
        kill_process(Pid::from_child(process), signal).expect("the server is our child");
        // The server's threads may go on for a moment after SIGSTOP has been sent.
        if signal == Signal::STOP {
            waitpid(Some(Pid::from_child(process)), WaitOptions::UNTRACED)
                .expect("the server is our child");
        }
    }

    /// Kills the server, has a shell command change its folder `data`, and starts the server again.
    #[allow(
        dead_code,
        reason = "only the store's unit tests change a server's files"
    )]
    pub(crate) fn restart_after(&mut self, command: &str) {
        self.kill();
        let mut shell = Command::new("sh");
        let status = shell
            .args(["-c", command])
            .current_dir(&self.folder)
            .status();
        assert!(status.expect("there is a shell").success());
        self.restart();
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().expect("the server is our child");
            process.wait().expect("the server is our child");
        }
    }
}

/// Debian installs the server in a folder that is only on root's PATH.
fn program() -> &'static Path {
    let debian_path = Path::new("/usr/sbin/nats-server");
    if debian_path.exists() {
        debian_path
    } else {
        Path::new("nats-server")
    }
}

impl Drop for NatsServer {
    fn drop(&mut self) {
        self.kill();
    }
}
