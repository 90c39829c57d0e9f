//! What a client says about itself.

use super::fault::{Fault, Result};
use super::info::REDIS_VERSION;
use super::words::Words;
use super::{Protocol, Value};
use crate::access::{Credential, Gate};

#[derive(Default)]
pub struct Connection {
    pub id: u64,
    pub name: Option<String>,
    pub protocol: Protocol,
    pub gate: Gate,
    pub credential: Credential,
}

/// The longest name that a client may give itself.
const LABEL_BYTES_MAX: usize = 1024;

fn label(words: &mut Words) -> Result<Option<String>> {
    let label = words.name()?;
    if label.len() > LABEL_BYTES_MAX || !label.bytes().all(|byte| byte.is_ascii_graphic()) {
        let rule = "a client's name is printable ASCII with no spaces";
        return Err(Fault::err(format_args!("{rule}, of at most {LABEL_BYTES_MAX} bytes")));
    }
    Ok((!label.is_empty()).then_some(label))
}

impl Connection {
    /// The password is a token, and the user is its name or "default". With no tokens, "default" is
    /// let in with any password, as in Redis.
    fn authenticate(&self, user: Option<&[u8]>, password: &[u8]) -> Result<Credential> {
        let credential = Credential::of(password);
        match (self.gate.rights(credential), user) {
            (Ok(None), None) => {
                Err(Fault::err("AUTH <password> called without any password configured"))
            }
            (Ok(_), None | Some(b"default")) => Ok(credential),
            (Ok(Some(rights)), Some(user)) if user == rights.name.as_bytes() => Ok(credential),
            _ => Err(Fault::coded("WRONGPASS", "invalid username-password pair")),
        }
    }

    pub fn hello(&mut self, words: &mut Words) -> Result<Value> {
        let protocol = match words.optional(Words::integer)? {
            None => self.protocol,
            Some(2) => Protocol::Resp2,
            Some(3) => Protocol::Resp3,
            Some(_) => return Err(Fault::coded("NOPROTO", "the protocol versions are 2 and 3")),
        };
        let mut name = self.name.clone();
        let mut credential = self.credential;
        words.options(|option, words| {
            match option {
                "AUTH" => credential = self.authenticate(Some(words.bytes()?), words.bytes()?)?,
                "SETNAME" => name = label(words)?,
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        words.end()?;
        self.gate.rights(credential)?;
        self.protocol = protocol;
        self.name = name;
        self.credential = credential;
        Ok(Value::map([
            ("server", "redis".into()),
            ("version", REDIS_VERSION.into()),
            ("proto", (protocol as i64).into()),
            ("id", self.id.into()),
            ("mode", "standalone".into()),
            ("role", "master".into()),
            ("modules", Value::Array(Vec::new())),
        ]))
    }

    pub fn auth(&mut self, words: &mut Words) -> Result<Value> {
        // An error about a spare word would show it, and it may be part of a secret.
        self.credential = match words.all(Words::bytes)?[..] {
            [password] => self.authenticate(None, password)?,
            [user, password] => self.authenticate(Some(user), password)?,
            _ => return Err(Fault::arity("AUTH")),
        };
        Ok(Value::OK)
    }

    pub fn set_name(&mut self, words: &mut Words) -> Result<Value> {
        self.name = label(words)?;
        Ok(Value::OK)
    }
}

/// Libraries send this unasked. No command here lists clients, so it is only checked.
pub fn set_info(words: &mut Words) -> Result<Value> {
    words.choice(&[("LIB-NAME", ()), ("LIB-VER", ())])?;
    label(words).map(|_| Value::OK)
}

pub fn ping(words: &mut Words) -> Result<Value> {
    Ok(words.optional(Words::bytes)?.map_or(Value::Status("PONG"), |it| it.to_vec().into()))
}
