//! Which connection a call takes: one to the leader of its key's partition, or else the usual one.
//!
//! There are no timers. A call starts, in the background, whatever is due.

use std::collections::HashMap;
use std::mem;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::time::{Instant, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};
use tonic::{Request, Status};

use crate::connections::{Connection, Connections};
use crate::keys::key_slot;
use crate::proto::cluster_service_client::ClusterServiceClient;
use crate::proto::{ListPartitionsRequest, ListPartitionsResponse, Partition};
use crate::{Client, ClientBuilder, Error, Result};

/// How often the map is fetched and a node is checked, while calls need them.
const REFRESH_INTERVAL: Duration = Duration::from_secs(10);
const REFRESH_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// tonic redials by itself, so after a long rest an address may lead to another server.
const CHECK_LIFETIME: Duration = Duration::from_secs(30);
const LIST_TIMEOUT: Duration = Duration::from_secs(4);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

pub(crate) struct Router {
    /// To the user's addresses.
    given: Connections,
    settings: ClientBuilder,
    map: Arc<Mutex<Map>>,
    runtime: Handle,
    /// Ends the background calls when the last clone of the client is dropped.
    closing: DropGuard,
}

struct Map {
    partitions: Vec<Partition>,
    nodes: HashMap<u64, Node>,
    /// None while a refresh is under way, or if direct routing is off.
    refresh_at: Option<Instant>,
}

#[derive(PartialEq)]
struct Place {
    cluster_id: u64,
    node_id: u64,
    address: String,
}

struct Node {
    place: Place,
    /// None until a call wants the node. It takes calls only before `trusted_until`.
    connection: Option<Arc<Connection>>,
    trusted_until: Option<Instant>,
    /// None while a check is under way.
    check_at: Option<Instant>,
    pause: Duration,
}

impl Router {
    pub(crate) fn new(given: Connections, settings: ClientBuilder, is_on: bool) -> Self {
        let refresh_at = is_on.then(Instant::now);
        let map = Map { partitions: Vec::new(), nodes: HashMap::new(), refresh_at };
        Self {
            given,
            settings,
            map: Arc::new(Mutex::new(map)),
            runtime: Handle::current(),
            closing: CancellationToken::new().drop_guard(),
        }
    }

    /// With no key, it gives the connection to one of the user's addresses.
    pub(crate) fn choose(&self, client: &Client, key: Option<&str>) -> Arc<Connection> {
        self.direct(client, key).unwrap_or_else(|| self.given.current())
    }

    /// Returns whether a direct connection has failed, which leaves the user's addresses to try.
    pub(crate) fn report(&self, failed: &Arc<Connection>, error: &Error) -> bool {
        if !failed.is_direct() {
            self.given.report(failed, error);
            return false;
        }
        if error.is_node_failure() {
            lock(&self.map).leave(failed);
            failed.note_failure(error);
        }
        error.is_node_failure()
    }

    fn direct(&self, client: &Client, key: Option<&str>) -> Option<Arc<Connection>> {
        let now = Instant::now();
        let mut map = lock(&self.map);
        if map.refresh_at.take_if(|due| *due <= now).is_some() {
            // It is left to the user's calls to find that an address has failed.
            self.list(client, self.given.current(), Map::refreshed);
        }
        let leader = map.leader_of(key?)?;
        if leader.check_at.take_if(|due| *due <= now).is_some() {
            self.check(client, leader);
        }
        leader.trusted_until.filter(|until| now < *until).and_then(|_| leader.connection.clone())
    }

    /// Asks whether the node's address leads to that node.
    fn check(&self, client: &Client, node: &mut Node) {
        if node.connection.is_none() {
            let _runtime = self.runtime.enter();
            let endpoint = self.settings.direct_endpoint(&node.place.address);
            node.connection = endpoint.ok().map(|it| Connection::direct(&it));
        }
        match node.connection.clone() {
            Some(asked) => self.list(client, asked.clone(), move |map, it| map.checked(&asked, it)),
            None => node.back_off(),
        }
    }

    fn list(
        &self,
        client: &Client,
        connection: Arc<Connection>,
        then: impl FnOnce(&mut Map, Result<ListPartitionsResponse>) + Send + 'static,
    ) {
        let request = client.request(ListPartitionsRequest {});
        let map = self.map.clone();
        let work = async move {
            let list = list_partitions(&connection, request).await;
            then(&mut lock(&map), list);
        };
        self.runtime.spawn(self.closing.token().clone().run_until_cancelled_owned(work));
    }
}

impl Map {
    fn leader_of(&mut self, key: &str) -> Option<&mut Node> {
        if self.partitions.is_empty() {
            return None;
        }
        let slot = key_slot(key);
        let index = self.partitions.partition_point(|it| it.last_slot() < slot);
        self.nodes.get_mut(&self.partitions.get(index)?.leader_id)
    }

    /// A connection that it drops stays open until its last call ends.
    fn refreshed(&mut self, list: Result<ListPartitionsResponse>) {
        let may_pass = list.as_ref().is_err_and(Error::is_node_failure);
        let wait = if may_pass { REFRESH_AFTER_FAILURE } else { REFRESH_INTERVAL };
        self.refresh_at = Some(Instant::now() + wait);
        let ListPartitionsResponse { partitions, nodes, cluster_id, .. } = list.unwrap_or_default();
        self.partitions = partitions;

        let mut known = mem::take(&mut self.nodes);
        for listed in nodes.into_iter().filter(|it| !it.client_address.is_empty()) {
            let node_id = listed.node_id;
            let place = Place { cluster_id, node_id, address: listed.client_address };
            let node = known.remove(&node_id).filter(|it| it.place == place);
            self.nodes.insert(node_id, node.unwrap_or_else(|| Node::new(place)));
        }
    }

    fn checked(&mut self, asked: &Arc<Connection>, list: Result<ListPartitionsResponse>) {
        let Some(node) = self.node_at(asked) else { return };
        let Place { cluster_id, node_id, .. } = node.place;
        if !list.is_ok_and(|it| it.cluster_id == cluster_id && it.node_id == node_id) {
            return self.leave(asked);
        }
        // Not at the first check, which a node that refuses every call passes too.
        if node.trusted_until.is_some() {
            node.pause = FIRST_PAUSE;
        }
        node.check_at = Some(Instant::now() + REFRESH_INTERVAL);
        node.trusted_until = Some(Instant::now() + CHECK_LIFETIME);
    }

    /// Acts once for each connection.
    fn leave(&mut self, failed: &Arc<Connection>) {
        let Some(node) = self.node_at(failed) else { return };
        node.back_off();
        // Its partitions may be about to get other leaders.
        let soon = Instant::now() + REFRESH_AFTER_FAILURE;
        self.refresh_at = self.refresh_at.map(|due| due.min(soon));
    }

    fn node_at(&mut self, connection: &Arc<Connection>) -> Option<&mut Node> {
        let is_it = |it: &Arc<Connection>| Arc::ptr_eq(it, connection);
        self.nodes.values_mut().find(|node| node.connection.as_ref().is_some_and(is_it))
    }
}

impl Node {
    fn new(place: Place) -> Self {
        let check_at = Some(Instant::now());
        Self { place, connection: None, trusted_until: None, check_at, pause: FIRST_PAUSE }
    }

    fn back_off(&mut self) {
        self.connection = None;
        self.trusted_until = None;
        self.check_at = Some(Instant::now() + self.pause.mul_f64(0.5 + fastrand::f64() / 2.0));
        self.pause = LONGEST_PAUSE.min(self.pause * 2);
    }
}

async fn list_partitions(
    connection: &Connection,
    request: Request<ListPartitionsRequest>,
) -> Result<ListPartitionsResponse> {
    let mut service = ClusterServiceClient::new(connection.channel.clone());
    let call = connection.attempt(service.list_partitions(request));
    let silence = |_| Status::deadline_exceeded(format!("no answer in {LIST_TIMEOUT:?}"));
    Ok(timeout(LIST_TIMEOUT, call).await.map_err(silence)??.into_inner())
}

fn lock(map: &Mutex<Map>) -> MutexGuard<'_, Map> {
    map.lock().expect("nothing panics under this lock")
}
