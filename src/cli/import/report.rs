//! Progress on standard error, and what was left out on standard output.

use std::cell::Cell;
use std::time::Duration;

use bytesize::ByteSize;
use indicatif::ProgressBar;

use super::outcome::{Outcome, Setback};
use crate::redis::quote;

/// How often progress is drawn on a terminal, and written to a log.
const TERMINAL_PERIOD: Duration = Duration::from_millis(100);
const LOG_PERIOD: Duration = Duration::from_secs(2);

pub struct Report {
    spinner: ProgressBar,
    totals: Cell<Totals>,
}

#[derive(Clone, Copy, Default)]
struct Totals {
    copied: u64,
    kept: u64,
    skipped: u64,
    failed: u64,
    bytes: u64,
}

impl Default for Report {
    fn default() -> Self {
        Self { spinner: ProgressBar::new_spinner(), totals: Cell::default() }
    }
}

impl Report {
    pub fn note(&self, line: String) {
        self.spinner.suspend(|| println!("{line}"));
    }

    pub fn count_bytes(&self, bytes: usize) {
        self.totals.update(|totals| Totals { bytes: totals.bytes + bytes as u64, ..totals });
    }

    pub(super) fn count(
        &self,
        key: &[u8],
        outcome: Result<Outcome, Setback>,
    ) -> anyhow::Result<()> {
        let mut totals = self.totals.get();
        let key = || str::from_utf8(key).map_or_else(|_| quote(key), |text| format!("{text:?}"));
        match outcome {
            Ok(Outcome::Copied) => totals.copied += 1,
            Ok(Outcome::Kept) => totals.kept += 1,
            Ok(Outcome::Gone) => {}
            Err(Setback::Skipped(reason)) => {
                self.note(format!("skipped {}: {reason}", key()));
                totals.skipped += 1;
            }
            Err(Setback::Failed(reason)) => {
                self.note(format!("failed {}: {reason}", key()));
                totals.failed += 1;
            }
            Err(Setback::Moved) => {
                self.note(format!("failed {}: another node of the cluster has it", key()));
                totals.failed += 1;
            }
            Err(Setback::Fatal(error)) => return Err(error),
        }
        self.totals.set(totals);
        Ok(())
    }

    pub async fn show_progress(&self) -> ! {
        loop {
            if self.spinner.is_hidden() {
                tokio::time::sleep(LOG_PERIOD).await;
                eprintln!("so far: {}", self.summary());
            } else {
                self.spinner.set_message(self.summary());
                self.spinner.tick();
                tokio::time::sleep(TERMINAL_PERIOD).await;
            }
        }
    }

    /// Returns whether no key failed.
    pub fn finish(&self) -> bool {
        self.spinner.finish_and_clear();
        println!("{}", self.summary());
        self.totals.get().failed == 0
    }

    fn summary(&self) -> String {
        let Totals { copied, kept, skipped, failed, bytes } = self.totals.get();
        let size = ByteSize(bytes);
        format!(
            "{copied} keys copied and verified ({size}), {kept} already there, {skipped} skipped, {failed} failed"
        )
    }
}
