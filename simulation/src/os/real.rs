//! The real operating system, for the simulation's own needs.

use std::{
    ffi::{CStr, CString, c_void},
    io, mem,
    os::unix::ffi::OsStrExt,
    path::Path,
    ptr,
    sync::atomic::{AtomicPtr, AtomicU32, Ordering},
};

use libc::{c_int, c_long};

/// The descriptors that every process of a simulation inherits.
pub(super) const MEMORY_FD: c_int = 200;
pub(super) const EPOLL_FD: c_int = 201;
pub(crate) const HISTORY_FD: c_int = 202;

/// Returns the C library's own function called `name`, as an `F`. `cache` keeps its address.
///
/// # Safety
///
/// `F` must be the type of a pointer to that function.
pub(super) unsafe fn function<F>(name: &CStr, cache: &AtomicPtr<c_void>) -> F {
    let mut address = cache.load(Ordering::Relaxed);
    if address.is_null() {
        address = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
        cache.store(address, Ordering::Relaxed);
    }
    unsafe { mem::transmute_copy(&address) }
}

/// Makes a system call, whose missing arguments are zero.
///
/// # Safety
///
/// The arguments must be valid for that call.
pub(super) unsafe fn call<const N: usize>(number: c_long, given: [c_long; N]) -> c_long {
    static SYSCALL: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    let mut all = [0; 6];
    all[..N].copy_from_slice(&given);
    unsafe {
        let syscall: unsafe extern "C" fn(c_long, ...) -> c_long = function(c"syscall", &SYSCALL);
        syscall(number, all[0], all[1], all[2], all[3], all[4], all[5])
    }
}

/// The real `epoll_wait`.
///
/// # Safety
///
/// `events` must have room for `room` events.
pub(super) unsafe fn poll_events(
    epoll: c_int,
    events: *mut libc::epoll_event,
    room: c_int,
    millis: c_int,
) -> c_int {
    unsafe { libc::epoll_pwait(epoll, events, room, millis, ptr::null()) }
}

pub(super) fn pid() -> c_int {
    // SAFETY: the call has no arguments.
    unsafe { call(libc::SYS_getpid, []) as c_int }
}

pub(super) fn is_open(descriptor: c_int) -> bool {
    // SAFETY: the call only looks at the descriptor.
    unsafe { libc::fcntl(descriptor, libc::F_GETFD) >= 0 }
}

pub(super) fn open_shared_descriptors(memory_bytes: usize) {
    // SAFETY: nothing else in the process uses these numbers.
    unsafe {
        let memory = libc::memfd_create(c"kernel".as_ptr(), libc::MFD_CLOEXEC);
        let history = libc::memfd_create(c"history".as_ptr(), libc::MFD_CLOEXEC);
        assert_eq!(libc::ftruncate(memory, memory_bytes as libc::off_t), 0);
        assert_eq!(libc::dup2(memory, MEMORY_FD), MEMORY_FD);
        assert_eq!(libc::dup2(history, HISTORY_FD), HISTORY_FD);
        let epoll = libc::epoll_create1(libc::EPOLL_CLOEXEC);
        assert_eq!(libc::dup2(epoll, EPOLL_FD), EPOLL_FD);
    }
}

/// Adds to the history, whatever is wrong with the simulated disk.
pub(crate) fn append_to_history(bytes: &[u8]) {
    let arguments = [HISTORY_FD.into(), bytes.as_ptr() as _, bytes.len() as _];
    // SAFETY: the bytes are valid during the call.
    let written = unsafe { call(libc::SYS_write, arguments) };
    assert_eq!(written, bytes.len() as c_long);
}

pub(super) fn wait_until_equal(futex: &AtomicU32, wanted: u32) {
    loop {
        let value = futex.load(Ordering::Acquire);
        if value == wanted {
            return;
        }
        let arguments = [futex.as_ptr() as _, libc::FUTEX_WAIT.into(), value.into()];
        // SAFETY: the address is valid during the call.
        unsafe { call(libc::SYS_futex, arguments) };
    }
}

pub(super) fn store_and_wake(futex: &AtomicU32, value: u32) {
    futex.store(value, Ordering::Release);
    // SAFETY: the address is valid during the call.
    unsafe {
        call(
            libc::SYS_futex,
            [futex.as_ptr() as _, libc::FUTEX_WAKE.into(), 1],
        )
    };
}

pub(super) fn block_signal(signal: c_int) {
    // SAFETY: the set is initialised before its use.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigaddset(&raw mut set, signal);
        libc::pthread_sigmask(libc::SIG_BLOCK, &raw const set, ptr::null_mut());
    }
}

/// Waits until a process has ended, and so has closed all its files.
pub(super) fn wait_for_end(pid: c_int) {
    // SAFETY: the descriptor is this function's own.
    unsafe {
        let mut watched = libc::pollfd {
            fd: call(libc::SYS_pidfd_open, [pid.into()]) as c_int,
            events: libc::POLLIN,
            revents: 0,
        };
        assert!(watched.fd >= 0);
        while libc::poll(&raw mut watched, 1, -1) != 1 {}
        libc::close(watched.fd);
    }
}

/// Ends and reaps whatever a run has left. Only the first process of a namespace may call this.
pub(crate) fn end_orphans() {
    assert_eq!(
        pid(),
        1,
        "anywhere else, the signal would reach other programs"
    );
    // SAFETY: the calls take plain integers, and no status is asked for.
    unsafe {
        call(libc::SYS_kill, [-1, libc::SIGKILL.into()]);
        while libc::waitpid(-1, ptr::null_mut(), 0) > 0 {}
    }
}

/// Keeps this process and its descendants on one processor, where handing over the turn is fast.
/// `choice` picks one of the processors that the process may use.
pub(crate) fn pin_to_processor(choice: usize) {
    // SAFETY: the sets are valid during the calls.
    unsafe {
        let mut set: libc::cpu_set_t = mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &raw mut set);
        let all = 0..libc::CPU_SETSIZE as usize;
        let allowed: Vec<_> = all.filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect();
        libc::CPU_ZERO(&mut set);
        libc::CPU_SET(allowed[choice % allowed.len()], &mut set);
        libc::sched_setaffinity(0, size_of_val(&set), &raw const set);
    }
}

/// Sets the size of the tmpfs at `path` to what it holds, plus `free_bytes`.
pub(crate) fn resize_tmpfs(path: &Path, free_bytes: u64) -> io::Result<()> {
    let path = CString::new(path.as_os_str().as_bytes())?;
    // SAFETY: the strings and the buffer are valid during the calls.
    unsafe {
        let mut usage: libc::statvfs = mem::zeroed();
        libc::statvfs(path.as_ptr(), &raw mut usage);
        let used = (usage.f_blocks - usage.f_bfree) * usage.f_frsize;
        // A size of zero would mean no limit.
        let options = CString::new(format!("size={}", (used + free_bytes).max(1)))?;
        let options = options.as_ptr().cast();
        match libc::mount(
            ptr::null(),
            path.as_ptr(),
            ptr::null(),
            libc::MS_REMOUNT,
            options,
        ) {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

/// Fails as a function of the C library does.
pub(super) fn fail(error: c_int) -> c_long {
    // SAFETY: the address is that of this thread's `errno`.
    unsafe { *libc::__errno_location() = error };
    -1
}
