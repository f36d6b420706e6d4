//! Lets one thread of all the simulation's processes run at a time.
//!
//! A thread that must wait records what it is waiting for, has the kernel choose the next thread,
//! and hands that thread the turn. It then sleeps on a real futex until the turn comes back. One
//! real epoll instance, which every process inherits, says whose descriptors are readable.

use std::{
    cell::{Cell, UnsafeCell},
    ptr,
    sync::{
        OnceLock,
        atomic::{AtomicI32, AtomicU32, Ordering},
    },
    time::Duration,
};

use libc::c_int;

use super::{
    io,
    kernel::{Kernel, MAX_THREADS, Wait},
    processes,
    real::{self, EPOLL_FD, MEMORY_FD},
};

/// The thread that has booted the simulation. It outlasts all others.
const FIRST_THREAD: usize = 0;

struct Shared {
    /// Each thread's futex, which is 1 when the thread has been given the turn.
    turns: [AtomicU32; MAX_THREADS],
    /// The id of the last process that has joined.
    joined: AtomicU32,
    /// The id of the process that is being started, and the index of its first thread.
    starting_pid: AtomicU32,
    starting_thread: AtomicI32,
    kernel: UnsafeCell<Kernel>,
}

// SAFETY: only the thread whose turn it is uses the kernel, and the futexes order the turns.
unsafe impl Sync for Shared {}

static SHARED: OnceLock<&'static Shared> = OnceLock::new();

thread_local! {
    /// The index of this thread, while it is part of a simulation.
    static THREAD: Cell<Option<usize>> = const { Cell::new(None) };
}

pub(super) fn is_simulated() -> bool {
    THREAD.get().is_some()
}

fn shared() -> &'static Shared {
    SHARED.get().expect("the process is part of a simulation")
}

/// Runs `action` on the kernel. The action must not call anything that can give up the turn.
pub(super) fn with_kernel<T>(action: impl FnOnce(&mut Kernel) -> T) -> T {
    // SAFETY: a thread runs only during its turn, and so this is the only reference.
    action(unsafe { &mut *shared().kernel.get() })
}

/// Begins a simulation, with the calling thread as its first. The process must have no other.
pub(crate) fn boot(seed: u64, disk_device: u64) {
    real::open_shared_descriptors(size_of::<Shared>());
    let shared = map_shared();
    // SAFETY: no other process has the memory yet. Zeros are valid for the other fields.
    unsafe { shared.kernel.get().write(Kernel::new(seed, disk_device)) };
    with_kernel(|kernel| kernel.add_process(real::pid()));
    THREAD.set(Some(FIRST_THREAD));
}

/// Ends the simulation, in its first thread. No other thread gets the turn again.
pub(crate) fn shut_down() {
    THREAD.set(None);
}

/// If a simulated process has started this one, waits for its first turn and returns `true`.
pub(crate) fn join() -> bool {
    if !real::is_open(MEMORY_FD) {
        return false;
    }
    let shared = map_shared();
    let pid = real::pid().cast_unsigned();
    real::wait_until_equal(&shared.starting_pid, pid);
    let index = shared.starting_thread.load(Ordering::Acquire);
    real::store_and_wake(&shared.joined, pid);
    enter(index as usize);
    true
}

/// Adds a process that has just been started, and waits until it has joined.
pub(super) fn admit(pid: c_int) {
    let shared = shared();
    let index = with_kernel(|kernel| kernel.add_process(pid));
    shared
        .starting_thread
        .store(index as i32, Ordering::Release);
    real::store_and_wake(&shared.starting_pid, pid.cast_unsigned());
    real::wait_until_equal(&shared.joined, pid.cast_unsigned());
}

fn map_shared() -> &'static Shared {
    // The end of a child is seen through its descriptor. The signal would come at no certain time.
    real::block_signal(libc::SIGCHLD);
    SHARED.get_or_init(|| {
        let access = libc::PROT_READ | libc::PROT_WRITE;
        let size = size_of::<Shared>();
        // SAFETY: the file has this size, and the mapping is never removed.
        unsafe {
            let address = libc::mmap(
                ptr::null_mut(),
                size,
                access,
                libc::MAP_SHARED,
                MEMORY_FD,
                0,
            );
            assert_ne!(address, libc::MAP_FAILED);
            &*address.cast()
        }
    })
}

/// Makes the calling thread the one with this index, and waits for its first turn.
pub(super) fn enter(index: usize) {
    THREAD.set(Some(index));
    take_turn(index);
}

/// Ends the calling thread's part in the simulation.
pub(super) fn leave() {
    if let Some(index) = THREAD.take() {
        with_kernel(|kernel| kernel.threads[index] = None);
        give_turn(choose());
    }
}

/// Ends the calling process's part in the simulation. The process must then really end.
pub(super) fn leave_with_process() {
    THREAD.set(None);
    with_kernel(|kernel| {
        kernel.end_process(kernel.current_process());
        kernel.exiting = Some(real::pid());
    });
    give_turn(FIRST_THREAD);
}

/// Lets other threads run until `wait` is over, or until `deadline`. This may return early.
pub(super) fn wait(wait: Wait, deadline: Option<Duration>) {
    let index = THREAD.get().expect("the thread is part of a simulation");
    with_kernel(|kernel| kernel.set_wait(index, wait, deadline));
    let next = choose();
    if next != index {
        give_turn(next);
        take_turn(index);
    }
    processes::raise_pending_signals();
    io::reset_connections_if_due();
}

/// The same, until `descriptor` is readable.
pub(super) fn wait_readable(descriptor: c_int, deadline: Option<Duration>) {
    let mut interest = libc::epoll_event {
        events: (libc::EPOLLIN | libc::EPOLLONESHOT) as u32,
        u64: THREAD.get().unwrap_or_default() as u64,
    };
    // SAFETY: the event is valid during the calls.
    unsafe {
        if libc::epoll_ctl(EPOLL_FD, libc::EPOLL_CTL_MOD, descriptor, &raw mut interest) != 0 {
            libc::epoll_ctl(EPOLL_FD, libc::EPOLL_CTL_ADD, descriptor, &raw mut interest);
        }
    }
    wait(Wait::Readable, deadline);
}

pub(super) fn sleep(duration: Duration) {
    let now = || with_kernel(|kernel| kernel.now);
    let end = now() + duration;
    while now() < end {
        wait(Wait::Deadline, Some(end));
    }
}

fn choose() -> usize {
    let mut events = [libc::epoll_event { events: 0, u64: 0 }; 128];
    // SAFETY: the buffer has room for this many events.
    let count = unsafe { real::poll_events(EPOLL_FD, events.as_mut_ptr(), 128, 0) };
    with_kernel(|kernel| {
        for event in &events[..count.max(0) as usize] {
            kernel.handle_readable(event.u64 as usize);
        }
        kernel.choose()
    })
}

fn give_turn(index: usize) {
    real::store_and_wake(&shared().turns[index], 1);
}

fn take_turn(index: usize) {
    let turn = &shared().turns[index];
    loop {
        real::wait_until_equal(turn, 1);
        turn.store(0, Ordering::Relaxed);
        // A process that ends cannot choose who runs next, because its end changes who can.
        let Some(pid) = with_kernel(|kernel| kernel.exiting.take()) else {
            return;
        };
        real::wait_for_end(pid);
        match choose() {
            next if next == index => return,
            next => give_turn(next),
        }
    }
}
