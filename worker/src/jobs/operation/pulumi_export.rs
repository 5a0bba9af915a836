//! The Terraform side of a move to Pulumi: writes import files, and forgets the objects that Pulumi
//! has adopted.

use sluice_model::discovery::Problem;
use sluice_model::operation::DryRunResult;
use sluice_model::plan::{Action, PlanSummary};
use sluice_plan::Snapshot;
use sluice_plan::pulumi::{Handover, PREVIEW_COMMAND, PREVIEW_FILE};
use tokio::task::block_in_place;

use super::{EditedCopy, edits};
use crate::error::Result;
use crate::state::session::StateSession;

const LISTED: usize = 20;

pub async fn perform(
    session: &mut StateSession<'_>,
    state: &Snapshot,
    addresses: &[String],
) -> Result<EditedCopy> {
    edits::check_known(state, addresses)?;
    let (masker, checkout) = (session.driver.secrets.masker(), session.driver.checkout);
    let export = block_in_place(|| Handover::new(state, addresses, &masker));
    let mut result = DryRunResult { files: export.files(), ..DryRunResult::default() };
    result.notes.push("The state is backed up with this run, and the backup restores.".to_owned());
    let unmapped = Vec::from_iter(export.unmapped()).join("`, `");
    result.notes.extend((!unmapped.is_empty()).then(|| {
        format!("These types are in no import file: `{unmapped}`. Import their objects by hand, or they stay in this state.")
    }));
    let Some(preview) = checkout.read(&checkout.in_project(PREVIEW_FILE))? else {
        result.notes.extend(export.providers_note());
        let commands = [export.commands(), vec![PREVIEW_COMMAND.to_owned()]].concat().join("\n");
        result.blockers.push(Problem::new(
            format!("There is no `{PREVIEW_FILE}` in the project's directory to show that Pulumi has the objects."),
            format!(
                "Save the import files, and run these in your Pulumi project. Before the preview, put the \
                 code that the imports print into its program. Then commit the preview here, take the \
                 objects out of this code, and push.\n{commands}"
            ),
        ));
        return Ok(EditedCopy { result, state: None });
    };
    let adoption = block_in_place(|| export.check(&preview));
    result.notes.extend(adoption.notes);
    result.blockers = adoption.blockers;
    if result.blockers.is_empty() && adoption.adopted.is_empty() {
        let fix = "Import the objects, and push a new preview.";
        result.blockers.push(Problem::new("Pulumi's preview shows none of these objects.", fix));
    }
    if !result.blockers.is_empty() {
        result.notes.extend(export.providers_note());
        return Ok(EditedCopy { result, state: None });
    }
    let forgotten = edits::forget(session, state, &adoption.adopted).await?;
    let result = DryRunResult { effects: forgotten.result.effects, files: Vec::new(), ..result };
    Ok(EditedCopy { result, state: forgotten.state })
}

/// Blocks the export if the plan after it would duplicate an object, or destroy one that Pulumi
/// left.
pub fn blocker_in(plan: &PlanSummary) -> Option<Problem> {
    let line = |(action, address): (Action, &String)| match action {
        Action::Create | Action::Import => Some(format!("create {address}")),
        Action::Delete | Action::Replace => Some(format!("destroy {address}")),
        _ => None,
    };
    let lines =
        plan.resources.iter().map(|change| (change.action, &change.address)).filter_map(line);
    let lines = Vec::from_iter(lines.take(LISTED)).join("\n");
    (!lines.is_empty()).then(|| {
        Problem::new(
            format!("Once the objects are forgotten, the plan would create or destroy something:\n{lines}"),
            "Take what Pulumi has out of this code, leave all else in, and push.",
        )
    })
}
