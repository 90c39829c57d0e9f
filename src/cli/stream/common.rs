//! What the subcommands of `fourfold stream` share.

use std::io::{self, IsTerminal};

use anyhow::{Result, ensure};

use crate::api::{OverviewRequest, OverviewResponse};
use crate::cli::report::{Record, Report};
use crate::grpc::Remote;

pub struct Session {
    pub remote: Remote,
    pub report: Report,
}

#[derive(clap::Args)]
pub struct GroupName {
    /// The stream
    pub key: String,
    /// Its consumer group
    pub group: String,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Consent {
    /// Do not ask before removing anything
    #[arg(long, short)]
    yes: bool,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Limit {
    /// The most to list. 0 is all
    #[arg(long, value_name = "N", default_value = "100")]
    limit: usize,
}

impl Consent {
    /// `loss` says what would be lost, as "this removes 5 entries".
    pub fn ask(self, loss: &str) -> Result<()> {
        if self.yes {
            return Ok(());
        }
        ensure!(io::stdin().is_terminal(), "{loss}. Add --yes to go ahead");
        eprint!("{loss}. Go ahead? [y/N] ");
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        ensure!(
            ["y", "yes"].contains(&answer.trim().to_lowercase().as_str()),
            "nothing was changed"
        );
        Ok(())
    }
}

impl Session {
    /// A node with no majority refuses other reads, but answers this one.
    pub async fn overview(&self, request: OverviewRequest) -> Result<OverviewResponse> {
        let cluster = self.remote.find_majority().await?;
        let overview = self.remote.unary("AdminService/Overview", request).await?;
        if !cluster.has_quorum() {
            eprintln!("note: {} has no majority, so this may be old", self.remote.address());
        }
        Ok(overview)
    }

    /// Prints a long list a page at a time. `page` is told how many records are wanted, and returns
    /// those that it has and whether more may follow.
    pub async fn list_pages(
        &self,
        Limit { limit }: Limit,
        if_empty: &str,
        mut page: impl AsyncFnMut(usize) -> Result<(Vec<Record>, bool)>,
    ) -> Result<()> {
        const PAGE: usize = 1000;
        let limit = if limit == 0 { usize::MAX } else { limit };
        let mut listed = 0;
        loop {
            let (records, has_more) = page(PAGE.min(limit - listed)).await?;
            listed += records.len();
            if !records.is_empty() || listed == 0 && !has_more {
                self.report.list(&records, if_empty)?;
            }
            if !has_more {
                return Ok(());
            }
            if listed >= limit {
                eprintln!("note: these are the first {limit}. --limit 0 lists all");
                return Ok(());
            }
        }
    }
}

/// Such as "1 entry" and "2 entries".
pub fn counted(count: u64, one: &str, many: &str) -> String {
    format!("{count} {}", if count == 1 { one } else { many })
}

pub fn entries(count: u64) -> String {
    counted(count, "entry", "entries")
}
