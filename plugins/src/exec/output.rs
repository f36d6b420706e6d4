//! Collects what a script prints, from pipes that may stay open after the script has ended.

use std::{io, os::fd::AsFd};

use hookwire_sdk::proto::wire;
use rustix::io::{Errno, read};
use tokio::{
    io::{AsyncRead, AsyncReadExt, copy, sink},
    process::{ChildStderr, ChildStdout},
    sync::Semaphore,
};

const KEPT_STDERR_BYTES: usize = 4096;
const READ_BYTES: usize = 16 << 10;
/// The most that a pipe can hold.
const MAX_PIPE_BYTES: usize = 1 << 20;

/// How many pipes of processes that scripts have left behind are kept open. Any further such
/// process gets an error if it prints.
static LINGERING_PIPES: Semaphore = Semaphore::const_new(256);

pub(super) struct Output {
    stdout: Pipe<ChildStdout>,
    stderr: Pipe<ChildStderr>,
}

impl Output {
    pub(super) fn new(stdout: ChildStdout, stderr: ChildStderr) -> Self {
        Self {
            stdout: Pipe::new(stdout, wire::MAX_FRAME_BYTES),
            stderr: Pipe::new(stderr, KEPT_STDERR_BYTES),
        }
    }

    /// Reads both pipes until they have ended, or stdout `is_enough`. Cancelling loses nothing.
    pub(super) async fn read_until(&mut self, is_enough: impl Fn(&[u8]) -> bool) -> io::Result<()> {
        loop {
            if self.stdout.kept.len() >= wire::MAX_FRAME_BYTES {
                return Err(io::Error::other("the script printed 32 MiB or more"));
            }
            if is_enough(&self.stdout.kept) {
                return Ok(());
            }
            tokio::select! {
                read = self.stdout.read(), if self.stdout.is_open => read?,
                read = self.stderr.read(), if self.stderr.is_open => read?,
                else => return Ok(()),
            }
        }
    }

    /// Reads what the pipes hold now, which the runtime may not have noticed yet.
    pub(super) fn read_waiting(&mut self) -> io::Result<()> {
        self.stdout.read_waiting()?;
        self.stderr.read_waiting()
    }

    /// Returns stdout, and the start of stderr. Whatever is printed later is discarded.
    pub(super) fn finish(self) -> (Vec<u8>, String) {
        let stderr = String::from_utf8_lossy(&self.stderr.finish())
            .trim()
            .to_owned();
        (self.stdout.finish(), stderr)
    }
}

struct Pipe<R> {
    reader: R,
    is_open: bool,
    kept: Vec<u8>,
    /// Anything beyond this is read and discarded, so that the script does not block.
    max_kept: usize,
    buffer: Box<[u8]>,
}

impl<R: AsyncRead + AsFd + Unpin + Send + 'static> Pipe<R> {
    fn new(reader: R, max_kept: usize) -> Self {
        Self {
            reader,
            is_open: true,
            kept: Vec::new(),
            max_kept,
            buffer: vec![0; READ_BYTES].into(),
        }
    }

    async fn read(&mut self) -> io::Result<()> {
        let length = self.reader.read(&mut self.buffer).await?;
        self.keep(length);
        Ok(())
    }

    fn read_waiting(&mut self) -> io::Result<()> {
        for _ in 0..=MAX_PIPE_BYTES / READ_BYTES {
            match read(&self.reader, &mut *self.buffer) {
                Ok(length) => self.keep(length),
                Err(Errno::AGAIN) => break,
                Err(error) => return Err(error.into()),
            }
            if !self.is_open {
                break;
            }
        }
        Ok(())
    }

    fn keep(&mut self, length: usize) {
        self.is_open = length > 0;
        let room = self.max_kept - self.kept.len();
        self.kept
            .extend_from_slice(&self.buffer[..length.min(room)]);
    }

    fn finish(self) -> Vec<u8> {
        // A process that prints to a closed pipe is killed by SIGPIPE.
        if self.is_open
            && let Ok(permit) = LINGERING_PIPES.try_acquire()
        {
            let mut reader = self.reader;
            tokio::spawn(async move {
                let discarded = copy(&mut reader, &mut sink()).await;
                drop(permit);
                discarded
            });
        }
        self.kept
    }
}
