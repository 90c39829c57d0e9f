//! One lazy connection for each address, of which one is in use.

use std::sync::{Arc, Mutex, MutexGuard};

use tokio_util::sync::CancellationToken;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Status};

use crate::{Error, Result};

pub(crate) struct Connection {
    index: usize,
    pub(crate) channel: Channel,
    unreachable: CancellationToken,
}

impl Connection {
    fn new(index: usize, endpoint: &Endpoint) -> Arc<Self> {
        let unreachable = CancellationToken::new();
        Arc::new(Self { index, channel: endpoint.connect_lazy(), unreachable })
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
}

pub(crate) struct Connections {
    endpoints: Vec<Endpoint>,
    state: Mutex<State>,
}

struct State {
    connections: Vec<Arc<Connection>>,
    current: usize,
}

impl Connections {
    pub(crate) fn new(endpoints: Vec<Endpoint>) -> Self {
        let connections = endpoints.iter().enumerate().map(|(at, it)| Connection::new(at, it));
        let state = Mutex::new(State { connections: connections.collect(), current: 0 });
        Self { endpoints, state }
    }

    pub(crate) fn current(&self) -> Arc<Connection> {
        let state = self.state();
        state.connections[state.current].clone()
    }

    /// Moves to the next address if the error calls for it, once however many calls saw it.
    pub(crate) fn report(&self, failed: &Arc<Connection>, error: &Error) {
        if error.code() != Code::Unavailable && !error.is_transport() {
            return;
        }
        let index = failed.index;
        let mut state = self.state();
        if Arc::ptr_eq(&state.connections[index], failed) {
            if state.current == index {
                state.current = (index + 1) % self.endpoints.len();
            }
            // A channel would go on using a connection that has only fallen silent.
            if error.is_transport() {
                state.connections[index] = Connection::new(index, &self.endpoints[index]);
            }
        }
        if error.is_failure_to_connect() {
            failed.unreachable.cancel();
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("nothing panics under this lock")
    }
}
