//! Keeps the allocator from holding on to memory that has been freed.

use std::time::Duration;

use crate::node::Memory;

/// Each thread can waste a few huge pages of 2 MiB, which only a larger process can afford.
const HUGE_PAGES_BYTES_MIN: u64 = 2 << 30;

const PURGE_INTERVAL: Duration = Duration::from_secs(1);

/// It affects the whole process, and needs a tokio runtime at hand.
pub fn keep_within(memory: Memory) {
    if memory.0 < HUGE_PAGES_BYTES_MIN {
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::disable_transparent_huge_pages(true);
    }
    // By itself mimalloc returns pages only while it frees others, so an idle server would keep its peak.
    tokio::spawn(async {
        loop {
            tokio::time::sleep(PURGE_INTERVAL).await;
            crate::blocking::blocking(|| mimalloc::collect(false)).await;
        }
    });
}
