//! `fourfold stream`: looking at a queue and mending it, with a file for each subject.

mod common;
mod consumers;
mod delayed;
mod groups;
mod info;
mod letters;
mod policy;
mod retention;

use std::process::ExitCode;

use self::common::{GroupName, Session};
use super::report::Report;
use super::target::Target;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten, next_help_heading = "Output")]
    report: Report,

    #[command(flatten, next_help_heading = "Server")]
    target: Target,

    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the largest streams
    List,
    /// Show a stream's length, size, ends and retention
    Info {
        /// The stream
        key: String,
    },
    /// Show a stream's retention, after changing the limits that are given
    Retention(retention::Flags),
    /// List a stream's groups, or those of all streams with the ones that need attention first
    Groups {
        /// The stream
        key: Option<String>,
    },
    /// Create a group, and its stream if that is missing
    CreateGroup(groups::Create),
    /// Delete a group, with its consumers and its list of pending entries
    DeleteGroup(groups::Delete),
    /// Show a group's policy, after changing the fields that are given
    Policy(policy::Flags),
    /// Move a group back to replay entries, or forward to skip them
    Seek(groups::Seek),
    /// List a group's consumers, those that hold most first
    Consumers(GroupName),
    /// Delete consumers that have gone. Under a policy, what they hold goes to the others
    DeleteConsumers(consumers::Delete),
    /// List the entries that a group has read and not acknowledged
    Pending(consumers::Pending),
    /// List a group's dead letters, or count them by reason
    DeadLetters(letters::List),
    /// Give dead letters back to their group: all, or those that are chosen
    Redrive(letters::Redrive),
    /// List the delayed entries, with their handles
    Delayed(delayed::List),
    /// Drop delayed entries
    Cancel(delayed::Cancel),
}

#[tokio::main(flavor = "current_thread")]
pub async fn run(Flags { report, target, action }: Flags) -> anyhow::Result<ExitCode> {
    let session = &Session { remote: target.connect().await?, report };
    match action {
        Action::List => info::list(session).await,
        Action::Info { key } => info::show(session, key).await,
        Action::Retention(flags) => retention::run(session, flags).await,
        Action::Groups { key: Some(key) } => groups::list(session, &key).await,
        Action::Groups { key: None } => groups::list_all(session).await,
        Action::CreateGroup(flags) => groups::create(session, flags).await,
        Action::DeleteGroup(flags) => groups::delete(session, flags).await,
        Action::Policy(flags) => policy::run(session, flags).await,
        Action::Seek(flags) => groups::seek(session, flags).await,
        Action::Consumers(name) => consumers::list(session, name).await,
        Action::DeleteConsumers(flags) => consumers::delete(session, flags).await,
        Action::Pending(flags) => consumers::pending(session, flags).await,
        Action::DeadLetters(flags) => letters::list(session, flags).await,
        Action::Redrive(flags) => letters::redrive(session, flags).await,
        Action::Delayed(flags) => delayed::list(session, flags).await,
        Action::Cancel(flags) => delayed::cancel(session, flags).await,
    }?;
    Ok(ExitCode::SUCCESS)
}
