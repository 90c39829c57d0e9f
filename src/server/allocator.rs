//! Keeps the allocator from holding on to memory that has been freed.
//!
//! mimalloc keeps freed pages for 4 s, and may take new ones meanwhile. Whichever thread frees a page
//! after that returns them all, which for a gigabyte would hold up writes for a third of a second.

use std::time::Duration;

use crate::node::Memory;

/// Below this, a process cannot spare the huge pages that each thread wastes, or a second's garbage.
const ROOMY_BYTES_MIN: u64 = 2 << 30;

const PURGE_INTERVAL: Duration = Duration::from_secs(1);

/// It affects the whole process, and needs a tokio runtime at hand.
pub fn keep_within(memory: Memory) {
    if memory.0 < ROOMY_BYTES_MIN {
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::disable_transparent_huge_pages(true);
        mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 0);
    }
    tokio::spawn(async {
        loop {
            tokio::time::sleep(PURGE_INTERVAL).await;
            crate::blocking::blocking(|| mimalloc::collect(true)).await;
        }
    });
}
