//! When a stream is changed, and under which rules.

/// Stored logs are replayed under the rules that they were written under.
#[derive(Clone, Copy, Debug, Default, Eq, PartialEq)]
pub enum Rules {
    /// Every delivery counts towards a policy's limit, retries wait only if told to, and age goes by
    /// the ID. No state is kept that only the later rules need.
    First,
    #[default]
    Current,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Moment {
    pub ms: u64,
    /// Every delivery before this time has been through an outage of the server.
    pub outage_ms: u64,
    pub rules: Rules,
}

impl Moment {
    pub fn is_current(self) -> bool {
        self.rules == Rules::Current
    }
}
