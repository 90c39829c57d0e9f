//! What this process takes from the system. Each is `None` if the system does not say.

use sysinfo::{Process, ProcessRefreshKind, ProcessesToUpdate, System};

pub fn resident_bytes() -> Option<u64> {
    look(|process| Some(process.memory()))
}

/// This takes time for each one.
pub fn descriptors() -> Option<u64> {
    look(|process| Some(process.open_files()? as u64))
}

fn look(figure: fn(&Process) -> Option<u64>) -> Option<u64> {
    let pid = sysinfo::get_current_pid().ok()?;
    let mut system = System::new().ok()?;
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
    figure(system.process(pid)?)
}
