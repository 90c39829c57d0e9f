//! A stream's standing limits.

use anyhow::{Result, ensure};
use bytesize::ByteSize;

use super::common::{Consent, Session, entries};
use crate::api::*;
use crate::cli::report::{Record, Value};
use crate::cli::times::{format_duration, now, parse_duration, parse_id};

const CLOCK_SKEW_MS: i64 = 60_000;

#[derive(clap::Args)]
pub struct Flags {
    /// The stream
    key: String,

    /// Remove entries this long after their append
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_age: Option<prost_types::Duration>,

    /// Remove the oldest entries beyond this many
    #[arg(long, value_name = "N")]
    max_length: Option<u64>,

    /// Remove the oldest entries beyond this size, such as 10GiB
    #[arg(long, value_name = "SIZE")]
    max_bytes: Option<ByteSize>,

    /// Remove only what every group has acknowledged
    #[arg(long)]
    only_acknowledged: bool,

    /// Refuse an append that would pass the length or the size
    #[arg(long)]
    refuse_when_full: bool,

    /// Take a limit or a rule off
    #[arg(long, value_name = "FIELD", value_delimiter = ',')]
    clear: Vec<Setting>,

    #[command(flatten)]
    consent: Consent,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Setting {
    MaxAge,
    MaxLength,
    MaxBytes,
    OnlyAcknowledged,
    RefuseWhenFull,
    /// Every one that is not given
    All,
}

impl Flags {
    fn applied_to(&self, old: Retention) -> Result<Retention> {
        let set = |flag: bool| flag.then_some(());
        Ok(Retention {
            max_age: self.choose(Setting::MaxAge, self.max_age, old.max_age)?,
            max_length: self.choose(Setting::MaxLength, self.max_length, old.max_length)?,
            max_bytes: self.choose(
                Setting::MaxBytes,
                self.max_bytes.map(|it| it.0),
                old.max_bytes,
            )?,
            only_acknowledged: self
                .choose(
                    Setting::OnlyAcknowledged,
                    set(self.only_acknowledged),
                    set(old.only_acknowledged),
                )?
                .is_some(),
            refuse_when_full: self
                .choose(
                    Setting::RefuseWhenFull,
                    set(self.refuse_when_full),
                    set(old.refuse_when_full),
                )?
                .is_some(),
        })
    }

    fn choose<T>(&self, setting: Setting, given: Option<T>, old: Option<T>) -> Result<Option<T>> {
        let is_cleared = self.clear.contains(&setting);
        ensure!(given.is_none() || !is_cleared, "--clear names a field that is also given");
        Ok(given.or(old.filter(|_| !is_cleared && !self.clear.contains(&Setting::All))))
    }
}

pub fn record(retention: Option<Retention>) -> Record {
    let retention = retention.unwrap_or_default();
    vec![
        ("max-age", Value::Span(retention.max_age)),
        ("max-length", retention.max_length.into()),
        ("max-bytes", retention.max_bytes.map(Value::Bytes).into()),
        ("only-acknowledged", retention.only_acknowledged.then_some(true).into()),
        ("refuse-when-full", retention.refuse_when_full.then_some(true).into()),
    ]
}

/// What new limits would remove at once. Age is judged by the first ID, since only that is known here.
fn loss(info: &InfoResponse, old: Retention, new: Retention) -> Option<String> {
    let now_ms = time::timestamp_ms(now().into())?;
    let first_ms = parse_id(&info.first_entry.as_ref()?.id).ok()?.ms;
    // An ID that is far ahead of the clock is the producer's own, and tells nothing.
    let age_ms = now_ms.saturating_sub_unsigned(first_ms);
    let age_ms = if age_ms < -CLOCK_SKEW_MS { i64::MAX } else { age_ms };
    // A stream that is at its limit is always about to lose an entry to it.
    let is_stricter = new.max_age.and_then(time::duration_ms).is_some_and(|new_ms| {
        let old_ms = old.max_age.and_then(time::duration_ms).filter(|_| !old.only_acknowledged);
        new_ms < age_ms && old_ms.is_none_or(|old_ms| new_ms < old_ms)
    });
    let limits_size = new.only_acknowledged || !new.refuse_when_full;
    let excess = |most: Option<u64>, found: u64| {
        found.checked_sub(most?).filter(|&it| limits_size && it > 0)
    };
    let removed = [
        excess(new.max_length, info.length()).map(|count| format!("the oldest {}", entries(count))),
        excess(new.max_bytes, info.bytes())
            .map(|bytes| format!("the oldest {} of entries", ByteSize(bytes))),
        new.max_age
            .filter(|_| is_stricter)
            .map(|age| format!("any entries older than {}", format_duration(age))),
    ];
    let what = removed.into_iter().flatten().reduce(|some, more| format!("{some} and {more}"))?;
    Some(match new.only_acknowledged {
        true => format!("this removes {what} now, as far as every group has acknowledged them"),
        false => format!("this removes {what} now, read or not"),
    })
}

pub async fn run(session: &Session, flags: Flags) -> Result<()> {
    let info = InfoRequest { key: flags.key.clone(), ..Default::default() };
    let info = session.remote.call(info).await?;
    let old = info.retention.unwrap_or_default();
    let new = flags.applied_to(old)?;
    if new != old {
        if let Some(loss) = loss(&info, old, new) {
            flags.consent.ask(&loss)?;
        }
        let configure =
            ConfigureRequest { key: flags.key, retention: Some(new), ..Default::default() };
        session.remote.call(configure).await?;
    }
    Ok(session.report.one(&record(Some(new)), "no retention")?)
}
