//! Tests that read what real engines write.

mod access;
mod engine;
mod findings;
mod old_engines;
mod real_engines;
mod state_diffs;
#[expect(dead_code, reason = "the `plan` tests use the rest")]
#[path = "../plan/support.rs"]
mod support;
