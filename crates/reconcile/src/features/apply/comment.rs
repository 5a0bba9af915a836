//! What the summary comment says before an apply: what it would destroy, and what to type.

use sluice_model::plan::{Action, ResourceChange};
use sluice_model::progress::Step;
use sluice_model::text::{count, shorten};
use uuid::Uuid;

use super::requirements;
use crate::record::{MrProject, MrRecord, Phase};
use crate::render::comment::SummaryComment;
use crate::render::markup::{Level, alert, block, code, name, name_list, prose};
use crate::render::text;

const MAX_LISTED_DELETIONS: usize = 25;

impl MrRecord {
    /// The applies that failed or were cancelled, whose progress the summary comment shows.
    pub fn unfinished_applies(&self) -> impl Iterator<Item = Uuid> {
        self.projects.values().filter_map(|project| match project.phase {
            Phase::ApplyFailed { run } => Some(run),
            _ => None,
        })
    }
}

impl SummaryComment<'_> {
    /// The plans that a bare `apply` would take. It leaves out those that are not ready, and the
    /// projects that come after them.
    fn next_to_apply(&self, is_ready: impl Fn(&MrProject) -> bool) -> Vec<&MrProject> {
        (self.record.positions(|project| project.is_unfinished() && !is_ready(project)).into_iter())
            .filter(|position| position.blocked_by.is_none() && position.behind.is_none())
            .map(|position| position.project)
            .filter(|project| is_ready(project))
            .collect()
    }

    pub(crate) fn how_to_apply(&self) -> Option<String> {
        let record = self.record;
        if !record.may_apply && record.any_phase(Phase::is_planned) {
            return Some(text::only_plans(&record.subject));
        }
        let is_ready =
            |project: &MrProject| project.phase.is_planned() && project.blockers.is_empty();
        let ready = self.next_to_apply(is_ready);
        let first = ready.first()?;
        let lacking_nothing = self.next_to_apply(|it| is_ready(it) && it.missing.is_none());
        let free = lacking_nothing.iter().find(|it| it.rules.stage == first.rules.stage);
        let mut step = match ready.len() {
            1 if first.ready_operation().is_some() => {
                "To carry this out, comment `sluice apply`.".to_owned()
            }
            1 => "To apply this plan, comment `sluice apply`.".to_owned(),
            n => format!(
                "To apply these {n} plans, comment `sluice apply`; for just one, {}.",
                text::command("apply", Some(free.unwrap_or(first).name()))
            ),
        };
        let lacks =
            ready.iter().any(|it| it.missing.is_some()) && !self.what_is_missing().is_empty();
        if lacks || record.may_create_again().next().is_some() {
            step.replace_range(.."To".len(), "Then, to");
        }
        if ready.iter().any(|project| project.rules.stage != first.rules.stage) {
            step += " They go from the top, stage by stage, and stop at a failure.";
            // A dependency can put a later stage on top, and then the first stage cannot go alone.
            let earliest = ready.iter().filter_map(|project| project.rules.stage.as_ref()).min();
            if let Some(stage) = first.rules.stage.as_ref().filter(|it| Some(*it) == earliest) {
                let command = code(&format!("sluice apply --stage {}", stage.name));
                step += &format!(" To stop after {}, comment {command}.", name(&stage.name));
            }
        }
        Some(step + &requirements::summary(record, &ready))
    }

    pub(crate) fn deletions_alert(&self, projects: &[&MrProject], room: usize) -> Option<String> {
        let (mut total, mut listed) = (0, 0);
        let mut list = String::new();
        for project in projects {
            let Some(plan) = project.plan_or_preview() else { continue };
            total += plan.changes.destroy as usize;
            let Some(planned) = self.planned(plan.run) else { continue };
            // The resources are sorted with deletions and replacements first.
            let resources = planned.summary.resources.iter();
            for change in resources.take_while(|change| change.action <= Action::Replace) {
                if listed == MAX_LISTED_DELETIONS || list.len() > room * 3 / 4 {
                    break;
                }
                list += &deletion(project, change);
                listed += 1;
            }
        }
        if total > listed {
            list += &format!("- and {} more, in the diffs and logs\n", total - listed);
        }
        let body = format!("**This destroys {}.**\n{list}", count(total, "resource"));
        (total > 0).then(|| alert(Level::Caution, &body))
    }

    /// What an apply that did not succeed had finished. `None` if its engine has reported nothing.
    pub(crate) fn what_was_done(&self, run: Uuid, room: usize) -> Option<String> {
        let notes = self.progress.get(&run).filter(|notes| !notes.is_empty())?;
        let done = notes.iter().filter(|note| note.is_complete && note.step() != Step::Read);
        let lines =
            Vec::from_iter(done.map(|it| format!("{} {}", it.step().past_tense(), it.address)));
        let page = format!("[The run's page]({}/runs/{run}) shows each resource.", self.url);
        Some(if lines.is_empty() {
            format!("\nIt had not finished any change. {page}\n")
        } else {
            let listed = block("", &lines.join("\n"), room.saturating_sub(300).clamp(200, 4_000));
            format!("\nIt had finished {}:\n\n{listed}\n{page}\n", count(lines.len(), "change"))
        })
    }

    pub(crate) fn unsaved_plan_alert(&self, projects: &[&MrProject]) -> Option<String> {
        let unsaved = projects.iter().filter(|project| {
            project.ready_plan().is_some_and(|plan| project.applies_unsaved_plan(plan))
        });
        let names = name_list(unsaved.map(|project| project.name()));
        let body = format!(
            "**An apply of {names} may do something other than what is shown here**, since the \
             workflow applies no saved plan."
        );
        (!names.is_empty()).then(|| alert(Level::Warning, &body))
    }
}

fn deletion(project: &MrProject, change: &ResourceChange) -> String {
    let what = if change.action == Action::Delete { "is destroyed" } else { "is replaced" };
    let reason = change.reason.as_ref().map(|why| format!(": {}", prose(&shorten(why, 200))));
    let (address, project) = (name(&change.address), name(project.name()));
    format!("- {address} in {project} {what}{}\n", reason.unwrap_or_default())
}
