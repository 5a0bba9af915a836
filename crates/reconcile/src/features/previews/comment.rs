//! How the summary comment shows previews. Each part that has one says so.

use std::collections::BTreeSet;

use sluice_model::plan::Changes;
use sluice_model::run::PlanOutput;
use sluice_model::text::count;

use super::PreviewStatus;
use super::drafts::DraftProgress;
use crate::features::switchover;
use crate::record::MrProject;
use crate::render::comment::{Fold, SharedChanges, SummaryComment};
use crate::render::markup::{Level, alert, name_list};
use crate::render::text;

const MAX_HOLDERS: usize = 10;

impl SummaryComment<'_> {
    pub(crate) fn draft_headline(&self) -> Option<String> {
        let projects = |number| count(number, "project");
        Some(match self.record.draft_progress()? {
            DraftProgress::Running(running) => format!("⏳ Previewing {}", projects(running)),
            DraftProgress::Failed(failed) => format!("❌ Preview failed for {}", projects(failed)),
            DraftProgress::Unclaimed => "❌ No project claims a changed file".to_owned(),
            DraftProgress::Done(all) => format!("🔍 Draft: a preview of {}", projects(all)),
        })
    }

    pub(crate) fn preview_totals(&self) -> Option<String> {
        let previews = self.record.projects.values().filter_map(MrProject::previewed);
        let changes: Changes = previews.map(|plan| plan.changes).sum();
        (!changes.is_empty()).then(|| format!("**Preview: {}**", text::changes(&changes)))
    }

    pub(crate) fn preview_alert(&self) -> Option<String> {
        let record = self.record;
        if !record.any_project(|project| project.preview_run() != project.running_preview()) {
            return None;
        }
        let when = if record.lock_wait.is_waiting() {
            "the lock comes free"
        } else {
            "this is marked as ready"
        };
        let mut body = format!(
            "**A preview holds no lock, and cannot be applied.** The real plan is made when {when}, \
             and may differ."
        );
        let changed = record.projects.values().filter_map(|project| {
            Some((project.name(), project.preview.as_ref()?.changed_by.as_ref()?))
        });
        let (names, holders): (Vec<_>, BTreeSet<_>) =
            changed.map(|(name, peer)| (name, text::peer(peer, self.repo, self.forge))).unzip();
        if !names.is_empty() {
            body += &format!(
                "\n\nThe state of {} may hold a change from {} that is not merged yet. The preview \
                 shows such a change as undone, and a plan after its merge will not.",
                name_list(names),
                Vec::from_iter(holders.into_iter().take(MAX_HOLDERS)).join(" and ")
            );
        }
        Some(alert(Level::Note, &body))
    }

    /// The project's status in the table.
    pub(crate) fn preview_status(&self, project: &MrProject) -> Option<String> {
        let status = match &project.preview.as_ref()?.status {
            PreviewStatus::Running => "⏳ Previewing",
            PreviewStatus::Planned(plan) if !plan.review.mocked.is_empty() => {
                "🔍 Preview from mock outputs"
            }
            PreviewStatus::Planned(plan) if plan.changes.is_empty() => "🔍 Preview without changes",
            PreviewStatus::Planned(_) => "🔍 Preview",
            PreviewStatus::DryRun => "🔍 Preview of a switchover",
            PreviewStatus::LacksOutputs => "⏸️ No preview without another project's outputs",
            PreviewStatus::Failed => "❌ Preview failed",
        };
        Some(match self.record.lock_wait.waiting_for().get(project.name()) {
            Some(peer) => {
                format!("🔒 Waiting for {}, {status}", text::peer(peer, self.repo, self.forge))
            }
            None => status.to_owned(),
        })
    }

    pub(crate) fn preview_fold(
        &self,
        project: &MrProject,
        shared: &SharedChanges,
        room: usize,
    ) -> Option<Fold> {
        let preview = project.preview.as_ref()?;
        let Fold { summary, body } = match &preview.status {
            PreviewStatus::Running | PreviewStatus::LacksOutputs => return None,
            PreviewStatus::Planned(plan) if plan.changes.is_empty() && !plan.has_script_output => {
                return None;
            }
            PreviewStatus::Planned(plan) => {
                let planned = self.planned(preview.run)?;
                let body = self.plan_diff(project, planned, shared, room)?;
                Fold { summary: text::changes(&plan.changes), body }
            }
            PreviewStatus::DryRun => match self.output_of(preview.run)? {
                PlanOutput::SwitchoverDryRun(dry_run) => {
                    switchover::comment::dry_run_fold(dry_run, room)?
                }
                _ => return None,
            },
            PreviewStatus::Failed => {
                let body = text::failure(self.failure_of(preview.run)?, room);
                return Some(Fold { summary: "the preview failed".to_owned(), body });
            }
        };
        Some(Fold { summary: format!("preview, {summary}"), body })
    }

    pub(crate) fn how_a_draft_gets_plans(&self) -> Option<String> {
        let step = match self.record.draft_progress()? {
            DraftProgress::Running(_) => return None,
            DraftProgress::Failed(_) => {
                "Push a fix for the error below, or try again with `sluice plan`."
            }
            DraftProgress::Unclaimed => "Push the change to the config that is named above.",
            DraftProgress::Done(_) => {
                "Mark this as ready, and Sluice locks and plans it. To apply it while it is a \
                 draft, first comment `sluice plan --lock`."
            }
        };
        Some(step.to_owned())
    }
}
