//! Real `nats-server` processes on loopback. The store's own tests use this too.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    path::Path,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU16, Ordering},
    time::{Duration, Instant},
};

/// Below the system's range for outgoing connections, so that nothing takes it while its server is down.
pub(crate) fn free_port() -> u16 {
    static TAKEN: AtomicU16 = AtomicU16::new(0);
    let next =
        || 10_000 + (std::process::id() % 300) as u16 * 64 + TAKEN.fetch_add(1, Ordering::Relaxed);
    std::iter::repeat_with(next)
        .find(|&port| TcpListener::bind(("127.0.0.1", port)).is_ok())
        .expect("a port is free")
}

pub(crate) struct NatsServer {
    pub(crate) url: String,
    port: u16,
    process: Option<Child>,
    folder: tempfile::TempDir,
}

impl NatsServer {
    /// With more of a NATS configuration.
    pub(crate) fn start(config: &str) -> Self {
        let (port, folder) = (free_port(), tempfile::tempdir().expect("there is room"));
        let common = format!(
            "listen: 127.0.0.1:{port}\nserver_name: n{port}\njetstream {{store_dir: data, max_file_store: 1TB}}"
        );
        fs::write(
            folder.path().join("nats.conf"),
            format!("{common}\n{config}"),
        )
        .expect("there is room");
        let mut server = Self {
            url: format!("nats://127.0.0.1:{port}"),
            port,
            process: None,
            folder,
        };
        server.restart();
        server
    }

    pub(crate) fn restart(&mut self) {
        self.kill();
        let debians = Path::new("/usr/sbin/nats-server");
        let mut command = Command::new(if debians.exists() {
            debians
        } else {
            Path::new("nats-server")
        });
        command
            .args(["--config", "nats.conf"])
            .current_dir(&self.folder)
            .stderr(Stdio::null());
        self.process = Some(command.spawn().expect("these tests need nats-server"));
        let started = Instant::now();
        while TcpStream::connect(("127.0.0.1", self.port)).is_err() {
            assert!(
                started.elapsed() < Duration::from_secs(60),
                "nats-server does not listen"
            );
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    pub(crate) fn kill(&mut self) {
        self.process
            .take()
            .into_iter()
            .for_each(|mut it| _ = it.kill().and_then(|()| it.wait()).expect("it is ours"));
    }
}

impl Drop for NatsServer {
    fn drop(&mut self) {
        self.kill();
    }
}
