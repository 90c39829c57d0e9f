//! A name and its score, in 32 bytes unless the name is longer than 24.

use compact_str::CompactString;

#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    name: CompactString,
    score: f64,
}

impl Member {
    pub fn new(name: &str, score: f64) -> Self {
        Self { name: CompactString::new(name), score: without_negative_zero(score) }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn score(&self) -> f64 {
        self.score
    }

    pub(super) fn set_score(&mut self, score: f64) {
        self.score = without_negative_zero(score);
    }

    /// The bytes held outside the member itself.
    pub(super) fn heap_bytes(&self) -> usize {
        super::heap_bytes(&self.name)
    }
}

/// The two zeros are one score, but `total_cmp` would tell them apart.
fn without_negative_zero(score: f64) -> f64 {
    score + 0.0
}
