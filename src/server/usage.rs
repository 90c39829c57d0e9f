//! What this process takes from the system.

use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

/// Each is `None` if the system does not say.
#[derive(Default)]
pub struct Usage {
    pub resident_bytes: Option<u64>,
    pub descriptors: Option<u64>,
}

impl Usage {
    pub fn now() -> Self {
        Self::read().unwrap_or_default()
    }

    fn read() -> Option<Self> {
        let pid = sysinfo::get_current_pid().ok()?;
        let mut system = System::new().ok()?;
        let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
        system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
        let process = system.process(pid)?;
        Some(Self {
            resident_bytes: Some(process.memory()),
            descriptors: process.open_files().map(|count| count as u64),
        })
    }
}
