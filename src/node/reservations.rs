//! Memory that is set aside for writes which amplify, from admission until they have been applied.
//!
//! The log sees to it that such writes never take more than there is, by failing the later ones. This
//! has those of one node wait for each other instead.

use tokio::sync::watch;

#[derive(Default)]
pub struct Reservations(watch::Sender<u64>);

pub struct Reserved<'a> {
    total: &'a watch::Sender<u64>,
    bytes: u64,
}

impl Reservations {
    /// Waits until `wanted` fits beside the others, or those have become few.
    pub async fn reserve(&self, wanted: u64, memory_left: impl Fn() -> u64) -> Reserved<'_> {
        let mut changes = self.0.subscribe();
        loop {
            let left = memory_left();
            let bytes = wanted.min(left - left / 8);
            let mut is_reserved = false;
            self.0.send_if_modified(|total| {
                is_reserved = total.saturating_add(wanted) <= left || *total <= left / 8;
                *total += if is_reserved { bytes } else { 0 };
                // Only a release is news to those that wait.
                false
            });
            if is_reserved {
                return Reserved { total: &self.0, bytes };
            }
            _ = changes.changed().await;
        }
    }
}

impl Drop for Reserved<'_> {
    fn drop(&mut self) {
        self.total.send_modify(|total| *total -= self.bytes);
    }
}
