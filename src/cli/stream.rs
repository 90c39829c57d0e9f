//! `fourfold stream`: what a queue has that Redis has no words for.

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::{Duration, SystemTime};

use super::target::Target;
use crate::api::*;
use crate::grpc::Remote;
use crate::redis::quote;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    target: Target,

    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show a group's policy, after changing the fields that are given
    Policy {
        key: String,
        group: String,
        #[command(flatten)]
        changes: PolicyFlags,
    },
    /// Have a group go on from the entries that were added at this time
    Seek {
        key: String,
        group: String,
        /// In UTC, such as 2026-05-12T09:00:00Z
        #[arg(value_parser = humantime::parse_rfc3339_weak)]
        time: SystemTime,
    },
    /// Give all of a group's dead letters back to it
    Redrive {
        key: String,
        group: String,
        /// The stream that has them [default: the policy's]
        #[arg(long, value_name = "KEY")]
        from: Option<String>,
    },
    /// List the delayed entries, with their handles
    Delayed { key: String },
    /// Drop delayed entries
    Cancel {
        key: String,
        #[arg(required = true)]
        handles: Vec<String>,
    },
}

#[derive(clap::Args)]
struct PolicyFlags {
    #[arg(long, value_name = "TIME", value_parser = duration)]
    ack_deadline: Option<prost_types::Duration>,
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_deliveries: Option<u64>,
    #[arg(long, value_name = "KEY", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    dead_letter_key: Option<String>,
    #[arg(long, value_name = "FIELD", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    order_by_field: Option<String>,
    /// The first wait. 0s is none
    #[arg(long, value_name = "TIME", value_parser = duration)]
    backoff: Option<prost_types::Duration>,
    #[arg(long, value_name = "TIME", value_parser = duration, requires = "backoff")]
    backoff_max: Option<prost_types::Duration>,
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_pending: Option<u64>,
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    max_held_back: Option<u64>,
    #[arg(long, value_name = "TIME", value_parser = duration)]
    idle_consumer_timeout: Option<prost_types::Duration>,
    /// Put a field back to its default, such as "order-by-field"
    #[arg(long, value_name = "FIELD", value_parser = policy_field)]
    clear: Vec<i32>,
}

fn duration(text: &str) -> anyhow::Result<prost_types::Duration> {
    Ok(humantime::parse_duration(text)?.try_into()?)
}

fn policy_field(text: &str) -> Result<i32, &'static str> {
    let name = format!("POLICY_FIELD_{}", text.to_uppercase().replace('-', "_"));
    PolicyField::from_str_name(&name).map(i32::from).ok_or("a policy has no such field")
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(Flags { target, action }: Flags) -> anyhow::Result<ExitCode> {
    let remote = target.connect().await?;
    match action {
        Action::Policy { key, group, changes } => {
            print_policy(policy(&remote, key, group, changes).await?)?
        }
        Action::Seek { key, group, time } => {
            remote
                .call(SeekGroupRequest {
                    key,
                    group,
                    start_time: Some(time.into()),
                    ..Default::default()
                })
                .await?;
        }
        Action::Redrive { key, group, from } => {
            let dead_letter_key = from.unwrap_or_default();
            redrive(&remote, RedriveRequest { key, group, dead_letter_key, ..Default::default() })
                .await?;
        }
        Action::Delayed { key } => list_delayed(&remote, key).await?,
        Action::Cancel { key, handles } => {
            let reply =
                remote.call(CancelDelayedRequest { key, handles, ..Default::default() }).await?;
            writeln!(io::stdout(), "{} cancelled", reply.cancelled())?;
            let missing = reply.missing_handles.join(", ");
            anyhow::ensure!(
                missing.is_empty(),
                "these are due already, or were cancelled before: {missing}"
            );
        }
    }
    Ok(ExitCode::SUCCESS)
}

async fn policy(
    remote: &Remote,
    key: String,
    group: String,
    flags: PolicyFlags,
) -> anyhow::Result<Option<GroupPolicy>> {
    let changes = GroupPolicy {
        ack_deadline: flags.ack_deadline,
        max_deliveries: flags.max_deliveries.unwrap_or(0),
        dead_letter_key: flags.dead_letter_key.unwrap_or_default(),
        order_by_field: flags.order_by_field.unwrap_or_default(),
        backoff: flags.backoff.map(|_| Backoff { initial: flags.backoff, max: flags.backoff_max }),
        max_pending: flags.max_pending.unwrap_or(0),
        max_held_back: flags.max_held_back.unwrap_or(0),
        idle_consumer_timeout: flags.idle_consumer_timeout,
    };
    if changes != GroupPolicy::default() || !flags.clear.is_empty() {
        let update = UpdateGroupPolicyRequest {
            key,
            group,
            policy: Some(changes),
            clear: flags.clear,
            ..Default::default()
        };
        return Ok(remote.call(update).await?.policy);
    }
    // Only to look needs no right to write.
    let listed = remote.call(ListGroupsRequest { key, start: group.clone() }).await?;
    let found = listed.groups.into_iter().find(|it| it.name == group);
    Ok(found.ok_or_else(|| anyhow::anyhow!("the stream has no group {}", Quoted(&group)))?.policy)
}

fn print_policy(policy: Option<GroupPolicy>) -> io::Result<()> {
    let Some(policy) = policy else { return writeln!(io::stdout(), "no policy") };
    let time = |it: Option<prost_types::Duration>| {
        Some(humantime::format_duration(Duration::try_from(it?).ok()?).to_string())
    };
    let count = |it: u64| (it > 0).then(|| it.to_string());
    let text = |it: &str| (!it.is_empty()).then(|| it.escape_debug().to_string());
    let backoff = policy.backoff.unwrap_or_default();
    let fields = [
        ("ack-deadline", time(policy.ack_deadline)),
        ("max-deliveries", count(policy.max_deliveries)),
        ("dead-letter-key", text(&policy.dead_letter_key)),
        ("order-by-field", text(&policy.order_by_field)),
        ("backoff", time(backoff.initial)),
        ("backoff-max", time(backoff.max)),
        ("max-pending", count(policy.max_pending)),
        ("max-held-back", count(policy.max_held_back)),
        ("idle-consumer-timeout", time(policy.idle_consumer_timeout)),
    ];
    let mut set = fields.into_iter().filter_map(|(name, value)| Some((name, value?)));
    set.try_for_each(|(name, value)| writeln!(io::stdout(), "{name} {value}"))
}

async fn redrive(remote: &Remote, mut request: RedriveRequest) -> anyhow::Result<()> {
    let mut redriven = 0;
    loop {
        let page = remote.call(request.clone()).await?;
        redriven += page.redriven();
        if page.next_id.is_empty() {
            return Ok(writeln!(io::stdout(), "{redriven} redriven")?);
        }
        request.start = page.next_id;
    }
}

async fn list_delayed(remote: &Remote, key: String) -> anyhow::Result<()> {
    let mut request = ListDelayedRequest { key, ..Default::default() };
    loop {
        let page = remote.call(request.clone()).await?;
        for DelayedEntry { handle, due_time, entry } in page.entries {
            let mut line = format!("{handle} {}", due_time.unwrap_or_default());
            for field in entry.unwrap_or_default().fields.iter() {
                line +=
                    &format!(" {} {}", quote(field.name.as_bytes()), quote(field.value.as_bytes()));
            }
            writeln!(io::stdout(), "{line}")?;
        }
        if page.next_handle.is_empty() {
            return Ok(());
        }
        request.start = page.next_handle;
    }
}
