//! What Sluice does and says on a merge request, as pure rules.
//!
//! The server gathers what has happened as [`Input`]s, and the facts around it as a [`Context`].
//! [`reconcile`] updates the [`MrRecord`] and returns the [`Effects`], which the server stores in
//! the same transaction. Nothing here does I/O, reads a clock or draws a random number, so the same
//! arguments always give the same result.
//!
//! - `record` is what is stored for a merge request.
//! - `command` parses a comment.
//! - `features` has a folder for each feature, with its state, commands, runs and part of the comment.
//! - `blockers` says why a project cannot be applied.
//! - `render` puts the summary comment, the commit statuses and the dashboard's item together.

mod blockers;
pub mod command;
mod context;
mod effects;
mod features;
mod input;
mod reconcile;
mod reconciler;
mod record;
mod render;
#[cfg(test)]
mod tests;

pub use context::*;
pub use effects::*;
pub use features::apply::permission;
pub use features::apply_rules::team_authz;
pub use features::locks::table as locks;
pub use features::production_queue::queue as production_queue;
pub use features::switchover::checklist;
pub use features::{api_request, default_branch, unmerged, working_tree};
pub use input::*;
pub use reconcile::reconcile;
pub use record::{BareCommit, MrRecord, Subject};
pub use render::text::stale_reason;
pub use render::{attention, comment};
