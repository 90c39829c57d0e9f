//! Host names, looked up so that a slow resolver holds up nothing else.
//!
//! `getaddrinfo` cannot be cancelled. On tokio's blocking pool, a few calls that hang would take the
//! threads that reads from disk and metrics need. So each host has at most one lookup running, on a
//! thread of its own, and all who ask meanwhile share its answer.

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hyper_util::client::legacy::connect::dns::Name;
use quick_cache::sync::Cache;
use tokio::sync::watch;

/// A lookup that takes longer is not waited for, if an earlier one found the host.
const STALE_AFTER: Duration = Duration::from_secs(1);
const HOSTS_MAX: usize = 256;

static HOSTS: LazyLock<Cache<String, Arc<Host>>> = LazyLock::new(|| Cache::new(HOSTS_MAX));

type Addresses = Vec<SocketAddr>;

#[derive(Default)]
struct Host(watch::Sender<Lookups>);

#[derive(Default)]
struct Lookups {
    is_running: bool,
    /// How many have ended.
    count: u64,
    /// The latest that succeeded.
    addresses: Option<Addresses>,
    error: String,
}

impl Host {
    /// Runs `look_up` on a thread of its own, unless a lookup is running already.
    async fn resolve(
        self: Arc<Self>,
        look_up: impl FnOnce() -> io::Result<Addresses> + Send + 'static,
    ) -> io::Result<Addresses> {
        let mut lookups = self.0.subscribe();
        let count = lookups.borrow().count;
        let has_answer = lookups.borrow().addresses.is_some();
        if self.0.send_if_modified(|lookups| !std::mem::replace(&mut lookups.is_running, true)) {
            let host = self.clone();
            let thread = std::thread::Builder::new().name("resolve".into());
            if let Err(error) = thread.spawn(move || host.finish(look_up())) {
                self.finish(Err(error));
            }
        }
        let wait = if has_answer { STALE_AFTER } else { Duration::MAX };
        _ = tokio::time::timeout(wait, lookups.wait_for(|lookups| lookups.count > count)).await;
        let Lookups { addresses, error, .. } = &*lookups.borrow();
        addresses.clone().ok_or_else(|| io::Error::other(error.clone()))
    }

    fn finish(&self, found: io::Result<Addresses>) {
        self.0.send_modify(|lookups| {
            lookups.is_running = false;
            lookups.count += 1;
            match found {
                Ok(addresses) => lookups.addresses = Some(addresses),
                Err(error) => lookups.error = error.to_string(),
            }
        });
    }
}

#[derive(Clone)]
pub struct Resolver;

impl tower::Service<Name> for Resolver {
    type Response = std::vec::IntoIter<SocketAddr>;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Self::Response>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, name: Name) -> Self::Future {
        Box::pin(async move {
            let host =
                HOSTS.get_or_insert_with(name.as_str(), || io::Result::Ok(Arc::default()))?;
            // The connector puts in the port.
            let look_up = move || Ok((name.as_str(), 0).to_socket_addrs()?.collect());
            Ok(host.resolve(look_up).await?.into_iter())
        })
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    fn at(last_byte: u8) -> Addresses {
        vec![SocketAddr::from(([127, 0, 0, last_byte], 0))]
    }

    #[tokio::test]
    async fn a_hanging_lookup_is_shared_and_the_last_answer_stands_in() {
        let host = Arc::new(Host::default());
        let failed = host.clone().resolve(|| Err(io::Error::other("no such host"))).await;
        assert_eq!(failed.unwrap_err().to_string(), "no such host");
        assert_eq!(host.clone().resolve(|| Ok(at(1))).await.unwrap(), at(1));

        tokio::time::pause();
        let (release, released) = mpsc::channel();
        let hanging = move || released.recv().map(|()| at(2)).map_err(io::Error::other);
        assert_eq!(host.clone().resolve(hanging).await.unwrap(), at(1));
        assert_eq!(host.clone().resolve(|| Ok(at(3))).await.unwrap(), at(1));

        tokio::time::resume();
        release.send(()).unwrap();
        let mut lookups = host.0.subscribe();
        let ended = lookups.wait_for(|it| !it.is_running).await.unwrap();
        assert_eq!((ended.count, ended.addresses.clone()), (3, Some(at(2))));
    }
}
