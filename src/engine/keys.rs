//! Commands on keys of any family.

use itertools::Itertools;

use super::effort::Effort;
use super::handler::{Effect, Handler, Outcome, ready};
use super::key_set::{Access, Indirect, Keys};
use super::object::Object;
use super::shard::Shard;
use super::value::Value;
use super::{Context, check};
use crate::api::expire_request::Expiry;
use crate::api::*;
use crate::structures::glob;

/// How many items a scan looks at by default, and at most.
const SCAN_ITEMS: u64 = 1000;
const SCAN_ITEMS_MAX: u64 = 100_000;

pub fn scan_limit(limit: u64) -> u64 {
    check::limit_or(limit, SCAN_ITEMS).min(SCAN_ITEMS_MAX)
}

/// What a look at one name takes, in steps.
fn match_steps(pattern: Option<&String>, name_bytes: usize) -> u64 {
    1 + pattern.map_or(0, |pattern| pattern.len() * name_bytes / 1024) as u64
}

/// Items lie side by side, so several take one step.
pub(super) fn scan_effort(limit: u64, pattern: Option<&String>, name_bytes: usize) -> Effort {
    Effort(scan_limit(limit).div_ceil(4)) * match_steps(pattern, name_bytes)
}

pub(super) fn no_such_key(key: &str) -> Error {
    Reason::NoSuchKey.error(format!("no such key {}", Quoted(key)))
}

impl Handler for KeyServiceDeleteRequest {
    type Response = KeyServiceDeleteResponse;

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::default().and("keys", &self.keys, Access::Write, Indirect::Fences)
    }

    fn check(&self) -> Result<()> {
        check::not_empty("keys", &self.keys)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let deleted = Some(self.keys.iter().filter(|key| context.remove(key)).count() as u64);
        ready(KeyServiceDeleteResponse { deleted })
    }
}

impl Handler for ExistsRequest {
    type Response = ExistsResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read_all("keys", &self.keys)
    }

    fn check(&self) -> Result<()> {
        check::not_empty("keys", &self.keys)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let count = Some(self.keys.iter().filter_map(|key| context.object(key)).count() as u64);
        ready(ExistsResponse { count })
    }
}

impl Handler for TypeRequest {
    type Response = TypeResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let key_type = context.value(&self.key).map(Value::key_type);
        ready(TypeResponse { r#type: key_type.unwrap_or_default().into() })
    }
}

impl Handler for RevisionsRequest {
    type Response = RevisionsResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read_all("keys", &self.keys)
    }

    fn check(&self) -> Result<()> {
        check::not_empty("keys", &self.keys)
    }

    fn items(&self) -> usize {
        self.keys.len()
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let revisions = self.keys.iter().map(|key| context.revision(key));
        ready(RevisionsResponse { revisions: revisions.collect::<Result<_>>()? })
    }
}

impl Handler for RenameRequest {
    type Response = RenameResponse;

    const EFFECT: Effect = Effect::Upkeep;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::All).and(
            "destination",
            [&self.destination],
            Access::Write,
            Indirect::Fences,
        )
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        context.object(&self.key).ok_or_else(|| no_such_key(&self.key))?;
        let renames = !self.keep_destination || context.object(&self.destination).is_none();
        if renames {
            context.rename(&self.key, &self.destination);
        }
        ready(RenameResponse { renamed: Some(renames) })
    }
}

impl Handler for CopyRequest {
    type Response = CopyResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::default().and("key", [&self.key], Access::Read, Indirect::All).and(
            "destination",
            [&self.destination],
            Access::Write,
            Indirect::Fences,
        )
    }

    fn amplifies(&self) -> bool {
        true
    }

    fn check(&self) -> Result<()> {
        check::require(self.key != self.destination, "destination", "is the same as key")
    }

    fn effort(&self, context: &Context) -> Effort {
        Effort::of(context.value(&self.key).map_or(0, Value::heap_bytes) / 256)
    }

    fn growth(&self, context: &Context) -> u64 {
        context.value(&self.key).map_or(0, |value| value.nominal_bytes(context.now()))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let may_copy = self.replace || context.object(&self.destination).is_none();
        let Some(source) = context.object(&self.key).filter(|_| may_copy) else {
            return ready(CopyResponse { copied: Some(false) });
        };
        context.grow(|| source.value.nominal_bytes(context.now()))?;
        let value = source.value.duplicate();
        let deadline_ms = source.deadline_ms;
        context.put(&self.destination, value);
        context.set_deadline(&self.destination, deadline_ms);
        ready(CopyResponse { copied: Some(true) })
    }
}

impl ExpireRequest {
    fn deadline_ms(&self, now_ms: u64) -> Result<u64> {
        match check::required("ttl or expire_time", self.expiry)? {
            Expiry::Ttl(ttl) => Ok(check::deadline_after(now_ms, check::signed_ms("ttl", ttl)?)),
            Expiry::ExpireTime(time) => check::timestamp_ms("expire_time", time),
        }
    }
}

impl Handler for ExpireRequest {
    type Response = ExpireResponse;

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::Fences)
    }

    fn check(&self) -> Result<()> {
        self.deadline_ms(0)?;
        check::comparable(self.only_if, self.only_when)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let new_ms = self.deadline_ms(context.now_ms())?;
        let changes = context.object(&self.key).map(|it| it.deadline_ms).is_some_and(|old_ms| {
            check::allows(self.only_if(), old_ms.is_some())
                && check::compares(self.only_when(), new_ms, old_ms.unwrap_or(u64::MAX))
        });
        if changes {
            context.set_deadline(&self.key, Some(new_ms));
        }
        ready(ExpireResponse { changed: Some(changes) })
    }
}

impl Handler for TtlRequest {
    type Response = TtlResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::read(&self.key)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let object = context.object(&self.key);
        let deadline_ms = object.and_then(|it| it.deadline_ms);
        ready(TtlResponse {
            exists: Some(object.is_some()),
            ttl: deadline_ms.map(|ms| time::duration(ms - context.now_ms())),
            expire_time: deadline_ms.map(time::timestamp),
        })
    }
}

impl Handler for PersistRequest {
    type Response = PersistResponse;

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::write(&self.key, Indirect::Fences)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let expires = context.object(&self.key).and_then(|it| it.deadline_ms).is_some();
        if expires {
            context.set_deadline(&self.key, None);
        }
        ready(PersistResponse { changed: Some(expires) })
    }
}

impl Handler for KeyServiceScanRequest {
    type Response = KeyServiceScanResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::everything(Access::Read)
    }

    fn check(&self) -> Result<()> {
        check::known::<KeyType>("type", self.r#type)?;
        check::name("pattern", self.pattern())
    }

    fn effort(&self, _: &Context) -> Effort {
        // Longer names soon use up the looks.
        scan_effort(self.limit, self.pattern.as_ref(), 64)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let by_shard = context.shards().map(|shard| shard.scan_from(self.cursor));
        let objects = by_shard.kmerge_by(|a, b| a.0 < b.0);
        // Expired keys count as seen, unless the scan is logged: replicas free them at their own pace.
        let is_alive = |object: &Object| object.is_alive_at(context.now_ms());
        let objects = objects.filter(|(_, object)| !context.is_logged() || is_alive(object));
        let matches = glob::matcher(self.pattern.as_deref());
        let is_wanted = |object: &&Object| {
            is_alive(object)
                && context.owns(&object.key)
                && [KeyType::Unspecified, object.value.key_type()].contains(&self.r#type())
                && matches(&object.key)
        };

        // A cursor is a hash, so the keys that share one go in the same page.
        let mut response = KeyServiceScanResponse::default();
        for (seen, (hash, colliding)) in (0..).zip(&objects.chunk_by(|&(hash, _)| hash)) {
            let colliding = Vec::from_iter(colliding.map(|(_, object)| object));
            let looks = colliding.iter().map(|it| match_steps(self.pattern.as_ref(), it.key.len()));
            // A request that has no looks left still gets a cursor.
            let may_look = context.look(looks.sum());
            let wanted = colliding.into_iter().filter(|it| may_look && is_wanted(it));
            let keys: Vec<&str> = wanted.map(|it| it.key.as_str()).sorted().collect();
            let bytes = keys.iter().map(|key| key.len() + 4).sum();
            if seen == scan_limit(self.limit) || !may_look || !context.reserve(bytes) {
                response.cursor = Some(hash);
                break;
            }
            response.keys.extend(keys.into_iter().map(String::from));
        }
        ready(response)
    }
}

impl Handler for KeyServiceCountRequest {
    type Response = KeyServiceCountResponse;

    fn keys(&self) -> Keys<'_> {
        Keys::everything(Access::Read)
    }

    fn effort(&self, context: &Context) -> Effort {
        // It counts past the keys that have expired and are yet to be freed.
        let has_expired =
            |shard: &Shard| shard.deadline_from(0).is_some_and(|ms| ms <= context.now_ms());
        Effort::long_if(context.shards().any(has_expired))
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        let counts = context.shards().map(|shard| shard.count_at(context.now_ms()));
        let (count, expiring) = counts.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1));
        ready(KeyServiceCountResponse {
            count: Some(count.saturating_sub(context.outbox_count()) as u64),
            expiring: Some(expiring as u64),
        })
    }
}

impl Handler for FlushRequest {
    type Response = FlushResponse;

    const EFFECT: Effect = Effect::Frees;

    fn keys(&self) -> Keys<'_> {
        Keys::everything(Access::Write)
    }

    fn run(&self, context: &mut Context) -> Result<Outcome<Self::Response>> {
        context.clear();
        ready(FlushResponse {})
    }
}
