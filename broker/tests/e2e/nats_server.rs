//! Runs real `nats-server` processes on loopback. A server keeps its port and its data across a
//! restart, and never outlives its test.
//!
//! The store's unit tests include this file too, so it must not use the other modules here.

use std::{
    fs,
    net::{TcpListener, TcpStream, UdpSocket},
    path::Path,
    process::{Child, Command, Stdio},
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

/// Finds a TCP port that is free, and that no running test process has been given.
///
/// The port lies below the system's range for outgoing connections, so that nothing takes it while
/// its server is down. The UDP port of the same number serves as a lock until the process ends.
pub(crate) fn free_port() -> u16 {
    for port in 10_000..30_000 {
        let address = ("127.0.0.1", port);
        if let Ok(lock) = UdpSocket::bind(address)
            && TcpListener::bind(address).is_ok()
        {
            std::mem::forget(lock);
            return port;
        }
    }
    panic!("no port is free");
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
