//! `fourfold load` and `fourfold export`, and the conventions that let one read what the other wrote.

mod escapes;
pub mod export;
mod format;
pub mod load;
mod own_columns;
mod read;
mod retry;
