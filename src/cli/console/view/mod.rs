//! The parts that pages share. Maud escapes all that it is given, and nothing here opts out.

pub mod chart;
mod frame;
pub mod numbers;
mod parts;
mod text;

pub use frame::{Page, Section, failure};
pub use parts::*;
pub use text::{fields, hex, name, preview, readable, value};
