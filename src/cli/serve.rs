//! `fourfold serve`.

use std::fmt::Display;
use std::io::IsTerminal;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::pin::pin;
use std::process::ExitCode;
use std::time::Duration;

use bytesize::ByteSize;
use clap::builder::{BoolishValueParser, RangedU64ValueParser, TypedValueParser};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::EnvFilter;

use super::cluster::NodeFlags;
use crate::access::{Gate, Tokens};
use crate::engine::SLOTS;
use crate::grpc::Traces;
use crate::net::ClientTls;
use crate::node::{Memory, Settings};
use crate::replication::Fsync;
use crate::server::{Listen, Server, ServerTls, allocator, watch_files};

/// Threads for long reads. More than a few for each core would only hold more memory.
const BLOCKING_THREADS_PER_CORE: usize = 4;

const CONNECTIONS: u64 = 10_000;
const RESERVED_FILES: u64 = 1024;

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

    /// The address for Prometheus metrics, such as 127.0.0.1:9090. Off by default
    #[arg(long, env = "FOURFOLD_METRICS_LISTEN", value_name = "ADDR")]
    metrics_listen: Option<String>,

    /// How many locks the keys are spread over. It can differ from one start to the next
    #[arg(long, env = "FOURFOLD_SHARDS", value_name = "N", default_value = "16", value_parser = shard_count())]
    shards: NonZeroUsize,

    /// "always" syncs before every reply. An interval such as "1s" can lose that much to a power cut
    #[arg(long, env = "FOURFOLD_FSYNC", value_name = "WHEN", default_value = "always")]
    fsync: Fsync,

    /// Refuse growth once keys and values hold this much, such as "512MiB". Stream entries are on disk
    /// [default: half of the cgroup's or the machine's memory, less 48MiB]
    #[arg(long, env = "FOURFOLD_MAX_MEMORY", value_name = "SIZE")]
    max_memory: Option<ByteSize>,

    /// Refuse growth once less disk is free [default: 512MiB, or half of a smaller disk]
    #[arg(long, env = "FOURFOLD_MIN_FREE_DISK", value_name = "SIZE")]
    min_free_disk: Option<ByteSize>,

    /// The most gRPC and RESP connections together [default: 10000, or 4 for each MiB of memory]
    #[arg(long, env = "FOURFOLD_MAX_CONNECTIONS", value_name = "N")]
    max_connections: Option<NonZeroU32>,

    /// The most subscriptions and blocked reads together [default: 100000, or 4 for each MiB of memory]
    #[arg(long, env = "FOURFOLD_MAX_SUBSCRIPTIONS", value_name = "N")]
    max_subscriptions: Option<u64>,

    /// How long a subscription may stay silent, at most 10s. Keep it under a proxy's idle timeout
    #[arg(long, env = "FOURFOLD_HEARTBEAT", value_name = "TIME", default_value = "10s", value_parser = heartbeat)]
    heartbeat: Duration,

    /// At shutdown, how long to take calls after health has turned to NOT_SERVING
    #[arg(long, env = "FOURFOLD_DRAIN_TIME", value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
    drain_time: Duration,

    /// How long a repeat of a request_id gets the first reply. A cluster takes the median of its nodes
    #[arg(long, env = "FOURFOLD_REQUEST_WINDOW", value_name = "TIME", default_value = "10m", value_parser = humantime::parse_duration)]
    request_window: Duration,

    /// The most memory for the filters that spare a new request_id a look at the disk [default: 64MiB, or a sixteenth of --max-memory]
    #[arg(long, env = "FOURFOLD_REQUEST_WINDOW_SIZE", value_name = "SIZE")]
    request_window_size: Option<ByteSize>,

    /// Log calls that take this long, not counting any wait for entries. "off" logs none
    #[arg(long, env = "FOURFOLD_SLOW_CALL", value_name = "TIME", default_value = "250ms", value_parser = slow_call)]
    slow_call: Duration,

    /// What to log: "error", "warn", "info" or "debug", or a filter by module
    #[arg(long, env = "FOURFOLD_LOG", value_name = "LEVEL", default_value = "info")]
    log: String,

    /// How to write the log
    #[arg(
        long,
        env = "FOURFOLD_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: LogFormat,

    /// An OpenTelemetry collector's gRPC address, for the spans of calls that carry a traceparent.
    /// With https:// before it, TLS by the system's roots
    #[arg(long, env = "FOURFOLD_OTLP_ENDPOINT", value_name = "ADDR")]
    otlp_endpoint: Option<String>,

    /// Use TLS to the collector, and trust this CA in place of the system's
    #[arg(long, env = "FOURFOLD_OTLP_CACERT", value_name = "FILE", requires = "otlp_endpoint")]
    otlp_cacert: Option<PathBuf>,

    /// Use TLS to the collector, and show this certificate
    #[arg(long, env = "FOURFOLD_OTLP_CERT", value_name = "FILE", requires_all = ["otlp_key", "otlp_endpoint"])]
    otlp_cert: Option<PathBuf>,

    /// That certificate's private key
    #[arg(long, env = "FOURFOLD_OTLP_KEY", value_name = "FILE", requires = "otlp_cert")]
    otlp_key: Option<PathBuf>,

    #[command(flatten)]
    access: AccessFlags,

    #[command(flatten)]
    cluster: NodeFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Access (files are reloaded when they change)")]
struct AccessFlags {
    /// The file of tokens that callers need one of. `fourfold token` adds to it
    #[arg(long, env = "FOURFOLD_TOKENS", value_name = "FILE")]
    tokens: Option<PathBuf>,

    /// Serve TLS with this certificate chain, in PEM
    #[arg(long, env = "FOURFOLD_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key, in PEM
    #[arg(long, env = "FOURFOLD_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Take only clients whose certificates this CA has signed
    #[arg(long, env = "FOURFOLD_TLS_CLIENT_CA", value_name = "FILE", requires = "tls_cert")]
    tls_client_ca: Option<PathBuf>,

    /// Listen beyond loopback with no check on who calls, as behind a sidecar that does it
    #[arg(long, env = "FOURFOLD_ALLOW_UNAUTHENTICATED", value_parser = BoolishValueParser::new())]
    allow_unauthenticated: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn slow_call(text: &str) -> Result<Duration, humantime::DurationError> {
    if text == "off" { Ok(Duration::MAX) } else { humantime::parse_duration(text) }
}

/// Clients take a longer silence for a dead connection.
fn heartbeat(text: &str) -> anyhow::Result<Duration> {
    let interval = humantime::parse_duration(text)?;
    anyhow::ensure!((10..=10_000).contains(&interval.as_millis()), "it must be from 10ms to 10s");
    Ok(interval)
}

/// Raises the limit on open files, and keeps connections from taking those that the data needs.
fn connections_allowed(wanted: u64) -> usize {
    let limit = getrlimit(Resource::Nofile);
    _ = setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
    let files = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    let allowed = wanted.min(files - RESERVED_FILES.min(files / 2));
    if allowed < wanted {
        tracing::warn!(files, allowed, "the limit on open files lowers --max-connections");
    }
    allowed as usize
}

/// A flag's value, lowered with a warning if it does not fit in the memory that there is.
fn fitted<T: Ord + Display>(flag: &str, wanted: T, most: T, memory: Memory) -> T {
    if wanted > most {
        let memory = ByteSize(memory.0);
        tracing::warn!(
            "{flag} {wanted} does not fit in {memory} of memory, and is lowered to {most}"
        );
    }
    wanted.min(most)
}

fn log_sizes(settings: &Settings, listen: &Listen) {
    tracing::info!(
        memory = %ByteSize(settings.memory.0),
        max_memory = %ByteSize(settings.max_memory),
        largest_request = %ByteSize(settings.largest_request_bytes as u64),
        requests_in_flight = %ByteSize(settings.request_bytes),
        replies_in_flight = %ByteSize(settings.reply_bytes),
        max_connections = listen.max_connections,
        max_subscriptions = settings.max_subscriptions,
        "sized"
    );
}

fn shard_count() -> impl TypedValueParser<Value = NonZeroUsize> {
    RangedU64ValueParser::<usize>::new().range(1..=SLOTS as u64).try_map(NonZeroUsize::try_from)
}

impl Flags {
    fn settings(&self, memory: Memory) -> anyhow::Result<Settings> {
        let max_memory = self.max_memory.map(|wanted| match wanted.0 {
            // In Redis, 0 is no limit. Here it is as much as fits.
            0 => memory.data_bytes_max(),
            _ => fitted("--max-memory", wanted, ByteSize(memory.data_bytes_max()), memory).0,
        });
        let defaults = Settings::within(memory, self.data_dir.clone(), max_memory);
        let max_subscriptions = self
            .max_subscriptions
            .map(|wanted| fitted("--max-subscriptions", wanted, memory.clients_max(), memory));
        let request_window_bytes = self.request_window_size.map(|wanted| {
            fitted("--request-window-size", wanted, ByteSize(memory.buffer_bytes()), memory).0
        });
        let tokens = self
            .access
            .tokens
            .clone()
            .map(|path| watch_files(vec![path], |it| Tokens::parse(&it[0])));
        let cluster = self.cluster.options()?;
        anyhow::ensure!(
            cluster.is_none() || self.fsync == Fsync::Always,
            "a cluster needs --fsync always: a node that forgot a record could undo a majority"
        );
        Ok(Settings {
            cluster,
            zone: self.cluster.zone.as_deref().unwrap_or_default().trim().into(),
            gate: tokens.transpose()?.map_or_else(Gate::default, Gate::new),
            min_free_disk: self.min_free_disk.map(|size| size.0),
            max_subscriptions: max_subscriptions.unwrap_or(defaults.max_subscriptions),
            heartbeat: self.heartbeat,
            slow_call: self.slow_call,
            shards: self.shards,
            fsync: self.fsync,
            request_window: self.request_window,
            request_window_bytes: request_window_bytes.unwrap_or(defaults.request_window_bytes),
            ..defaults
        })
    }

    fn listen(&self, memory: Memory) -> anyhow::Result<Listen> {
        let max_connections = match self.max_connections {
            Some(wanted) => {
                fitted("--max-connections", wanted.get().into(), memory.clients_max(), memory)
            }
            None => memory.clients_max().min(CONNECTIONS),
        };
        let AccessFlags { tls_cert, tls_key, tls_client_ca, allow_unauthenticated, .. } =
            &self.access;
        let tls = tls_cert.clone().zip(tls_key.clone());
        Ok(Listen {
            grpc: self.listen.clone(),
            advertise: self.cluster.advertise.clone(),
            resp: self.resp_listen.clone(),
            metrics: self.metrics_listen.clone(),
            peer: self.cluster.listen()?,
            tls: tls
                .map(|(cert, key)| ServerTls::watch(cert, key, tls_client_ca.clone()))
                .transpose()?,
            allow_unauthenticated: *allow_unauthenticated,
            max_connections: connections_allowed(max_connections),
            drain_time: self.drain_time,
            traces: self.traces()?,
        })
    }

    fn traces(&self) -> anyhow::Result<Traces> {
        let Some(address) = &self.otlp_endpoint else { return Ok(Traces::default()) };
        let tls = ClientTls {
            ca: self.otlp_cacert.clone(),
            cert_and_key: self.otlp_cert.clone().zip(self.otlp_key.clone()),
        };
        let has_files = tls.ca.is_some() || tls.cert_and_key.is_some();
        Traces::exported_to(address, has_files.then_some(&tls))
    }

    fn start_log(&self) -> anyhow::Result<()> {
        // Asked for everything, the transport's libraries would show the bytes of headers.
        let quiet = ["h2", "hyper", "opentelemetry", "rustls", "tonic", "tower", "lsm_tree", "sfa"]
            .map(|it| format!("{it}=warn,"));
        // Raft would report each call to a node that is down.
        let filter = EnvFilter::try_new(quiet.concat() + "openraft=off," + &self.log)?;
        let log = tracing_subscriber::fmt()
            .with_env_filter(filter)
            .with_writer(std::io::stderr)
            .with_target(false);
        match self.log_format {
            LogFormat::Text => log.with_ansi(std::io::stderr().is_terminal()).init(),
            LogFormat::Json => log.json().flatten_event(true).with_span_list(false).init(),
        }
        Ok(())
    }
}

pub fn run(flags: Flags) -> anyhow::Result<ExitCode> {
    flags.start_log()?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .max_blocking_threads(
            BLOCKING_THREADS_PER_CORE * std::thread::available_parallelism()?.get(),
        )
        .enable_all()
        .build()?;
    let is_json = matches!(flags.log_format, LogFormat::Json);
    let served = runtime.block_on(serve(flags));
    // The data is safe by now, so a long read need not be waited for.
    runtime.shutdown_background();
    match served {
        Err(error) if is_json => {
            tracing::error!("{error:#}");
            Ok(ExitCode::FAILURE)
        }
        served => served.map(|()| ExitCode::SUCCESS),
    }
}

async fn serve(flags: Flags) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut shutdown = pin!(async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    });
    let memory = Memory::available();
    allocator::keep_within(memory);
    let settings = flags.settings(memory)?;
    let listen = flags.listen(memory)?;
    log_sizes(&settings, &listen);
    let server = tokio::select! {
        server = Server::start(settings, listen) => server?,
        // Start-up may wait for space without end. It has taken no write, and survives a crash at any step.
        () = &mut shutdown => {
            tracing::info!("stopped during start-up");
            return Ok(());
        }
    };
    let [resp, metrics, peer] =
        [server.resp_address()?, server.metrics_address()?, server.peer_address()?]
            .map(|it| it.map(tracing::field::display));
    tracing::info!(data_dir = ?flags.data_dir, grpc = %server.grpc_address()?, resp, metrics, peer, "ready");
    server.run(shutdown).await
}
