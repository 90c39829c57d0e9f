//! What all requests share.

use std::sync::Arc;

use super::guard::Guard;
use super::history::History;
use super::tiles::Tiles;
use crate::grpc::Remote;

pub struct Console {
    pub remote: Remote,
    pub history: Arc<History>,
    pub guard: Guard,
    pub tiles: Option<Tiles>,
    pub tile_credit: Option<String>,
}
