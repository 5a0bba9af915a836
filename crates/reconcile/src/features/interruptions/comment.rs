//! What the summary comment says about an interrupted apply, and about what it had created.

use std::collections::BTreeSet;

use sluice_model::created::Created;
use sluice_model::plan::Action;
use sluice_model::state::StateKey;

use super::{BegunApply, Cause, UntrackedApply};
use crate::record::MrProject;
use crate::render::comment::SummaryComment;
use crate::render::markup::{Level, alert, code, name, name_list};
use crate::render::text;

impl SummaryComment<'_> {
    pub(crate) fn interruption_alerts(&self) -> impl Iterator<Item = String> {
        let interruptions = &self.record.interruptions;
        let applies = interruptions.all.iter().filter_map(|entry| match entry.cause {
            Cause::WorkerVanished | Cause::WorkerDied => {
                Some(self.how_to_recover(&entry.apply, entry.cause))
            }
            Cause::LockLeft => Some(lock_left_alert(&entry.apply.project().name)),
            Cause::Switchover | Cause::LockPerhapsLeft => None,
        });
        let untracked = interruptions.untracked.iter();
        applies.chain(untracked.filter_map(|(state, apply)| self.untracked_alert(state, apply)))
    }

    fn how_to_recover(&self, apply: &BegunApply, cause: Cause) -> String {
        let project = &apply.project().name;
        let unlock = text::command("unlock --state", Some(project));
        let first_step = if cause == Cause::WorkerVanished {
            format!(
                "Its worker vanished, and may still be applying. If it comes back, it delivers its \
                 state by itself. Once it is certainly gone, an admin comments {unlock}."
            )
        } else if apply.state().is_some_and(StateKey::is_managed) {
            "Read the log. The apply has ended, and Sluice has the state that it had saved."
                .to_owned()
        } else {
            format!(
                "The apply has ended. If the backend is still locked, an admin comments {unlock}."
            )
        };
        let body = format!(
            "**The apply of {} was interrupted** ({}), and Sluice will not repeat it. The project \
             stays locked. To recover:\n\
             1. {first_step}\n\
             2. Comment {}. If that plan would create something that exists already, import it \
             first.\n\
             3. Read the plan, and apply it.",
            name(project),
            self.log_link(apply.run),
            text::command("plan", Some(project))
        );
        alert(Level::Caution, &body)
    }

    /// A step for the plans that may create what an earlier apply has made already.
    pub(crate) fn what_to_import_first(&self) -> Option<String> {
        let names = name_list(self.record.may_create_again().map(MrProject::name));
        (!names.is_empty()).then(|| {
            format!(
                "{names}: an earlier apply may have left resources out of the state. Before you \
                 apply, import each one that the plan would create again."
            )
        })
    }

    /// Lists what the apply had created. Once there is a new plan, it lists only what that plan would
    /// create again.
    fn untracked_alert(&self, state: &StateKey, apply: &UntrackedApply) -> Option<String> {
        let mut resources: Vec<_> = self.created.get(&apply.run)?.iter().collect();
        let current = self.record.project_with(state);
        let project = current.map_or(apply.project.as_str(), |project| project.name());
        let new_plan = current.and_then(|project| self.planned(project.ready_plan()?.run));
        let mut body = match new_plan {
            Some(planned) => {
                let changes = planned.summary.resources.iter();
                let creations = changes.filter(|change| change.action == Action::Create);
                let addresses: BTreeSet<_> = creations.map(|change| &change.address).collect();
                resources.retain(|resource| addresses.contains(&resource.address));
                format!(
                    "**The plan of {} would create again what an earlier apply worked on.**\n",
                    name(project)
                )
            }
            None => format!(
                "**An earlier apply of {} may have left resources out of the state.**\n",
                name(project)
            ),
        };
        let (complete, started): (Vec<&Created>, Vec<_>) =
            resources.iter().partition(|resource| resource.is_complete);
        if !complete.is_empty() {
            body += "\nThese were created. Comment each command that the state needs, with \
                `sluice apply` after each:\n\n";
            body += &text::import_commands(project, &complete);
        }
        if complete.iter().any(|resource| resource.is_id_private) {
            body += &format!(
                "\nThe ids could hold a secret that this apply made, so only admins see them, at {}.\n",
                code(&format!("/api/v1/runs/{}/created", apply.run))
            );
        }
        if !started.is_empty() {
            body += "\nThese were being created. If one exists, import it with its id:\n\n";
            body += &text::import_commands(project, &started);
        }
        (!resources.is_empty()).then(|| alert(Level::Caution, &body))
    }
}

fn lock_left_alert(project: &str) -> String {
    let fix = text::backend_still_locked(project);
    alert(Level::Warning, &format!("**No apply of {} can start.** {fix}", name(project)))
}
