//! A connection, and the replacement of the one to the user's addresses when it fails.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard};

use tokio_util::sync::CancellationToken;
use tonic::transport::{Channel, Endpoint, Uri};
use tonic::{Request, Status};

use crate::log::log;
use crate::pipeline::Pipeline;
use crate::{Error, Result};

pub(crate) struct Connection {
    /// Among the user's addresses. A direct connection, to one from the cluster's map, has none.
    index: Option<usize>,
    address: Uri,
    pub(crate) channel: Channel,
    /// Opened by the first call that needs it.
    pipeline: Mutex<Option<Arc<Pipeline>>>,
    unreachable: CancellationToken,
    /// It replaced one that failed, and has had no answer yet.
    is_in_outage: AtomicBool,
}

impl Connection {
    fn new(endpoint: &Endpoint, index: Option<usize>, is_in_outage: bool) -> Arc<Self> {
        Arc::new(Self {
            index,
            address: endpoint.uri().clone(),
            channel: endpoint.connect_lazy(),
            pipeline: Mutex::default(),
            unreachable: CancellationToken::new(),
            is_in_outage: is_in_outage.into(),
        })
    }

    pub(crate) fn direct(endpoint: &Endpoint) -> Arc<Self> {
        Self::new(endpoint, None, false)
    }

    pub(crate) fn is_direct(&self) -> bool {
        self.index.is_none()
    }

    /// Fails the calls that wait to connect, if the error shows that they cannot.
    pub(crate) fn note_failure(&self, error: &Error) {
        if error.is_failure_to_connect() {
            self.unreachable.cancel();
        }
    }

    /// Awaits a call on this connection, unless another call finds that it cannot be made. A
    /// channel dials anew for each call in its queue, so they would wait out one timeout each.
    pub(crate) async fn attempt<T>(
        &self,
        call: impl Future<Output = Result<T, Status>>,
    ) -> Result<T> {
        let result = self.unreachable.run_until_cancelled(call).await;
        Ok(result.unwrap_or_else(|| Err(Status::unavailable("could not connect to the server")))?)
    }

    /// The open pipeline, or else a new one with these headers.
    pub(crate) fn pipeline(&self, headers: impl FnOnce() -> Request<()>) -> Arc<Pipeline> {
        let mut pipeline = self.pipeline.lock().expect("nothing panics under this lock");
        pipeline.take_if(|it| it.has_ended());
        let open = || Pipeline::open(self.channel.clone(), headers()).into();
        pipeline.get_or_insert_with(open).clone()
    }

    /// Ends an outage, if there is one.
    pub(crate) fn answered(&self) {
        if self.is_in_outage.load(Relaxed) && self.is_in_outage.swap(false, Relaxed) {
            log!(INFO, "the connection is back, to {}", self.address);
        }
    }
}

pub(crate) struct Connections {
    endpoints: Vec<Endpoint>,
    current: Mutex<Arc<Connection>>,
}

impl Connections {
    pub(crate) fn new(endpoints: Vec<Endpoint>) -> Self {
        let current = Mutex::new(Connection::new(&endpoints[0], Some(0), false));
        Self { endpoints, current }
    }

    pub(crate) fn current(&self) -> Arc<Connection> {
        self.lock().clone()
    }

    /// Dials the next address if the error calls for it, once however many calls saw it. That may
    /// be the same address, where a balancer can pick another node. The old connection stays open
    /// until its last call ends.
    pub(crate) fn report(&self, failed: &Arc<Connection>, error: &Error) {
        if !error.is_node_failure() {
            return failed.answered();
        }
        if self.replace(failed) && !failed.is_in_outage.swap(false, Relaxed) {
            log!(WARN, "lost the connection to {}: {:?}", failed.address, error.to_string());
        }
        failed.note_failure(error);
    }

    /// Returns whether the connection was still in use.
    fn replace(&self, failed: &Arc<Connection>) -> bool {
        let mut current = self.lock();
        let is_current = Arc::ptr_eq(&current, failed);
        if is_current {
            let next = failed.index.map_or(0, |index| (index + 1) % self.endpoints.len());
            *current = Connection::new(&self.endpoints[next], Some(next), true);
        }
        is_current
    }

    fn lock(&self) -> MutexGuard<'_, Arc<Connection>> {
        self.current.lock().expect("nothing panics under this lock")
    }
}
