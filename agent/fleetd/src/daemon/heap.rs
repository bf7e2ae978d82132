//! Gives freed memory back to the kernel, which glibc by itself does only at the top of its heap.

use std::time::Duration;

/// From a change to the trim after it. Later changes do not put it off: a busy agent is never calm.
pub const TRIM_DELAY: Duration = Duration::from_secs(1);

pub fn trim() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code, reason = "no crate in use wraps this call")]
    // SAFETY: it takes no pointer, locks the heap itself, and touches only free memory.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
