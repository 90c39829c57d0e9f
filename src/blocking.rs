//! Work that may wait or take long, off the threads that serve sockets.

use tokio_util::task::AbortOnDropHandle;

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
