//! A dead letter's reason, when no nack gave one.

pub const MISSED_DEADLINE: &str = "the ack_deadline passed";
pub const BROKE_OFF: &str = "its consumer stopped or started again without settling it";
pub const WAS_CLAIMED: &str = "it was claimed from a consumer that left it idle";
pub const WAS_NACKED: &str = "it was nacked, with no reason given";
pub const OVER_LIMIT: &str = "it had failed as often as max_deliveries allows";
