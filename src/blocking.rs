//! Work that may wait or take long, off the threads that serve sockets.

use std::pin::Pin;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio_util::task::AbortOnDropHandle;

/// Parsing, checking or encoding more than this can take over a millisecond.
const QUICK_BYTES: usize = 256 << 10;

/// For work on this many bytes that borrows from its task. If that is long, the thread first hands
/// its other tasks to another.
pub fn in_place<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let has_workers =
        || Handle::try_current().is_ok_and(|it| it.runtime_flavor() == RuntimeFlavor::MultiThread);
    if bytes > QUICK_BYTES && has_workers() { tokio::task::block_in_place(work) } else { work() }
}

/// As `in_place`, for each step of a future.
pub async fn steps_in_place<T>(bytes: usize, mut work: Pin<&mut impl Future<Output = T>>) -> T {
    std::future::poll_fn(|context| in_place(bytes, || work.as_mut().poll(context))).await
}

/// The work is not started if this future has been dropped by then.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let task = AbortOnDropHandle::new(tokio::task::spawn_blocking(work));
    match task.await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}
