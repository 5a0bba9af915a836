//! Cuts a plan's summary down to what is reported to the server.

use sluice_model::limits::LISTED_RESOURCES;
use sluice_model::plan::PlanSummary;

/// How much of the diffs is reported, which the run's page shows. The log has them all.
const DIFF_BYTES: usize = 1024 * 1024;

pub fn abridged(mut summary: PlanSummary) -> PlanSummary {
    let mut size = 0;
    for changes in [&mut summary.resources, &mut summary.drift] {
        changes.truncate(LISTED_RESOURCES);
        for change in changes {
            if size > DIFF_BYTES {
                change.diff = String::new();
            }
            size += change.diff.len();
        }
    }
    summary.outputs.truncate(summary.outputs.floor_char_boundary(DIFF_BYTES));
    summary.printed.truncate(summary.printed.floor_char_boundary(DIFF_BYTES));
    summary
}
