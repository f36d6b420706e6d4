//! Tells a forked child from its parent.
//!
//! Every method of a gateway has to ask that, and `getpid` would be a system call each time.

use std::{
    io,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

static GENERATION: AtomicU64 = AtomicU64::new(0);

/// A number that is higher in a forked child than in any of its ancestors.
pub(crate) fn generation() -> u64 {
    GENERATION.load(Relaxed)
}

/// Has each later fork counted. The C library does that, so the count is right before any of
/// Python's own fork handlers runs, and also if an extension module forks.
#[allow(unsafe_code)]
pub(crate) fn start_counting() -> io::Result<()> {
    extern "C" fn count() {
        GENERATION.fetch_add(1, Relaxed);
    }
    // SAFETY: `count` only changes an atomic, which a child may do, and Python never unloads it.
    match unsafe { libc::pthread_atfork(None, None, Some(count)) } {
        0 => Ok(()),
        code => Err(io::Error::from_raw_os_error(code)),
    }
}
