//! `fourfold serve`.

use std::io::IsTerminal;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::{RangedU64ValueParser, TypedValueParser};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use crate::engine::SLOTS;
use crate::node::{Fsync, Settings};
use crate::server::{Listen, Server};

/// Threads for long reads. More than a few for each core would only hold more memory.
const BLOCKING_THREADS_PER_CORE: usize = 4;

#[derive(clap::Args)]
pub struct Flags {
    /// Where the data is kept. It is created if needed
    #[arg(long, env = "FOURFOLD_DATA_DIR", value_name = "DIR", default_value = "./fourfold-data")]
    data_dir: PathBuf,

    /// The address for gRPC
    #[arg(long, env = "FOURFOLD_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:50051")]
    listen: String,

    /// The address for Redis's protocol, such as 127.0.0.1:6379. Off by default
    #[arg(long, env = "FOURFOLD_RESP_LISTEN", value_name = "ADDR")]
    resp_listen: Option<String>,

    /// How many locks the keys are spread over. It can differ from one start to the next
    #[arg(long, env = "FOURFOLD_SHARDS", value_name = "N", default_value = "16", value_parser = shard_count())]
    shards: NonZeroUsize,

    /// "always" syncs before every reply. An interval such as "1s" can lose that much to a power cut
    #[arg(long, env = "FOURFOLD_FSYNC", value_name = "WHEN", default_value = "always")]
    fsync: Fsync,

    /// Refuse growth once keys and values hold this much, such as "512MiB". Stream entries are on disk
    #[arg(long, env = "FOURFOLD_MAX_MEMORY", value_name = "SIZE")]
    max_memory: Option<ByteSize>,

    /// How long a repeat of a request_id gets the first reply
    #[arg(long, env = "FOURFOLD_REQUEST_WINDOW", value_name = "TIME", default_value = "10m", value_parser = humantime::parse_duration)]
    request_window: Duration,

    /// The most memory for those replies [default: 64MiB, or a sixteenth of --max-memory]
    #[arg(long, env = "FOURFOLD_REQUEST_WINDOW_SIZE", value_name = "SIZE")]
    request_window_size: Option<ByteSize>,

    /// What to log: "error", "warn", "info" or "debug", or a filter by module
    #[arg(long, env = "FOURFOLD_LOG", value_name = "LEVEL", default_value = "info,lsm_tree=warn")]
    log: String,
}

fn shard_count() -> impl TypedValueParser<Value = NonZeroUsize> {
    RangedU64ValueParser::<usize>::new().range(1..=SLOTS as u64).try_map(NonZeroUsize::try_from)
}

impl Flags {
    fn settings(&self) -> Settings {
        // As in Redis, a limit of 0 is none.
        let max_memory = self.max_memory.map(|size| size.0).filter(|&bytes| bytes > 0);
        let defaults = Settings::new(self.data_dir.clone(), max_memory);
        Settings {
            shards: self.shards,
            fsync: self.fsync,
            request_window: self.request_window,
            request_window_bytes: self
                .request_window_size
                .map_or(defaults.request_window_bytes, |it| it.0),
            ..defaults
        }
    }
}

pub fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_new(&flags.log)?)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .init();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .max_blocking_threads(
            BLOCKING_THREADS_PER_CORE * std::thread::available_parallelism()?.get(),
        )
        .enable_all()
        .build()?;
    let served = runtime.block_on(serve(flags));
    // The data is safe by now, so a long read need not be waited for.
    runtime.shutdown_background();
    served.map(|()| ExitCode::SUCCESS)
}

async fn serve(flags: Flags) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let settings = flags.settings();
    let server =
        Server::start(settings, &Listen { grpc: flags.listen, resp: flags.resp_listen }).await?;
    let resp = server.resp_address()?.map(tracing::field::display);
    tracing::info!(data_dir = ?flags.data_dir, grpc = %server.grpc_address()?, resp, "ready");
    let shutdown = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    server.run(shutdown).await
}
