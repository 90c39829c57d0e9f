//! What a client says about itself, and asks about the others.

use std::collections::BTreeSet;

use super::clients::{Client, Clients};
use super::fault::{Fault, Result};
use super::info::REDIS_VERSION;
use super::words::Words;
use super::{Protocol, Value};
use crate::access::{Credential, Gate, Right};

#[derive(Default)]
pub struct Connection {
    pub client: Client,
    pub protocol: Protocol,
    pub gate: Gate,
    pub credential: Credential,
}

/// The longest name that a client may give itself.
const LABEL_BYTES_MAX: usize = 1024;

fn label(words: &mut Words, what: &str) -> Result<String> {
    let label = words.name()?;
    if label.len() > LABEL_BYTES_MAX || !label.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(Fault::phrased(
            format_args!("{what} cannot contain spaces"),
            format_args!("give printable ASCII, of at most {LABEL_BYTES_MAX} bytes"),
        ));
    }
    Ok(label)
}

impl Connection {
    /// The password is a token, whoever the user is. With no tokens, any user is let in.
    fn authenticate(&self, has_user: bool, password: &[u8]) -> Result<Credential> {
        let credential = Credential::of(password);
        match self.gate.rights(credential) {
            Ok(None) if !has_user => {
                Err(Fault::err("AUTH <password> called without any password configured"))
            }
            Ok(_) => Ok(credential),
            Err(_) => Err(Fault::coded("WRONGPASS", "invalid username-password pair")),
        }
    }

    fn act_as(&mut self, credential: Credential) -> Result<()> {
        let user = self.gate.rights(credential)?.map(|rights| rights.name.clone());
        self.client.profile().user = user;
        self.credential = credential;
        Ok(())
    }

    pub fn hello(&mut self, words: &mut Words) -> Result<Value> {
        let version = |words: &mut Words| words.integer_or("Protocol version is not an integer");
        let protocol = match words.optional(version)? {
            None => self.protocol,
            Some(2) => Protocol::Resp2,
            Some(3) => Protocol::Resp3,
            Some(_) => {
                return Err(Fault::coded("NOPROTO", "unsupported protocol version: give 2 or 3"));
            }
        };
        let mut name = None;
        let mut credential = self.credential;
        words.options(|option, words| {
            match option {
                "AUTH" if words.len() >= 2 => {
                    let _user = words.bytes()?;
                    credential = self.authenticate(true, words.bytes()?)?;
                }
                "SETNAME" if !words.is_empty() => name = Some(label(words, "Client names")?),
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        words.end_or("Syntax error in HELLO option")?;
        self.act_as(credential)?;
        self.protocol = protocol;
        let mut profile = self.client.profile();
        profile.protocol = protocol;
        if let Some(name) = name {
            profile.name = name;
        }
        Ok(Value::map([
            ("server", "redis".into()),
            ("version", REDIS_VERSION.into()),
            ("proto", (protocol as i64).into()),
            ("id", self.client.id.into()),
            ("mode", "standalone".into()),
            ("role", "master".into()),
            ("modules", Value::Array(Vec::new())),
        ]))
    }

    pub fn auth(&mut self, words: &mut Words) -> Result<Value> {
        // An error about a spare word would show it, and it may be part of a secret.
        let credential = match words.all(Words::bytes)?[..] {
            [password] => self.authenticate(false, password)?,
            [_user, password] => self.authenticate(true, password)?,
            _ => return Err(Fault::syntax("AUTH takes a password, or a user and a password")),
        };
        self.act_as(credential).map(|()| Value::OK)
    }

    pub fn name(&mut self, _: &mut Words) -> Result<Value> {
        Ok(Some(self.client.profile().name.as_str()).filter(|it| !it.is_empty()).into())
    }

    pub fn set_name(&mut self, words: &mut Words) -> Result<Value> {
        self.client.profile().name = label(words, "Client names")?;
        Ok(Value::OK)
    }

    pub fn set_info(&mut self, words: &mut Words) -> Result<Value> {
        let mut profile = self.client.profile();
        match words.choice_or("Unrecognized option", &[("LIB-NAME", true), ("LIB-VER", false)])? {
            true => profile.library = label(words, "lib-name")?,
            false => profile.library_version = label(words, "lib-ver")?,
        }
        Ok(Value::OK)
    }

    fn others(&self) -> Result<&Clients> {
        let not_here = || Fault::err("only the RESP listener lists its clients, and this is gRPC");
        self.client.others.as_deref().ok_or_else(not_here)
    }

    pub fn describe(&mut self, _: &mut Words) -> Result<Value> {
        Ok(Value::Verbatim(self.others()?.list(|id, _| id == self.client.id)))
    }

    /// A token with admin on every key sees all clients, and any other those that use it too.
    pub fn list(&mut self, words: &mut Words) -> Result<Value> {
        let mut ids = None;
        if words.has("ID") {
            let id = |words: &mut Words| words.integer_or("Invalid client ID");
            ids = Some(BTreeSet::from_iter(words.need(1)?.all(id)?));
        } else if words.has("TYPE") {
            let others = ["MASTER", "REPLICA", "SLAVE", "PUBSUB"].map(|kind| (kind, ()));
            if !words.has("NORMAL") {
                words.choice_or("Unknown client type", &others)?;
                ids = Some(BTreeSet::new());
            }
        }
        let rights = self.gate.rights(self.credential)?;
        let only_user = rights.filter(|it| !it.allow_everywhere(Right::Admin));
        Ok(Value::Verbatim(self.others()?.list(|id, profile| {
            ids.as_ref().is_none_or(|ids| ids.contains(&(id as i64)))
                && only_user.as_ref().is_none_or(|it| profile.user.as_ref() == Some(&it.name))
        })))
    }
}

pub fn ping(words: &mut Words) -> Result<Value> {
    if words.len() > 1 {
        return Err(Fault::arity(words.command));
    }
    Ok(words.optional(Words::bytes)?.map_or(Value::Status("PONG"), |it| it.to_vec().into()))
}
