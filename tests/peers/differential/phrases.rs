//! The words of Redis's errors that programs match on.

/// Every error that Redis gives in these tests has at least one.
const PHRASES: &str = "\
syntax error|Syntax error in HELLO option|wrong number of arguments|unknown command|unknown subcommand|\
Unsupported option|Unrecognized option|options at the same time are not compatible|\
value is not an integer or out of range|value is not a valid float|offset is out of range|\
timeout is not an integer or out of range|timeout is negative|invalid expire time in '|invalid cursor|\
no such key|DB index is out of range|source and destination objects are the same|\
Operation against a key holding the wrong kind of value|\
bit offset is not an integer or out of range|bit is not an integer or out of range|must be 1 or 0|\
a single source key|at least two source keys|Invalid bitfield type|Invalid OVERFLOW type|\
only supports the GET subcommand|exceeds maximum allowed size|decrement would overflow|NaN or Infinity|\
not a valid HyperLogLog string value|Corrupted HLL object|\
invalid longitude,latitude pair|unsupported unit provided|need numeric radius|need numeric width|\
need numeric height|cannot be negative|COUNT must be > 0|requires COUNT argument|\
exactly one of BYRADIUS and BYBOX|exactly one of FROMMEMBER or FROMLONLAT|could not decode requested zset member|\
not compatible with WITHDIST|single increment-element pair|resulting score is not a number|\
min or max is not a float|not valid string range item|at least 1 input key is needed|weight value is not a float|\
Invalid stream ID specified|must be greater than 0-0|equal or smaller than the target stream top item|\
exhausted the last possible ID|argument must be >= 0|must be a positive integer|must be positive|\
must match the number of arguments|doesn't match numids|mode must be SILENT, FAIL, or FATAL|\
Unrecognized XNACK option|Unrecognized XCLAIM option|Invalid RETRYCOUNT|option argument for XCLAIM|\
Invalid min-idle-time argument|min-idle-time is not an integer|smaller than the target stream top item|\
smaller than the target stream length|max_deleted_entry_id|At least one parameter|must be between 1 and|\
specified multiple times|invalid start ID|invalid end ID|list of streams|only supported by XREADGROUP|\
can be specified only|ID is meaningless|Missing GROUP option|requires the key to exist|\
Consumer Group name already exists|\
Unknown client type|Invalid client ID|cannot contain spaces|Protocol version is not an integer|\
unsupported protocol version|without any password configured|without MULTI|Transaction discarded";

/// Whether our error has Redis's code, and its phrases. A missing group must be named as Redis names it.
pub fn are_alike(theirs: &str, ours: &str) -> bool {
    if theirs.starts_with("NOGROUP") {
        return theirs == ours;
    }
    // After "syntax error", Redis at times explains, as we do in our own words.
    let phrases = if theirs.starts_with("ERR syntax error") { "syntax error" } else { PHRASES };
    let found = Vec::from_iter(phrases.split('|').filter(|phrase| theirs.contains(phrase)));
    theirs.split(' ').next() == ours.split(' ').next()
        && !found.is_empty()
        && found.iter().all(|phrase| ours.contains(phrase))
}

pub fn is_about_a_key(error: &str) -> bool {
    let phrases = ["WRONGTYPE", "NOGROUP", "no such key", "could not decode", "requires the key"];
    phrases.iter().any(|phrase| error.contains(phrase))
}

#[test]
fn an_error_with_other_words_is_not_alike() {
    assert!(are_alike("ERR COUNT must be > 0", "ERR COUNT must be > 0: 0 is below 1"));
    assert!(!are_alike("ERR COUNT must be > 0", "ERR COUNT must be 1 or more"));
    assert!(!are_alike("ERR words that are not listed", "ERR words that are not listed"));
}
