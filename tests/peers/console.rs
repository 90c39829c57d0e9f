//! The console's main flows, in Chromium.

use std::process::Command;

use crate::support::run;

#[test]
fn the_console_in_a_browser() {
    let mut pytest = Command::new("pytest");
    pytest.args(["-q", "-p", "no:cacheprovider", "tests/peers/console"]);
    let ran = run(pytest.env("FOURFOLD", env!("CARGO_BIN_EXE_fourfold")), "");
    assert!(ran.is_success, "{}\n{}", ran.out, ran.err);
}
