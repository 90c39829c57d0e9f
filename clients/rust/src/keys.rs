//! The key by which a request is routed, and its slot.

const SLOTS: u16 = 16_384;

/// The key's slot, as in Redis Cluster. Keys with the same `{tag}` are always in one partition.
pub fn key_slot(key: &str) -> u32 {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    let hashed = tag.filter(|tag| !tag.is_empty()).unwrap_or(key);
    (crc16_xmodem(hashed.as_bytes()) % SLOTS).into()
}

fn crc16_xmodem(bytes: &[u8]) -> u16 {
    bytes.iter().fold(0, |crc, &byte| {
        let mixed = (crc >> 8) ^ u16::from(byte);
        let mixed = mixed ^ (mixed >> 4);
        (crc << 8) ^ (mixed << 12) ^ (mixed << 5) ^ mixed
    })
}

/// The build script implements this for each message, from the names of its fields.
pub(crate) trait FirstKey {
    fn first_key(&self) -> Option<&str>;
}

impl FirstKey for String {
    fn first_key(&self) -> Option<&str> {
        (!self.is_empty()).then_some(self)
    }
}

impl<T: FirstKey> FirstKey for Option<T> {
    fn first_key(&self) -> Option<&str> {
        self.as_ref()?.first_key()
    }
}

impl<T: FirstKey> FirstKey for Vec<T> {
    fn first_key(&self) -> Option<&str> {
        self.first()?.first_key()
    }
}

include!(concat!(env!("OUT_DIR"), "/first_key.rs"));
