//! Who may do what: bearer tokens, and the rights that each has on keys.
//!
//! A token is known only by its SHA-256, from the moment that it arrives. `node::permits` is the one
//! place where rights are checked.

mod rights;
mod tokens;

use std::sync::Arc;

use tokio::sync::watch;

pub use rights::{Grant, Right, Rights};
pub use tokens::{Tokens, new_secret, new_token};

use crate::api::{Reason, Result};

/// What a caller has shown. The default is nothing.
#[derive(Clone, Copy, Default, Eq, Hash, PartialEq)]
pub struct Credential(Option<[u8; 32]>);

impl Credential {
    pub fn of(token: &[u8]) -> Self {
        Self(ring::digest::digest(&ring::digest::SHA256, token).as_ref().try_into().ok())
    }

    /// For another node, which checks it against its own tokens. It is empty if nothing was shown.
    pub fn digest(&self) -> &[u8] {
        self.0.as_ref().map_or(&[], |digest| digest)
    }

    pub fn from_digest(digest: &[u8]) -> Self {
        Self(digest.try_into().ok())
    }
}

/// The tokens that are in force. The default has none, and lets everyone do everything.
#[derive(Clone, Debug, Default)]
pub struct Gate(Option<watch::Receiver<Tokens>>);

impl Gate {
    pub fn new(tokens: watch::Receiver<Tokens>) -> Self {
        Self(Some(tokens))
    }

    pub fn is_open(&self) -> bool {
        self.0.is_none()
    }

    /// `None` if the gate is open.
    pub fn rights(&self, credential: Credential) -> Result<Option<Arc<Rights>>> {
        let Some(tokens) = &self.0 else { return Ok(None) };
        let fault = match credential {
            Credential(None) => "this server needs a token",
            Credential(Some(_)) => "the token is not known, or was revoked",
        };
        tokens
            .borrow()
            .get(credential)
            .map(Some)
            .ok_or_else(|| Reason::Unauthenticated.error(fault))
    }

    /// Runs `check` now and after each change of tokens, until it fails.
    pub async fn first_failure<E>(&self, check: impl Fn() -> Result<(), E>) -> E {
        if let Some(mut tokens) = self.0.clone() {
            tokens.mark_changed();
            while tokens.changed().await.is_ok() {
                if let Err(error) = check() {
                    return error;
                }
            }
        }
        std::future::pending().await
    }
}
