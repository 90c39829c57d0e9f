//! The tests that need other programs on the `PATH`. `.ci/run` installs them.

#[path = "../support/mod.rs"]
mod support;

mod docs;
