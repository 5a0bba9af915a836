//! The stated limits. Input beyond one is refused, except that a log is cut.

pub const MB: usize = 1024 * 1024;

pub const WEBHOOK_BYTES: usize = 25 * MB;
pub const CONFIG_BYTES: usize = MB;
pub const PROJECTS: usize = 5_000;
pub const STATE_BYTES: usize = 256 * MB;
pub const LOG_BYTES: usize = 100 * MB;
/// The limit for a saved plan and the files that it left, compressed.
pub const ARCHIVE_BYTES: usize = 1024 * MB;
pub const PLAN_JSON_BYTES: usize = 1024 * MB;
/// The limit for what the embedded engine remembers of one state, which is 16 bytes an instance.
pub const PLAN_MEMORY_BYTES: usize = 16 * MB;
/// The limit for the files of one policy set.
pub const POLICY_BYTES: usize = 16 * MB;
/// The limit for a secret's value, and the most secrets that one repository may have.
pub const SECRET_BYTES: usize = 16 * 1024;
pub const SECRETS: usize = 1_000;
/// The limit for the names and values in one project's `env`.
pub const ENV_BYTES: usize = 16 * 1024;
/// The limit for what `sluice plan` sends of a working tree, compressed.
pub const WORKING_TREE_BYTES: usize = 16 * MB;
/// The most workspaces that one backend may have.
pub const WORKSPACES: usize = 1_000;
/// How deeply submodules may nest, and how many one commit may have.
pub const SUBMODULE_DEPTH: usize = 10;
pub const SUBMODULES: usize = 1_000;
/// The limits for one file in Git LFS, and for all such files of one commit.
pub const LFS_FILE_BYTES: u64 = 5 * 1024 * MB as u64;
pub const LFS_BYTES: u64 = 50 * 1024 * MB as u64;
/// How many of a plan's changes a worker reports. The log has them all.
pub const LISTED_RESOURCES: usize = 10_000;
