//! The one allocator setting that matters to large payloads.

/// Stops glibc from returning each large buffer to the kernel and faulting it in again, which costs
/// a third of a 168 KiB round trip.
///
/// Call this first thing in `main`, as [`Plugin::run`](crate::Plugin::run) does. Without glibc, the
/// call has no effect.
#[allow(unsafe_code)]
pub fn tune_allocator() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: mallopt takes plain integers and the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 16 << 20);
    }
}
