//! Runs: their queue, what a worker may do with the run that it has claimed, and what a run leaves.

pub(crate) mod attempts;
mod identity;
mod logs;
mod outcomes;
pub(crate) mod plan_files;
pub(crate) mod progress;
pub(crate) mod queue;
pub(crate) mod quick_previews;
mod reaping;
pub(crate) mod switchovers;
pub(crate) mod unsaved;

use sluice_model::run::RunKind;
use strum::IntoEnumIterator;

/// The names of the kinds of run that pass `test`, for a `kind = any($n)`. SQL never lists kinds
/// itself, so a new kind of run needs no change to a query.
pub(crate) fn kinds_where(test: fn(RunKind) -> bool) -> Vec<String> {
    RunKind::iter().filter(|kind| test(*kind)).map(|kind| kind.to_string()).collect()
}
