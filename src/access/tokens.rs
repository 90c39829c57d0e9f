//! The tokens file. Each line is `NAME sha256:HEX GRANT...`, and `#` starts a comment.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use hex::FromHex;
use itertools::Itertools;
use ring::rand::SystemRandom;

use super::{Credential, Grant, Rights};

pub struct Tokens(HashMap<Credential, Arc<Rights>>);

impl Tokens {
    /// No error shows a word of the file, where a token may have been pasted by mistake.
    pub fn parse(file: &[u8]) -> anyhow::Result<Self> {
        let text = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(file));
        let mut tokens = Self(HashMap::new());
        for (number, line) in (1..).zip(text.lines()) {
            let added = line.map_err(Into::into).and_then(|line| tokens.add(&line));
            added.with_context(|| format!("line {number}"))?;
        }
        Ok(tokens)
    }

    pub(super) fn get(&self, credential: Credential) -> Option<Arc<Rights>> {
        self.0.get(&credential).cloned()
    }

    fn add(&mut self, line: &str) -> anyhow::Result<()> {
        let mut words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
        let Some(name) = words.next() else { return Ok(()) };
        let hash = words.next().and_then(|it| FromHex::from_hex(it.strip_prefix("sha256:")?).ok());
        let hash = hash
            .context("the second word must be sha256: and the 64 hex digits of the token's hash")?;
        let grants: Vec<Grant> =
            words.map(str::parse).try_collect().map_err(|it| anyhow!("{it}"))?;
        ensure!(!grants.is_empty(), "the token needs a grant, such as read=*");
        let rights = Arc::new(Rights { name: name.into(), grants });
        ensure!(
            self.0.insert(Credential(Some(hash)), rights).is_none(),
            "an earlier line has this hash"
        );
        Ok(())
    }
}

impl std::fmt::Debug for Tokens {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{} tokens", self.0.len())
    }
}

/// 192 random bits, in hex.
pub fn new_secret() -> io::Result<String> {
    let random = ring::rand::generate::<[u8; 24]>(&SystemRandom::new());
    Ok(hex::encode(random.map_err(|_| io::Error::other("the system gave no randomness"))?.expose()))
}

/// A random token, and its line for the file.
pub fn new_token(name: &str, grants: &[Grant]) -> io::Result<(String, String)> {
    let token = new_secret()?;
    let hash = hex::encode(Credential::of(token.as_bytes()).0.unwrap_or_default());
    Ok((token, format!("{name} sha256:{hash} {}", grants.iter().join(" "))))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::access::Right;

    #[test]
    fn a_file_works_however_it_was_saved() {
        let (token, line) =
            new_token("订单", &["write=a:*".parse().unwrap(), "READ=b".parse().unwrap()]).unwrap();
        let text = format!("\u{feff}# ours\r\n\r\n\t{}  # new\r\n", line.replace(' ', " \t"));
        let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for file in [line.as_bytes(), text.as_bytes(), &utf16] {
            let rights =
                Tokens::parse(file).unwrap().get(Credential::of(token.as_bytes())).unwrap();
            let asked = [
                (Right::Read, "a:1"),
                (Right::Read, "b"),
                (Right::Write, "b"),
                (Right::Read, "b1"),
                (Right::Read, "a"),
            ];
            assert_eq!(
                asked.map(|(right, key)| rights.allow(right, key)),
                [true, true, false, false, false]
            );
            assert_eq!(rights.name, "订单");
        }
    }

    #[test]
    fn an_error_gives_the_line_and_none_of_its_words() {
        let hash = format!("sha256:{}", "ab".repeat(32));
        let twice = format!("a {hash} read=*\nsecret {hash} read=*");
        for lines in [
            "\nsecret",
            "\nname secret read=*",
            &format!("\nsecret {hash}"),
            &format!("\na {hash} secret"),
            &format!("\na {hash} read=*secret"),
            &twice,
        ] {
            let error = format!("{:#}", Tokens::parse(lines.as_bytes()).unwrap_err());
            assert!(error.starts_with("line 2: ") && !error.contains("secret"), "{error}");
        }
    }
}
