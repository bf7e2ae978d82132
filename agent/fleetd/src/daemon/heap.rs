//! Gives freed memory back to the kernel, which glibc by itself does only at the top of its heap.

use std::time::Duration;

/// A burst of work is over once nothing has changed for this long.
pub const CALM: Duration = Duration::from_secs(1);

pub fn trim() {
    #[cfg(target_env = "gnu")]
    #[allow(unsafe_code, reason = "no crate in use wraps this call")]
    // SAFETY: it takes no pointer, locks the heap itself, and touches only free memory.
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
