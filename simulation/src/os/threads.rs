//! The C library's functions that start threads, wait, tell the time and make random numbers.

use std::{
    ffi::c_void,
    ptr, slice,
    sync::{OnceLock, atomic::AtomicPtr},
    time::Duration,
};

use libc::{c_int, c_long, c_uint, clockid_t, pthread_attr_t, pthread_t, timespec};

use super::{
    kernel::Wait,
    now, real,
    scheduler::{self, is_simulated, with_kernel},
};

/// What the monotonic clock and the wall clock show when a run begins.
const UPTIME: Duration = Duration::from_secs(100_000);
const UNIX_TIME: Duration = Duration::from_secs(1_800_000_000);

type ThreadMain = extern "C" fn(*mut c_void) -> *mut c_void;

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_gettime(clock: clockid_t, time: *mut timespec) -> c_int {
    if !is_simulated() {
        return unsafe { real::call(libc::SYS_clock_gettime, [clock.into(), time as _]) as c_int };
    }
    let shown = match clock {
        libc::CLOCK_REALTIME => UNIX_TIME + now(),
        _ => UPTIME + now(),
    };
    let shown = timespec {
        tv_sec: shown.as_secs().cast_signed(),
        tv_nsec: shown.subsec_nanos().into(),
    };
    unsafe { time.write(shown) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn getrandom(buffer: *mut u8, length: usize, flags: c_uint) -> isize {
    if !is_simulated() {
        let arguments = [buffer as _, length as _, flags.into()];
        return unsafe { real::call(libc::SYS_getrandom, arguments) as isize };
    }
    if length > 0 {
        unsafe { buffer.write_bytes(0, length) };
        let buffer = unsafe { slice::from_raw_parts_mut(buffer, length) };
        with_kernel(|kernel| kernel.rng.fill(buffer));
    }
    length.cast_signed()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn nanosleep(time: *const timespec, left: *mut timespec) -> c_int {
    match unsafe { clock_nanosleep(libc::CLOCK_MONOTONIC, 0, time, left) } {
        0 => 0,
        error => real::fail(error) as c_int,
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn clock_nanosleep(
    clock: clockid_t,
    flags: c_int,
    time: *const timespec,
    left: *mut timespec,
) -> c_int {
    if !is_simulated() {
        let arguments = [clock.into(), flags.into(), time as _, left as _];
        return match unsafe { real::call(libc::SYS_clock_nanosleep, arguments) } {
            0 => 0,
            _ => libc::EINTR,
        };
    }
    let time = unsafe { duration_at(time) }.unwrap_or_default();
    scheduler::sleep(match flags {
        libc::TIMER_ABSTIME => time.saturating_sub(UPTIME + now()),
        _ => time,
    });
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn epoll_wait(
    epoll: c_int,
    events: *mut libc::epoll_event,
    room: c_int,
    mut millis: c_int,
) -> c_int {
    if is_simulated() {
        let timeout = u64::try_from(millis).ok().map(Duration::from_millis);
        scheduler::wait_readable(epoll, timeout.map(|timeout| now() + timeout));
        millis = 0;
    }
    unsafe { real::poll_events(epoll, events, room, millis) }
}

/// Every lock, condition variable and parked thread waits through this function. The real one is
/// variadic, but on Linux such integers are passed just as these are.
#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(
    number: c_long,
    address: c_long,
    operation: c_long,
    value: c_long,
    timeout: c_long,
    fifth: c_long,
    sixth: c_long,
) -> c_long {
    if number != libc::SYS_futex || !is_simulated() {
        return unsafe { real::call(number, [address, operation, value, timeout, fifth, sixth]) };
    }
    let address = address as usize;
    let timeout = || unsafe { duration_at(timeout as *const timespec) };
    let deadline = match operation as c_int & !libc::FUTEX_PRIVATE_FLAG {
        libc::FUTEX_WAKE => return wake(address, value as u32 as usize) as c_long,
        libc::FUTEX_WAIT => timeout().map(|timeout| now().saturating_add(timeout)),
        libc::FUTEX_WAIT_BITSET => timeout().map(|time| time.saturating_sub(UPTIME)),
        other => unimplemented!("the futex operation {other}"),
    };
    if unsafe { (address as *const u32).read_volatile() } != value as u32 {
        return real::fail(libc::EAGAIN);
    }
    scheduler::wait(Wait::Futex(address), deadline);
    match deadline {
        Some(deadline) if now() >= deadline => real::fail(libc::ETIMEDOUT),
        _ => 0,
    }
}

fn wake(address: usize, limit: usize) -> usize {
    with_kernel(|kernel| {
        let waiter = (kernel.current_process(), Wait::Futex(address));
        kernel.wake(limit, |thread| (thread.process, thread.wait) == waiter)
    })
}

/// What a new thread is to run.
struct Start {
    index: usize,
    main: ThreadMain,
    argument: *mut c_void,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_create(
    handle: *mut pthread_t,
    attributes: *const pthread_attr_t,
    main: ThreadMain,
    argument: *mut c_void,
) -> c_int {
    type Real = unsafe extern "C" fn(
        *mut pthread_t,
        *const pthread_attr_t,
        ThreadMain,
        *mut c_void,
    ) -> c_int;
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    let create: Real = unsafe { real::function(c"pthread_create", &REAL) };
    if !is_simulated() {
        return unsafe { create(handle, attributes, main, argument) };
    }

    let index = with_kernel(|kernel| kernel.add_thread(kernel.current_process()));
    let start = Box::into_raw(Box::new(Start {
        index,
        main,
        argument,
    }));
    assert_eq!(
        unsafe { create(handle, attributes, run_thread, start.cast()) },
        0
    );
    with_kernel(|kernel| {
        if let Some(thread) = &mut kernel.threads[index] {
            thread.handle = unsafe { *handle } as usize;
        }
    });
    0
}

extern "C" fn run_thread(start: *mut c_void) -> *mut c_void {
    /// The destructor of this key runs after those of the thread's own variables, which may lock.
    static KEY: OnceLock<libc::pthread_key_t> = OnceLock::new();
    // SAFETY: `pthread_create` has made the box.
    let start = unsafe { start.cast::<Start>().read() };
    scheduler::enter(start.index);
    // SAFETY: the key is created before its use, and its value is never read.
    unsafe {
        let key = KEY.get_or_init(|| {
            let mut key = 0;
            libc::pthread_key_create(&raw mut key, Some(end_thread));
            key
        });
        libc::pthread_setspecific(*key, ptr::dangling());
    }
    (start.main)(start.argument)
}

extern "C" fn end_thread(_: *mut c_void) {
    // SAFETY: the call has no arguments.
    wake(unsafe { libc::pthread_self() } as usize, usize::MAX);
    scheduler::leave();
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pthread_join(handle: pthread_t, result: *mut *mut c_void) -> c_int {
    type Real = unsafe extern "C" fn(pthread_t, *mut *mut c_void) -> c_int;
    static REAL: AtomicPtr<c_void> = AtomicPtr::new(ptr::null_mut());
    let is_running = || {
        with_kernel(|kernel| {
            let joined = (kernel.current_process(), handle as usize);
            let mut threads = kernel.threads.iter().flatten();
            threads.any(|thread| (thread.process, thread.handle) == joined)
        })
    };
    while is_simulated() && is_running() {
        scheduler::wait(Wait::Futex(handle as usize), None);
    }
    unsafe { real::function::<Real>(c"pthread_join", &REAL)(handle, result) }
}

/// Returns `None` for a null pointer.
unsafe fn duration_at(time: *const timespec) -> Option<Duration> {
    let time = unsafe { time.as_ref() }?;
    Some(Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}
