//! The stated limits. Input beyond one is refused, except that a log is cut.

pub const MB: usize = 1024 * 1024;

pub const WEBHOOK_BYTES: usize = 25 * MB;
pub const CONFIG_BYTES: usize = MB;
pub const PROJECTS: usize = 5_000;
pub const STATE_BYTES: usize = 256 * MB;
pub const LOG_BYTES: usize = 100 * MB;
/// A saved plan and the files that it left, compressed.
pub const ARCHIVE_BYTES: usize = 1024 * MB;
pub const PLAN_JSON_BYTES: usize = 1024 * MB;
/// The files of one policy set.
pub const POLICY_BYTES: usize = 16 * MB;
