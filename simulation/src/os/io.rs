//! The C library's functions on files and sockets, with the faults of the disk and the network.
//!
//! A full disk and deleted files need nothing here, since the simulated disk is a real tmpfs.

use std::{ffi::c_void, mem, slice, time::Duration};

use libc::{c_int, c_long, iovec, off_t};

use super::{
    kernel::{Stall, Wait},
    processes::die_of,
    real::{self, MEMORY_FD},
    scheduler::{self, is_simulated, with_kernel},
};

const MAX_SYNC_MICROS: u64 = 4000;

#[unsafe(no_mangle)]
unsafe extern "C" fn write(file: c_int, bytes: *const c_void, length: usize) -> isize {
    write_to_disk(file, length, |length| unsafe {
        real::call(libc::SYS_write, [file.into(), bytes as _, length as _])
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite64(
    file: c_int,
    bytes: *const c_void,
    length: usize,
    at: off_t,
) -> isize {
    write_to_disk(file, length, |length| unsafe {
        real::call(
            libc::SYS_pwrite64,
            [file.into(), bytes as _, length as _, at],
        )
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn pwrite(file: c_int, bytes: *const c_void, length: usize, at: off_t) -> isize {
    unsafe { pwrite64(file, bytes, length, at) }
}

#[unsafe(no_mangle)]
extern "C" fn fsync(file: c_int) -> c_int {
    if !is_simulated() {
        // SAFETY: the call takes a plain integer.
        return unsafe { real::call(libc::SYS_fsync, [file.into()]) as c_int };
    }
    let micros = with_kernel(|kernel| kernel.rng.u64(..MAX_SYNC_MICROS));
    scheduler::sleep(Duration::from_micros(micros));
    wait_out(Stall::Syncs);
    0
}

#[unsafe(no_mangle)]
extern "C" fn fdatasync(file: c_int) -> c_int {
    fsync(file)
}

/// Calls `write` with the number of bytes that are to reach the file.
fn write_to_disk(file: c_int, length: usize, write: impl Fn(usize) -> c_long) -> isize {
    let has_fault = is_simulated()
        && with_kernel(|kernel| {
            kernel.stall.is_some() || kernel.own_process().writes_left.is_some()
        });
    if has_fault && is_on_disk(file) {
        wait_out(Stall::WritesAndSyncs);
        let torn_length = with_kernel(|kernel| {
            let left = kernel.own_process().writes_left.as_mut()?;
            *left = left.saturating_sub(1);
            (*left == 0).then(|| kernel.rng.usize(..=length))
        });
        if let Some(length) = torn_length {
            write(length);
            die_of(libc::SIGKILL);
        }
    }
    write(length) as isize
}

fn wait_out(least: Stall) {
    while with_kernel(|kernel| kernel.stall) >= Some(least) {
        scheduler::wait(Wait::Disk, None);
    }
}

fn is_on_disk(file: c_int) -> bool {
    // SAFETY: the buffer is valid during the call.
    let device = unsafe {
        let mut status: libc::stat = mem::zeroed();
        libc::fstat(file, &raw mut status);
        status.st_dev
    };
    with_kernel(|kernel| kernel.disk_device == device)
}

/// The reaper blocks on its standard input. Every other read is one that cannot block.
#[unsafe(no_mangle)]
unsafe extern "C" fn read(file: c_int, buffer: *mut c_void, room: usize) -> isize {
    let mut input = libc::pollfd {
        fd: file,
        events: libc::POLLIN,
        revents: 0,
    };
    unsafe {
        while file == 0 && is_simulated() && libc::poll(&raw mut input, 1, 0) == 0 {
            scheduler::wait_readable(file, None);
        }
        real::call(libc::SYS_read, [file.into(), buffer as _, room as _]) as isize
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn recv(socket: c_int, buffer: *mut c_void, room: usize, flags: c_int) -> isize {
    let arguments = [socket.into(), buffer as _, room as _, flags.into()];
    loop {
        let received = unsafe { real::call(libc::SYS_recvfrom, arguments) };
        // The end of a connection gets through, since epoll has shown it already.
        if received <= 0 || !is_cut(socket) {
            return received as isize;
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn send(
    socket: c_int,
    bytes: *const c_void,
    length: usize,
    flags: c_int,
) -> isize {
    if is_cut(socket) {
        return length.cast_signed();
    }
    let arguments = [socket.into(), bytes as _, length as _, flags.into()];
    unsafe { real::call(libc::SYS_sendto, arguments) as isize }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn writev(socket: c_int, parts: *const iovec, count: c_int) -> isize {
    if is_cut(socket) {
        let parts = unsafe { slice::from_raw_parts(parts, count as usize) };
        return parts.iter().map(|part| part.iov_len.cast_signed()).sum();
    }
    unsafe { real::call(libc::SYS_writev, [socket.into(), parts as _, count.into()]) as isize }
}

pub(super) fn reset_connections_if_due() {
    if with_kernel(|kernel| mem::take(&mut kernel.own_process().must_reset_connections)) {
        for socket in (0..MEMORY_FD).filter(|&socket| is_dialled(socket)) {
            // SAFETY: the call takes plain integers.
            unsafe { libc::shutdown(socket, libc::SHUT_RDWR) };
            discard_unread(socket);
        }
    }
}

/// A process that was frozen during a partition has not read the last of what it has lost.
fn discard_unread(socket: c_int) {
    let mut buffer = [0_u8; 4096];
    let (address, room) = (buffer.as_mut_ptr() as _, buffer.len() as _);
    let arguments = [socket.into(), address, room, libc::MSG_DONTWAIT.into()];
    // SAFETY: the buffer is valid during the calls.
    while unsafe { real::call(libc::SYS_recvfrom, arguments) } > 0 {}
}

/// A connection that has lost bytes stays cut until it is reset, since no real one skips bytes.
fn is_cut(socket: c_int) -> bool {
    is_simulated()
        && with_kernel(|kernel| {
            let process = kernel.own_process();
            process.is_partitioned || process.must_reset_connections
        })
        && is_dialled(socket)
}

/// Whether the descriptor is a connection to a named socket, and not a pair within the process.
fn is_dialled(socket: c_int) -> bool {
    // SAFETY: the buffer has the stated length.
    unsafe {
        let mut peer: libc::sockaddr_un = mem::zeroed();
        let mut length = size_of_val(&peer) as libc::socklen_t;
        libc::getpeername(socket, (&raw mut peer).cast(), &raw mut length);
        peer.sun_path[0] != 0
    }
}
