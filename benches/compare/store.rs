//! What the rows ask of a server. Each protocol does it as an expert would.

use anyhow::Result;
use tonic::async_trait;

use crate::data::Point;

pub const STREAM: &str = "orders";
pub const GROUP: &str = "workers";

/// The most entries that a consumer holds, and that a replay asks for at once.
pub const CONSUMER_ENTRIES: usize = 1024;
pub const REPLAY_ENTRIES: usize = 4096;

/// Gets each entry's value, and says whether to go on.
pub type Handler<'a> = &'a mut dyn FnMut(&[u8]) -> bool;

pub type Worker<'a> = &'a dyn Fn(&[u8]);

#[async_trait(?Send)]
pub trait Queue {
    /// Returns how many entries got an ID.
    async fn append(&mut self, key: &str, values: &[String]) -> Result<usize>;
    async fn length(&mut self, key: &str) -> Result<usize>;
    async fn replay(&mut self, key: &str, handle: Handler<'_>) -> Result<()>;
    async fn create_group(&mut self, key: &str) -> Result<()>;
    /// Handles and acknowledges entries, and tells `acknowledged` how many each time.
    async fn consume(
        &mut self,
        key: &str,
        name: &str,
        handle: Worker<'_>,
        acknowledged: &dyn Fn(usize),
    ) -> Result<()>;
    async fn delete(&mut self, key: &str) -> Result<()>;
}

#[async_trait(?Send)]
pub trait Store: Queue {
    async fn set_bytes(&mut self, key: &str, bytes: Vec<u8>) -> Result<()>;
    /// Returns how many of the bits were clear.
    async fn set_bits(&mut self, key: &str, offsets: Vec<u64>) -> Result<usize>;
    async fn count_bits(&mut self, key: &str) -> Result<usize>;
    /// The number of bits set in all the keys. With `store`, the AND is kept too.
    async fn count_common_bits(&mut self, keys: &[String], store: bool) -> Result<usize>;

    async fn add_elements(&mut self, key: &str, elements: Vec<String>) -> Result<()>;
    async fn count_distinct(&mut self, keys: &[String]) -> Result<usize>;

    /// Returns how many members are new.
    async fn place(&mut self, key: &str, members: Vec<(String, Point)>) -> Result<usize>;
    /// The names within 5 km, nearest first. A limit of 0 is none.
    async fn search(&mut self, key: &str, center: Point, limit: usize) -> Result<Vec<String>>;

    /// Saves the state, so that the log can be cut.
    async fn checkpoint(&mut self) -> Result<()>;
    /// Waits for background work to end, so that it does not fall into another server's round.
    async fn settle(&mut self) -> Result<()>;
}
