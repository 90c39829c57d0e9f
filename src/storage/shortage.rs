//! Errors that pass: the disk is full, or the process has no descriptor left.
//!
//! An open or a write that fails so has harmed nothing, and can be tried again. A sync cannot, since
//! a second one may report success for data that the kernel has dropped.

use std::io::{self, ErrorKind};
use std::time::Duration;

use rustix::io::Errno;

const PAUSE: Duration = Duration::from_millis(20);

pub fn is_out_of_space(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded)
}

/// These have no `ErrorKind`, and an error that names its file keeps only the text of its cause.
fn is_out_of_descriptors(error: &io::Error) -> bool {
    let text = error.to_string();
    [Errno::MFILE, Errno::NFILE].iter().any(|cause| text.ends_with(&cause.to_string()))
}

pub fn is_shortage(error: &io::Error) -> bool {
    is_out_of_space(error) || is_out_of_descriptors(error)
}

/// The same error, as one that must not be tried again.
pub(super) fn lasting(error: io::Error) -> io::Error {
    if is_out_of_space(&error) { io::Error::other(error) } else { error }
}

/// Waits for as long as `attempt` finds no descriptor.
pub fn with_descriptor<T>(attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    repeat(attempt, is_out_of_descriptors)
}

pub(super) fn repeat<T>(
    mut attempt: impl FnMut() -> io::Result<T>,
    should_wait: impl Fn(&io::Error) -> bool,
) -> io::Result<T> {
    let mut is_reported = false;
    loop {
        match attempt() {
            Err(error) if should_wait(&error) => {
                if !std::mem::replace(&mut is_reported, true) {
                    tracing::warn!(%error, "waiting for a shortage to pass");
                }
                std::thread::sleep(PAUSE);
            }
            done => return done,
        }
    }
}
