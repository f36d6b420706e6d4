//! The state of the simulated system. It lives in memory that all processes share, so it holds no
//! pointer, and only the thread whose turn it is touches it.

use std::time::Duration;

use fastrand::Rng;

pub(super) const MAX_THREADS: usize = 512;
const MAX_PROCESSES: usize = 512;
/// A run that takes more steps than this has a thread that spins.
const MAX_STEPS: u64 = 20_000_000;

pub(super) struct Kernel {
    pub(super) now: Duration,
    pub(super) steps: u64,
    pub(super) rng: Rng,
    /// The longest time that one step takes in this run.
    max_step_nanos: u64,
    pub(super) threads: [Option<Thread>; MAX_THREADS],
    /// No thread has an index beyond this.
    thread_count: usize,
    /// The thread whose turn it is.
    pub(super) current: usize,
    /// The processes by number, including those that have ended.
    pub(super) processes: [Process; MAX_PROCESSES],
    pub(super) process_count: usize,
    /// A process that is ending itself. Nothing runs until its files are closed.
    pub(super) exiting: Option<i32>,
    /// The device of the simulated disk.
    pub(super) disk_device: u64,
    pub(super) stall: Option<Stall>,
}

/// Which operations on the disk hang.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, serde::Serialize, serde::Deserialize)]
pub(crate) enum Stall {
    Syncs,
    WritesAndSyncs,
}

#[derive(Clone, Copy)]
pub(super) struct Thread {
    pub(super) process: usize,
    /// The thread's `pthread_t`.
    pub(super) handle: usize,
    pub(super) wait: Wait,
    pub(super) deadline: Option<Duration>,
}

/// What a thread is waiting for, besides its deadline. A thread may also be woken for no reason.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Wait {
    /// The thread can run.
    Turn,
    Deadline,
    /// A wake-up at this address in the thread's process.
    Futex(usize),
    /// A descriptor that the thread has registered with the scheduler.
    Readable,
    /// The end of a stall.
    Disk,
}

#[derive(Clone, Copy, Default)]
pub(super) struct Process {
    /// `None` once the process has ended.
    pid: Option<i32>,
    pub(super) is_frozen: bool,
    /// The signals that have yet to be raised, as a set of bits.
    pub(super) signals: u64,
    pub(super) is_partitioned: bool,
    pub(super) must_reset_connections: bool,
    /// How many more writes the process makes before one is torn.
    pub(super) writes_left: Option<u32>,
}

impl Kernel {
    pub(super) fn new(seed: u64, disk_device: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            now: Duration::ZERO,
            steps: 0,
            max_step_nanos: 1000 << rng.u32(2..8),
            rng,
            threads: [None; MAX_THREADS],
            thread_count: 0,
            current: 0,
            processes: [Process::default(); MAX_PROCESSES],
            process_count: 0,
            exiting: None,
            disk_device,
            stall: None,
        }
    }

    pub(super) fn current_process(&self) -> usize {
        self.threads[self.current].map_or(0, |thread| thread.process)
    }

    pub(super) fn own_process(&mut self) -> &mut Process {
        &mut self.processes[self.current_process()]
    }

    pub(super) fn find(&self, pid: i32) -> Option<usize> {
        let mut processes = self.processes[..self.process_count].iter();
        processes.position(|process| process.pid == Some(pid))
    }

    pub(super) fn pid_of(&self, number: usize) -> Option<i32> {
        self.processes[number].pid
    }

    /// Adds a process, and returns the index of its first thread.
    pub(super) fn add_process(&mut self, pid: i32) -> usize {
        let number = self.process_count;
        self.process_count += 1;
        self.processes[number].pid = Some(pid);
        self.add_thread(number)
    }

    pub(super) fn add_thread(&mut self, process: usize) -> usize {
        let free = self.threads.iter().position(Option::is_none);
        let index = free.expect("a run has fewer threads than the limit");
        self.thread_count = self.thread_count.max(index + 1);
        self.threads[index] = Some(Thread {
            process,
            handle: 0,
            wait: Wait::Turn,
            deadline: None,
        });
        index
    }

    pub(super) fn end_process(&mut self, number: usize) {
        self.processes[number].pid = None;
        for thread in &mut self.threads {
            thread.take_if(|thread| thread.process == number);
        }
    }

    pub(super) fn set_wait(&mut self, index: usize, wait: Wait, deadline: Option<Duration>) {
        if let Some(thread) = &mut self.threads[index] {
            thread.wait = wait;
            thread.deadline = deadline;
        }
    }

    /// Lets up to `limit` of the threads that `is_woken` run, and returns how many those are.
    pub(super) fn wake(&mut self, limit: usize, is_woken: impl Fn(&Thread) -> bool) -> usize {
        let threads = self.threads[..self.thread_count].iter_mut().flatten();
        let mut woken = 0;
        for thread in threads.filter(|thread| is_woken(thread)).take(limit) {
            thread.wait = Wait::Turn;
            woken += 1;
        }
        woken
    }

    /// Wakes one thread of a process, so that the process sees what has happened to it.
    pub(super) fn interrupt(&mut self, number: usize) {
        self.wake(1, |thread| thread.process == number);
    }

    pub(super) fn handle_readable(&mut self, index: usize) {
        if let Some(thread) = &mut self.threads[index]
            && thread.wait == Wait::Readable
        {
            thread.wait = Wait::Turn;
        }
    }

    pub(super) fn set_stall(&mut self, stall: Option<Stall>) {
        self.stall = stall;
        self.wake(usize::MAX, |thread| thread.wait == Wait::Disk);
    }

    pub(super) fn set_partitioned(&mut self, number: usize, is_partitioned: bool) {
        let process = &mut self.processes[number];
        process.must_reset_connections |= process.is_partitioned && !is_partitioned;
        process.is_partitioned = is_partitioned;
        self.interrupt(number);
    }

    /// Chooses the next thread to run. If none can, the clock jumps to the first deadline.
    pub(super) fn choose(&mut self) -> usize {
        self.steps += 1;
        assert!(self.steps < MAX_STEPS, "a thread is spinning");
        self.now += Duration::from_nanos(self.rng.u64(1..self.max_step_nanos));

        let mut runnable = 0;
        let mut chosen = None;
        let mut earliest: Option<(Duration, usize)> = None;
        for (index, thread) in self.threads[..self.thread_count].iter().enumerate() {
            let Some(thread) = thread else { continue };
            if self.processes[thread.process].is_frozen {
                continue;
            }
            if thread.wait == Wait::Turn || thread.deadline.is_some_and(|at| at <= self.now) {
                runnable += 1;
                if self.rng.usize(..runnable) == 0 {
                    chosen = Some(index);
                }
            } else if let Some(at) = thread.deadline
                && earliest.is_none_or(|(first, _)| at < first)
            {
                earliest = Some((at, index));
            }
        }

        self.current = chosen.unwrap_or_else(|| {
            let (at, index) = earliest.expect("the scenario's own thread has a deadline");
            self.now = at;
            index
        });
        self.set_wait(self.current, Wait::Turn, None);
        self.current
    }
}
