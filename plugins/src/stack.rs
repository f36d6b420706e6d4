//! Gives a recursive parser the stack that its input may need, since an overflow would end the
//! whole process.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    thread,
};

/// Every thread can spare this much.
const SPARE_BYTES: usize = 256 << 10;

/// Does `work` with at least `bytes` of stack. Returns `None` if the work panics, or if the system
/// refuses the stack.
pub(crate) fn with_stack<T: Send>(bytes: usize, work: impl FnOnce() -> T + Send) -> Option<T> {
    if bytes <= SPARE_BYTES {
        return catch_unwind(AssertUnwindSafe(work)).ok();
    }
    thread::scope(|scope| {
        // The extra room is what the work could have used on an ordinary thread.
        let thread = thread::Builder::new().stack_size(bytes + (2 << 20));
        thread.spawn_scoped(scope, work).ok()?.join().ok()
    })
}
