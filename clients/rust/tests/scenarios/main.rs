//! The client against real servers, started from `$FOURFOLD_BIN`. `check` runs these.

mod calls;
mod connecting;
mod consuming;
mod crash;
mod hanging;
mod messages;
mod minority;
mod paging;
mod pipelining;
mod producing;
mod proxy;
mod reading;
mod server;
mod slots;
mod support;
