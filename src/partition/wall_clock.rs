//! This node's wall clock, without the jumps that do not last.

/// A smaller step is an ordinary correction, and is followed at once.
pub const JUMP_MS: u64 = 1000;

/// How long the wall clock must stay where it has jumped to, before it is believed.
const PROBATION_MS: i64 = 30_000;

/// Offsets are the wall clock's time less the steady time, so they change only when it is set.
#[derive(Debug, Default)]
pub struct WallClock {
    trusted_offset_ms: i64,
    jump: Option<Jump>,
}

#[derive(Clone, Copy, Debug)]
struct Jump {
    offset_ms: i64,
    since_ms: i64,
}

impl WallClock {
    pub fn trusting(offset_ms: i64) -> Self {
        Self { trusted_offset_ms: offset_ms, jump: None }
    }

    /// Takes the offset that is seen at this steady time, and returns the one to believe.
    pub fn observe(&mut self, offset_ms: i64, steady_ms: i64) -> i64 {
        let is_near = |other_ms: i64| offset_ms.abs_diff(other_ms) <= JUMP_MS;
        let seconds = (offset_ms - self.trusted_offset_ms) / 1000;
        match self.jump {
            jump if is_near(self.trusted_offset_ms) => {
                if jump.is_some() {
                    tracing::info!("the wall clock is back, and its jump was not followed");
                }
                *self = Self::trusting(offset_ms);
            }
            Some(jump) if is_near(jump.offset_ms) => {
                if steady_ms - jump.since_ms >= PROBATION_MS {
                    tracing::warn!(
                        seconds,
                        "the wall clock's jump has lasted, and is now believed"
                    );
                    *self = Self::trusting(offset_ms);
                }
            }
            _ => {
                tracing::warn!(
                    seconds,
                    "the wall clock has jumped, which is ignored unless it lasts"
                );
                self.jump = Some(Jump { offset_ms, since_ms: steady_ms });
            }
        }
        self.trusted_offset_ms
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each reading is an offset and a steady time, in seconds.
    fn believed<const N: usize>(readings: [(i64, i64); N]) -> [i64; N] {
        let mut clock = WallClock::default();
        readings.map(|(offset, steady)| clock.observe(offset * 1000, steady * 1000) / 1000)
    }

    #[test]
    fn a_jump_is_followed_only_once_it_has_lasted() {
        assert_eq!(believed([(1, 0), (900, 1), (900, 30), (900, 31)]), [1, 1, 1, 900]);
        assert_eq!(believed([(-900, 0), (-900, 29), (-900, 30)]), [0, 0, -900]);
        // A return, or a jump elsewhere, starts the wait again.
        assert_eq!(believed([(900, 0), (0, 20), (900, 21), (900, 40)]), [0; 4]);
        assert_eq!(believed([(900, 0), (500, 20), (500, 40), (500, 50)]), [0, 0, 0, 500]);
    }
}
