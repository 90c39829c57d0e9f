//! A listener's connections, for CLIENT LIST and the counters of INFO.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use parking_lot::{Mutex, MutexGuard};

use super::Protocol;

/// What is known of one connection.
pub struct Profile {
    pub name: String,
    pub library: String,
    pub library_version: String,
    /// The name of its token.
    pub user: Option<String>,
    pub protocol: Protocol,
    pub last_command: &'static str,
    pub commands: u64,
    pub active: Instant,
    pub is_blocked: bool,
    /// How many commands its transaction has, if it is in one.
    pub queued: Option<usize>,
    opened: Instant,
    /// The client's, and the server's.
    addresses: Option<[SocketAddr; 2]>,
}

pub struct Clients {
    started: Instant,
    roll: Mutex<Roll>,
}

#[derive(Default)]
struct Roll {
    open: BTreeMap<u64, Arc<Mutex<Profile>>>,
    last_id: u64,
    /// Each connection counts its own while it is open, so that they share no counter.
    commands_of_closed: u64,
}

/// A connection is listed for as long as this lives.
pub struct Client {
    pub id: u64,
    profile: Arc<Mutex<Profile>>,
    /// `None` for the command line, which is on no listener.
    pub others: Option<Arc<Clients>>,
}

#[derive(Clone, Copy)]
pub struct Counters {
    pub uptime_seconds: u64,
    pub open: u64,
    pub connections: u64,
    pub commands: u64,
}

impl Default for Clients {
    fn default() -> Self {
        Self { started: Instant::now(), roll: Mutex::default() }
    }
}

impl Clients {
    pub fn admit(self: &Arc<Self>, addresses: [SocketAddr; 2]) -> Client {
        let mut client = Client::default();
        client.profile().addresses = Some(addresses);
        client.others = Some(self.clone());
        let mut roll = self.roll.lock();
        roll.last_id += 1;
        client.id = roll.last_id;
        roll.open.insert(client.id, client.profile.clone());
        client
    }

    pub fn counters(&self) -> Counters {
        let roll = self.roll.lock();
        let commands: u64 = roll.open.values().map(|it| it.lock().commands).sum();
        Counters {
            uptime_seconds: self.started.elapsed().as_secs(),
            open: roll.open.len() as u64,
            connections: roll.last_id,
            commands: roll.commands_of_closed + commands,
        }
    }

    /// A line for each connection that is wanted.
    pub fn list(&self, is_wanted: impl Fn(u64, &Profile) -> bool) -> String {
        let open = self.roll.lock().open.clone();
        let mut lines = String::new();
        for (id, profile) in open {
            let profile = profile.lock();
            if is_wanted(id, &profile) {
                profile.describe(id, &mut lines);
            }
        }
        lines
    }
}

impl Profile {
    fn describe(&self, id: u64, lines: &mut String) {
        let Self { name, library, library_version, commands, .. } = self;
        let [address, own_address] = self.addresses.expect("it came through a listener");
        let age = self.opened.elapsed().as_secs();
        let idle = self.active.elapsed().as_secs();
        let flags = match self.queued {
            _ if self.is_blocked => "b",
            Some(_) => "x",
            None => "N",
        };
        let queued = self.queued.map_or(-1, |count| count as i64);
        let command = self.last_command.to_lowercase().replace(' ', "|");
        let user = self.user.as_deref().unwrap_or("default");
        let protocol = self.protocol as u8;
        _ = writeln!(
            lines,
            "id={id} addr={address} laddr={own_address} name={name} age={age} idle={idle} \
             flags={flags} db=0 sub=0 psub=0 ssub=0 multi={queued} cmd={command} user={user} \
             resp={protocol} lib-name={library} lib-ver={library_version} tot-cmds={commands}"
        );
    }
}

impl Default for Client {
    fn default() -> Self {
        let now = Instant::now();
        let profile = Profile {
            name: String::new(),
            library: String::new(),
            library_version: String::new(),
            user: None,
            protocol: Protocol::default(),
            last_command: "null",
            commands: 0,
            active: now,
            is_blocked: false,
            queued: None,
            opened: now,
            addresses: None,
        };
        Self { id: 1, profile: Arc::new(profile.into()), others: None }
    }
}

impl Client {
    pub fn profile(&self) -> MutexGuard<'_, Profile> {
        self.profile.lock()
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        let Some(clients) = &self.others else { return };
        let mut roll = clients.roll.lock();
        roll.open.remove(&self.id);
        roll.commands_of_closed += self.profile.lock().commands;
    }
}
