//! The client for Fourfold, a gRPC server for bitmaps, HyperLogLogs, geo sets and streams.
//!
//! A [`Client`] has every call of every service, with request IDs, retries and failover. On it
//! stand a [`Producer`], a [`Reader`] and a [`Consumer`] for streams. The messages are in [`proto`].

mod builder;
mod client;
mod connections;
mod consumer;
mod error;
mod fields;
mod keys;
mod log;
mod pages;
mod pipeline;
mod producer;
mod reader;
mod request_id;
mod retry;
mod router;
mod subscription;

pub use builder::ClientBuilder;
pub use client::Client;
pub use consumer::{Consumer, Failure, Transaction};
pub use error::{Error, Result};
pub use keys::key_slot;
pub use pages::Items;
pub use producer::{Producer, Receipt, SendOptions};
pub use prost_types;
pub use reader::{Event, Reader};
pub use tonic::Code;
#[cfg(feature = "tls")]
pub use tonic::transport::{Certificate, ClientTlsConfig, Identity};

/// The messages and services of `fourfold.v1`. The `*_client` modules hold tonic's bare stubs.
#[allow(missing_docs, clippy::all, rustdoc::all, reason = "generated")]
pub mod proto {
    tonic::include_proto!("fourfold.v1");
}

/// Keeps the README's examples compiling.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
