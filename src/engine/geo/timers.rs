//! What happens to a geo set as time passes.

use super::events::Events;
use super::writes::remove_member;
use crate::engine::Context;
use crate::structures::stream::Allowance;

/// Expiries come first, so that no member is reported as dwelling after it has gone.
pub(in crate::engine) fn run_timers(context: &mut Context, key: &str, allowance: &mut Allowance) {
    expire_members(context, key, allowance);
    let now_ms = context.now_ms();
    let mut events = Events::of(key, now_ms);
    if let Ok(set) = context.geo_or_new(key) {
        while !allowance.is_spent() && set.next_dwell_ms().is_some_and(|ms| ms <= now_ms) {
            let bytes_before = events.bytes();
            set.report_dwell(|event| events.push(event, "time"));
            allowance.spend((events.bytes() - bytes_before) as u32);
        }
        while !allowance.is_spent() && set.expire_tombstone(now_ms) {
            allowance.spend(0);
        }
    }
    events.publish(context);
    context.hide_if_bare(key);
}

/// Removes the members whose time has come, while the allowance lasts.
pub(in crate::engine) fn expire_members(
    context: &mut Context,
    key: &str,
    allowance: &mut Allowance,
) {
    let now_ms = context.now_ms();
    let remember_until_ms = super::writes::tombstone_expiry_ms(context);
    while !allowance.is_spent()
        && let Ok(Some(set)) = context.geo_mut(key)
        && let Some((expires_ms, slot)) = set.first_to_expire().filter(|it| it.0 <= now_ms)
    {
        let member = set.member(slot).clone();
        let mut events = Events::of(key, expires_ms);
        events.track(set, member.name(), "expiry", |set| {
            remove_member(set, member.name(), None, remember_until_ms)
        });
        allowance.spend(events.bytes() as u32);
        events.publish(context);
    }
    context.hide_if_bare(key);
}
