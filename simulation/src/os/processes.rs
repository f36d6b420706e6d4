//! The C library's functions that start, signal and end processes.
//!
//! A real signal would arrive at no certain moment. So a signal is only noted here, and its process
//! raises it at its next turn.

use std::{
    ffi::{c_char, c_void},
    mem, ptr,
    sync::atomic::AtomicPtr,
};

use libc::{c_int, pid_t};

use super::{
    real,
    scheduler::{self, is_simulated, with_kernel},
};

/// Added to a process's number, this gives the id that the process believes it has.
const FIRST_OWN_ID: pid_t = 1000;

#[unsafe(no_mangle)]
unsafe extern "C" fn posix_spawnp(
    pid: *mut pid_t,
    program: *const c_char,
    actions: *const c_void,
    attributes: *const c_void,
    arguments: *const c_void,
    environment: *const c_void,
) -> c_int {
    type Pointer = *const c_void;
    type Real = unsafe extern "C" fn(
        *mut pid_t,
        *const c_char,
        Pointer,
        Pointer,
        Pointer,
        Pointer,
    ) -> c_int;
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    let error = unsafe {
        let spawn: Real = real::function(c"posix_spawnp", &REAL);
        spawn(pid, program, actions, attributes, arguments, environment)
    };
    if error == 0 && is_simulated() {
        scheduler::admit(unsafe { *pid });
    }
    error
}

/// The real id differs from one replay to the next, and would get into events and files.
#[unsafe(no_mangle)]
extern "C" fn getpid() -> pid_t {
    match is_simulated() {
        true => FIRST_OWN_ID + super::process_number() as pid_t,
        false => real::pid(),
    }
}

#[unsafe(no_mangle)]
extern "C" fn exit(code: c_int) -> ! {
    if is_simulated() {
        scheduler::leave_with_process();
    }
    // SAFETY: the call takes a plain integer.
    unsafe { libc::_exit(code) }
}

/// Each simulated process is alone in its group.
#[unsafe(no_mangle)]
extern "C" fn killpg(group: pid_t, signal: c_int) -> c_int {
    kill(-group, signal)
}

#[unsafe(no_mangle)]
extern "C" fn kill(target: pid_t, signal: c_int) -> c_int {
    if !is_simulated() {
        return really_kill(target, signal);
    }
    let pid = target.abs();
    let Some(number) = with_kernel(|kernel| kernel.find(pid)) else {
        return real::fail(libc::ESRCH) as c_int;
    };
    with_kernel(|kernel| match signal {
        0 => {}
        libc::SIGKILL => kernel.end_process(number),
        libc::SIGSTOP => kernel.processes[number].is_frozen = true,
        libc::SIGCONT => kernel.processes[number].is_frozen = false,
        _ => {
            kernel.processes[number].signals |= 1 << signal;
            kernel.interrupt(number);
        }
    });
    if signal == libc::SIGKILL {
        really_kill(pid, signal);
        real::wait_for_end(pid);
    }
    0
}

/// Signals a process, unless it has ended. A negative number would name a group.
pub(crate) fn signal(pid: u32, signal: c_int) {
    kill(pid.cast_signed(), signal);
}

pub(super) fn raise_pending_signals() {
    let mut signals = with_kernel(|kernel| mem::take(&mut kernel.own_process().signals));
    while signals != 0 {
        let signal = signals.trailing_zeros() as c_int;
        signals &= !(1 << signal);
        // SAFETY: the buffer is valid during the call.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &raw mut action);
            if action.sa_sigaction == libc::SIG_DFL {
                die_of(signal);
            }
            libc::raise(signal);
        }
    }
}

pub(super) fn die_of(signal: c_int) -> ! {
    scheduler::leave_with_process();
    // SAFETY: the calls take plain integers.
    unsafe {
        libc::raise(signal);
        libc::_exit(128 + signal)
    }
}

fn really_kill(target: pid_t, signal: c_int) -> c_int {
    // SAFETY: the call takes plain integers.
    unsafe { real::call(libc::SYS_kill, [target.into(), signal.into()]) as c_int }
}
