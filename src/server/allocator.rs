//! Keeps the allocator from holding on to memory that has been freed, and from making long pauses.

use std::ffi::c_long;
use std::time::Duration;

use mimalloc::sys::{mi_option_page_max_reclaim, mi_option_purge_delay};
use rustix::time::{ClockId, clock_gettime};

use crate::node::Memory;

/// Below this, a process cannot spare the huge pages that each thread wastes, or a second's garbage.
const ROOMY_BYTES_MIN: u64 = 2 << 30;

/// A thread takes back a full page when it frees a block there. Now and then it walks, in one go, all
/// that other threads have freed in its pages. With no limit that is millions of blocks after a mass
/// expiry, and writes wait for it.
const RECLAIMED_PAGES_MAX: c_long = 64;

const PURGE_INTERVAL: Duration = Duration::from_secs(1);

/// It affects the whole process, and needs a tokio runtime at hand.
pub fn keep_within(memory: Memory) {
    mimalloc::option_set(mi_option_page_max_reclaim, RECLAIMED_PAGES_MAX);
    if memory.0 < ROOMY_BYTES_MIN {
        #[cfg(target_os = "linux")]
        let _ = rustix::thread::disable_transparent_huge_pages(true);
        mimalloc::option_set(mi_option_purge_delay, 0);
    }
    // By itself mimalloc returns pages only while it frees others, so an idle server would keep its peak.
    tokio::spawn(async move {
        loop {
            let before = cpu_time();
            tokio::time::sleep(PURGE_INTERVAL).await;
            // A busy one would only have to fault the same pages in again.
            if memory.0 < ROOMY_BYTES_MIN || cpu_time() - before < PURGE_INTERVAL / 4 {
                crate::blocking::blocking(|| mimalloc::collect(true)).await;
            }
        }
    });
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}
