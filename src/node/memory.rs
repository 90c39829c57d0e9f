//! How much memory the process may take, and how that is shared out.
//!
//! Keys and values get a little under half. The rest covers the buffers, each a fixed share up to a
//! full size, and what has no share: the program, and old copies that a checkpoint or a read pins.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

const MIB: u64 = 1 << 20;

/// What a node takes before it holds anything, with the log's tail and the allocator's slack.
const FIXED_BYTES: u64 = 48 * MIB;
/// More than the buffers take together at their full sizes.
const BUFFER_BYTES_MAX: u64 = 3072 * MIB;
/// A connection or a subscription takes about 16 KiB, so either kind gets about a sixteenth.
const BYTES_PER_CLIENT: u64 = 256 << 10;

/// The bytes that the whole process must stay within.
#[derive(Clone, Copy, Debug)]
pub struct Memory(pub u64);

impl Memory {
    /// The lowest limit of this process's cgroup and those above it, or else the machine's memory.
    pub fn available() -> Self {
        let mut system = System::new().expect("this system's memory can be read");
        system.refresh_memory();
        let own_cgroup = sysinfo::get_current_pid().ok().and_then(|pid| {
            let only_this = ProcessesToUpdate::Some(&[pid]);
            system.refresh_processes_specifics(only_this, false, ProcessRefreshKind::nothing());
            system.process(pid)?.cgroup_limits()
        });
        // A cgroup with no memory controller of its own is still bound by its container's.
        let limits = own_cgroup.into_iter().chain(system.cgroup_limits());
        Self(limits.map(|it| it.total_memory).fold(system.total_memory(), u64::min))
    }

    /// The default for `--max-memory`.
    pub fn data_bytes(self) -> u64 {
        (self.0 / 2).saturating_sub(FIXED_BYTES).max(self.0 / 8)
    }

    /// The most for `--max-memory`. It is above the default only where the buffers have stopped growing.
    pub fn data_bytes_max(self) -> u64 {
        self.data_bytes().max(self.0.saturating_sub(BUFFER_BYTES_MAX) / 4 * 3)
    }

    /// The most for any one buffer.
    pub fn buffer_bytes(self) -> u64 {
        self.0 / 16
    }

    /// The most connections, and the most subscriptions.
    pub fn clients_max(self) -> u64 {
        self.0 / BYTES_PER_CLIENT
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::Settings;

    #[test]
    fn the_data_and_every_buffer_fit_together_at_any_size() {
        for total in [128, 256, 300, 1024, 4096, 6500, 8192, 65_536].map(|mib| mib * MIB) {
            let memory = Memory(total);
            for max_memory in [None, Some(MIB), Some(u64::MAX)] {
                let it = Settings::within(memory, "data".into(), max_memory);
                let standing =
                    it.cache_bytes + it.checkpoint_bytes / 2 * 5 + it.request_window_bytes;
                let in_flight = it.request_bytes + it.queue_bytes + it.reply_bytes;
                let clients = 2 * it.max_subscriptions * (16 << 10) + it.subscription_bytes;
                let sum = FIXED_BYTES + it.max_memory + standing + in_flight + clients;
                assert!(sum <= total, "{sum} of {total}: {it:?}");
                assert!(it.request_bytes > it.largest_request_bytes as u64, "{it:?}");
            }
        }
    }
}
