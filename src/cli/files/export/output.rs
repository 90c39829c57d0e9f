//! Where an export goes. A file gets its name only once it is whole.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::TempPath;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

pub struct Output {
    pub file: File,
    /// The file's present name, which is removed on drop, and the one that it is to have.
    names: Option<(TempPath, PathBuf)>,
}

impl Output {
    /// The path "-" is standard output.
    pub fn create(path: &Path, runtime: &Runtime) -> Result<Self> {
        if path == Path::new("-") {
            return Ok(Self {
                file: io::stdout().as_fd().try_clone_to_owned()?.into(),
                names: None,
            });
        }
        // A pipe or a device must be written to, and not replaced.
        if path.metadata().is_ok_and(|it| !it.is_file()) {
            return Ok(Self { file: fs_err::File::create(path)?.into(), names: None });
        }
        // Likewise, a link goes on pointing at the file.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let directory = path.parent().context("the file has no name")?;
        let (file, temporary) = tempfile::Builder::new()
            .prefix(".fourfold-export-")
            .tempfile_in(directory)
            .with_context(|| format!("cannot create a file in {directory:?}"))?
            .into_parts();
        remove_on_signal(&temporary, runtime)?;
        Ok(Self { file, names: Some((temporary, path)) })
    }

    pub fn is_terminal(&self) -> bool {
        self.file.is_terminal()
    }

    pub fn finish(self) -> Result<()> {
        if let Some((temporary, path)) = self.names {
            self.file.sync_all()?;
            temporary.persist(&path).with_context(|| format!("cannot write {path:?}"))?;
        }
        Ok(())
    }
}

fn remove_on_signal(path: &Path, runtime: &Runtime) -> Result<()> {
    let _entered = runtime.enter();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
        let mut signals = signal(kind)?;
        let path = path.to_owned();
        runtime.spawn(async move {
            signals.recv().await;
            _ = std::fs::remove_file(path);
            std::process::exit(128 + kind.as_raw_value());
        });
    }
    Ok(())
}
