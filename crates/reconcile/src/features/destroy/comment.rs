//! What the summary comment says about a destroy.

use sluice_model::text::count;

use crate::features::apply::requirements;
use crate::features::review::comment::apply_destroying;
use crate::record::{MrProject, Phase};
use crate::render::comment::SummaryComment;
use crate::render::markup::name;
use crate::render::text;

impl SummaryComment<'_> {
    pub(crate) fn destroy_headline(&self) -> Option<String> {
        let record = self.record;
        let ready = record.count_projects(|it| it.destroy.is_some() && it.has_usable_plan());
        let destroyed = record.count_projects(|it| it.is_destroyed() && record.is_applied(it));
        Some(if ready > 0 {
            let others = match record.count_projects(MrProject::has_usable_plan) - ready {
                0 => String::new(),
                others => format!(", and {others} to apply"),
            };
            format!("🗑️ {} ready to destroy{others}", count(ready, "project"))
        } else if destroyed == 0 || !record.is_done_except(MrProject::is_destroyed) {
            return None;
        } else if !record.is_done() {
            "⚠️ Destroyed, but the code is still there".to_owned()
        } else {
            let others = match record.applied_count() - destroyed {
                0 => String::new(),
                others => format!(", and applied {others}"),
            };
            format!("✅ Destroyed {}{others}", count(destroyed, "project"))
        })
    }

    /// The project's status in the table, where that of any other plan would mislead.
    pub(crate) fn destroy_status(&self, project: &MrProject) -> Option<&'static str> {
        project.destroy.as_ref()?;
        Some(match project.phase {
            Phase::Planned(_) if !project.is_mocked() => "🗑️ Planned to be destroyed",
            Phase::Applied { .. } | Phase::Unchanged(_) if self.record.is_applied(project) => {
                "✅ Destroyed"
            }
            Phase::Unchanged(_) => "Nothing to destroy",
            _ => return None,
        })
    }

    pub(crate) fn destroy_note(&self, project: &MrProject) -> Option<&'static str> {
        (project.destroy.is_some() && self.destroy_status(project).is_none())
            .then_some("for its destroy")
    }

    pub(crate) fn how_destroys_go_on(&self) -> Vec<String> {
        if !self.record.any_project(|project| project.destroy.is_some()) {
            return Vec::new();
        }
        let marked = self.record.projects_in_order().filter(|project| project.destroy.is_some());
        let mut size = 0;
        let fits = |step: &String| {
            size += step.len();
            size < self.forge.comment_limit() / 10
        };
        marked.filter_map(|project| self.destroy_step(project)).take_while(fits).collect()
    }

    fn destroy_step(&self, project: &MrProject) -> Option<String> {
        let record = self.record;
        let it = name(project.name());
        let command = |verb| text::command(verb, Some(project.name()));
        let is_busy = project.phase.is_planning()
            || (project.phase.is_idle() && record.discovery.is_pending())
            || (project.awaits_cross_check() && !project.phase.is_planned());
        Some(if is_busy || project.is_done() || record.has_unsaved_state(project) {
            return None;
        } else if project.is_destroyed() {
            format!(
                "{it} manages nothing now, but its code is still there, so the next plan would \
                 create it all again. Delete the project, and push. To create it again, comment {}.",
                command("plan")
            )
        } else if let Some(plan) = project.ready_plan().filter(|_| project.has_usable_plan()) {
            let first = match project.applies_after_merge() && record.is_open() {
                false => "",
                true if project.is_deleted() => "merge, and then ",
                true => "delete the project, push, merge, and then ",
            };
            format!(
                "To destroy all that {it} manages, {first}comment {}.{} To call that off, comment {}.",
                apply_destroying(project, &plan.review),
                requirements::summary(self.record, &[project]),
                command("unlock")
            )
        } else if let Some((blocker, _)) = project.notices().next() {
            format!("{it}: {}", blocker.reason(project, record, self.forge))
        } else {
            let first = if project.phase.has_failed() { "fix the error, and " } else { "" };
            format!("To plan the destroy of {it} again, {first}comment {}.", command("destroy"))
        })
    }
}
