//! Watching for a rare event beside busy work.

use futures_util::stream::{FuturesUnordered, StreamExt};

/// The same future, polled only when it has been woken and not whenever its task is. Each poll of a
/// timer or a notification takes a lock, which other tasks may share.
pub async fn seldom<T>(future: impl Future<Output = T>) -> T {
    FuturesUnordered::from_iter([future]).next().await.expect("it has one future")
}
