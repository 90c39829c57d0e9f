//! What a client says about itself.

use super::fault::{Fault, Result};
use super::words::Words;
use super::{Protocol, REDIS_VERSION, Value};

#[derive(Default)]
pub struct Connection {
    pub id: u64,
    pub name: Option<String>,
    pub protocol: Protocol,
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

/// With no passwords, the user "default" is let in with any, as in Redis.
fn authenticate(user: Option<&[u8]>, _password: &[u8]) -> Result<()> {
    match user {
        Some(b"default") => Ok(()),
        Some(_) => Err(Fault::coded("WRONGPASS", "invalid username-password pair")),
        None => Err(Fault::err("AUTH <password> called without any password configured")),
    }
}

impl Connection {
    pub fn hello(&mut self, words: &mut Words) -> Result<Value> {
        let protocol = match words.optional(Words::integer)? {
            None => self.protocol,
            Some(2) => Protocol::Resp2,
            Some(3) => Protocol::Resp3,
            Some(_) => return Err(Fault::coded("NOPROTO", "the protocol versions are 2 and 3")),
        };
        let mut name = self.name.clone();
        words.options(|option, words| {
            match option {
                "AUTH" => authenticate(Some(words.bytes()?), words.bytes()?)?,
                "SETNAME" => name = label(words)?,
                _ => return Ok(false),
            }
            Ok(true)
        })?;
        words.end()?;
        (self.protocol, self.name) = (protocol, name);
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
        match words.all(Words::bytes)?[..] {
            [password] => authenticate(None, password)?,
            [user, password] => authenticate(Some(user), password)?,
            _ => return Err(Fault::arity("AUTH")),
        }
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
