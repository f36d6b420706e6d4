//! The process's limit on open files. The broker raises it for itself, and not for its plugins.

use std::{os::unix::process::CommandExt, process::Command, sync::OnceLock};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The most that the broker asks for, and the most that macOS grants under an infinite hard limit.
const WANTED: [u64; 2] = [1 << 20, 10_240];

#[derive(Clone, Copy)]
pub(crate) struct OpenFileLimit {
    /// The limit that the broker was started with.
    inherited: Rlimit,
    /// The soft limit that the broker has now.
    pub(crate) current: usize,
}

impl OpenFileLimit {
    /// Raises the soft limit, which is usually only 1024, as far as the hard limit allows. Each
    /// later call has the same result.
    pub(crate) fn raise() -> Self {
        static RAISED: OnceLock<OpenFileLimit> = OnceLock::new();
        *RAISED.get_or_init(Self::raise_now)
    }

    fn raise_now() -> Self {
        let inherited = getrlimit(Resource::Nofile);
        // A limit of `None` is infinite.
        let mut current = inherited.current.unwrap_or(u64::MAX);
        for wanted in WANTED {
            let wanted = wanted.min(inherited.maximum.unwrap_or(u64::MAX));
            let raised = Rlimit {
                current: Some(wanted),
                ..inherited
            };
            // A failure leaves the lower limit, against which every need is then checked.
            if wanted > current && setrlimit(Resource::Nofile, raised).is_ok() {
                current = wanted;
            }
        }
        Self {
            inherited,
            current: current.try_into().unwrap_or(usize::MAX),
        }
    }

    /// Returns the limit that [`Self::raise`] would aim for.
    pub(super) fn attainable() -> usize {
        let hard = getrlimit(Resource::Nofile).maximum.unwrap_or(u64::MAX);
        hard.min(WANTED[0]) as usize
    }

    /// Has `command` run under the limit that the broker was started with. A higher one breaks
    /// programs that use `select`, and slows down those that close every possible descriptor.
    #[allow(unsafe_code)]
    pub(crate) fn restore_for(self, command: &mut Command) {
        if self.inherited.current == Some(self.current as u64) {
            return;
        }
        // SAFETY: the closure makes one system call. It takes no lock, and allocates nothing.
        unsafe {
            command.pre_exec(move || Ok(setrlimit(Resource::Nofile, self.inherited)?));
        }
    }
}
