//! The simulated operating system.
//!
//! This program defines some functions of the C library itself, so Rust's standard library, tokio
//! and SQLite call those in place of the real ones. The code under test needs no changes for that.
//! Files, sockets and processes are real, and behave deterministically because only one thread of
//! all the processes runs at a time.
//!
//! | File | Job |
//! |---|---|
//! | `kernel.rs` | the state of all threads and processes, and the choice of who runs next |
//! | `scheduler.rs` | hands the turn from one thread to another, through shared memory |
//! | `threads.rs` | the functions that start threads, wait, tell the time or make random numbers |
//! | `processes.rs` | the functions that start, signal and end processes |
//! | `io.rs` | the functions on files and sockets, with their faults |
//! | `real.rs` | the way to the real C library |
//!
//! Each replaced function has the contract of its namesake, which is what makes its use of pointers
//! sound. In a process that is not part of a simulation, each just calls the real one.
#![allow(unsafe_code, reason = "this module replaces parts of the C library")]

mod io;
mod kernel;
mod processes;
mod real;
mod scheduler;
mod threads;

use std::time::Duration;

use self::scheduler::with_kernel;
pub(crate) use self::{
    kernel::Stall,
    processes::signal,
    real::{HISTORY_FD, append_to_history, end_orphans, pin_to_processor, resize_tmpfs},
    scheduler::{boot, join, shut_down},
};

/// The simulated time since the run began.
pub(crate) fn now() -> Duration {
    with_kernel(|kernel| kernel.now)
}

/// The number of the calling process, which is the same in each replay.
pub(crate) fn process_number() -> usize {
    with_kernel(|kernel| kernel.current_process())
}

/// Returns the number of the process with this id, while that process runs.
pub(crate) fn number_of(pid: u32) -> Option<usize> {
    with_kernel(|kernel| kernel.find(pid.cast_signed()))
}

/// Returns the id of the process with this number, while that process runs.
pub(crate) fn pid_of(number: usize) -> Option<u32> {
    with_kernel(|kernel| kernel.pid_of(number)).map(i32::cast_unsigned)
}

/// How often a thread has been given the turn.
pub(crate) fn steps() -> u64 {
    with_kernel(|kernel| kernel.steps)
}

/// Stalls the simulated disk, or with `None` ends the stall.
pub(crate) fn stall_disk(stall: Option<Stall>) {
    with_kernel(|kernel| kernel.set_stall(stall));
}

/// Runs `action`, which must not wait for anything else, as if the disk were not stalled.
pub(crate) fn without_stall<T>(action: impl FnOnce() -> T) -> T {
    let stall = with_kernel(|kernel| kernel.stall.take());
    let result = action();
    with_kernel(|kernel| kernel.stall = stall);
    result
}

/// Has a process die in the middle of a write to the disk, after this many whole ones.
pub(crate) fn tear_write(pid: u32, after_writes: u32) {
    with_kernel(|kernel| {
        if let Some(number) = kernel.find(pid.cast_signed()) {
            kernel.processes[number].writes_left = Some(after_writes);
        }
    });
}

/// Cuts a process off from the network: all that it sends or is sent is lost. When the partition
/// ends, its connections are reset.
pub(crate) fn set_partitioned(pid: u32, is_partitioned: bool) {
    with_kernel(|kernel| {
        if let Some(number) = kernel.find(pid.cast_signed()) {
            kernel.set_partitioned(number, is_partitioned);
        }
    });
}

/// Kills every other process of the simulation.
pub(crate) fn kill_all() {
    for number in 1..with_kernel(|kernel| kernel.process_count) {
        if let Some(pid) = pid_of(number) {
            signal(pid, libc::SIGKILL);
        }
    }
}
