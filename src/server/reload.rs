//! Files that are read again when they change.
//!
//! They are polled, since notifications miss the symbolic links that Kubernetes swaps.

use std::io;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Context;
use itertools::Itertools;
use tokio::sync::watch;

const INTERVAL: Duration = Duration::from_millis(250);

static FAILED_RELOADS: AtomicU64 = AtomicU64::new(0);

/// How many sets of files are not in force as they now stand.
pub fn failed_reloads() -> u64 {
    FAILED_RELOADS.load(Ordering::Relaxed)
}

/// Gives `parse` the files' contents, in order. After a change that it refuses, the old value stays.
pub fn watch_files<T: Send + Sync + 'static>(
    paths: Vec<PathBuf>,
    parse: impl Fn(&[Vec<u8>]) -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<watch::Receiver<T>> {
    let files = paths.iter().map(|path| path.display()).join(", ");
    let read = move || -> Result<Vec<Vec<u8>>, String> {
        paths.iter().map(fs_err::read).collect::<io::Result<_>>().map_err(|it| it.to_string())
    };
    let load =
        move |contents: &Result<Vec<_>, _>| parse(&contents.clone().map_err(anyhow::Error::msg)?);

    let mut tried = read();
    let (sender, receiver) =
        watch::channel(load(&tried).with_context(|| format!("cannot use {files}"))?);
    std::thread::Builder::new().name("reload".into()).spawn(move || {
        let mut seen = tried.clone();
        let mut has_failed = false;
        while !sender.is_closed() {
            std::thread::sleep(INTERVAL);
            // Only what is seen twice counts, so that a file that is being written does not.
            if std::mem::replace(&mut seen, read()) != seen || seen == tried {
                continue;
            }
            tried.clone_from(&seen);
            let loaded = load(&tried).map(|value| drop(sender.send_replace(value)));
            FAILED_RELOADS.fetch_add(u64::from(loaded.is_err()), Ordering::Relaxed);
            FAILED_RELOADS.fetch_sub(u64::from(has_failed), Ordering::Relaxed);
            has_failed = loaded.is_err();
            match loaded {
                Ok(()) => tracing::info!(files, "reloaded"),
                Err(error) => tracing::error!(
                    files,
                    error = format!("{error:#}"),
                    "cannot reload; the old contents stay in force"
                ),
            }
        }
    })?;
    Ok(receiver)
}
