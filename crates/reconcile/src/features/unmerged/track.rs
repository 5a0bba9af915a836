//! Keeping track of what is applied but not merged, and telling the merge requests that it affects.

use std::collections::BTreeSet;

use sluice_model::review::Fingerprints;
use sluice_model::state::StateKey;

use super::{AppliedProject, UndoneChange};
use crate::context::Context;
use crate::features::locks::table::Peer;
use crate::input::InternalEvent;
use crate::reconciler::Reconciler;
use crate::record::{LastApply, MrProject, MrRecord, Phase, SavedPlan};
use crate::render::markup::{name, name_list};
use crate::render::text;

impl MrRecord {
    pub fn has_applied(&self) -> bool {
        !self.applied.projects.is_empty()
    }

    pub fn unmerged_states(&self) -> BTreeSet<&StateKey> {
        self.unmerged().map(|applied| &applied.state).collect()
    }

    /// What the merge request has applied that is still live, and differs from the target branch.
    pub(crate) fn unmerged(&self) -> impl Iterator<Item = &AppliedProject> {
        let is_merged = self.subject.is_on_target();
        self.applied
            .all()
            .filter(move |applied| !is_merged && !self.applied.undone.contains(&applied.state))
    }

    /// Whether a change that the merge request has applied to `project` is still live.
    pub(crate) fn has_live_change(&self, project: &MrProject) -> bool {
        project.state.as_ref().is_some_and(|state| {
            !self.applied.undone.contains(state)
                && self.applied.all().any(|applied| applied.state == *state)
        })
    }

    /// A project whose plan is empty after an earlier apply still counts as applied.
    pub(crate) fn is_applied(&self, project: &MrProject) -> bool {
        match project.phase {
            Phase::Applied { .. } => true,
            Phase::Unchanged(_) => self.has_live_change(project),
            _ => false,
        }
    }

    /// The apply that still stands, if the project's plan has been empty since.
    pub(crate) fn earlier_apply<'a>(&self, project: &'a MrProject) -> Option<&'a LastApply> {
        let is_unchanged = matches!(project.phase, Phase::Unchanged(_));
        project.last_apply.as_ref().filter(|_| is_unchanged && self.has_live_change(project))
    }

    pub(crate) fn applied_count(&self) -> usize {
        self.count_projects(|project| self.is_applied(project))
    }
}

impl Context {
    /// The changes of other merge requests that a plan of `project` would undo.
    pub(crate) fn changes_undone_by(
        &self,
        project: &MrProject,
        plan: &Fingerprints,
    ) -> Vec<UndoneChange> {
        let Some(facts) = self.facts_of(project.state.as_ref()) else { return Vec::new() };
        facts.unmerged.iter().filter_map(|change| change.undone_by(plan)).collect()
    }
}

impl Reconciler<'_> {
    /// Tells the merge requests whose change the applied `plan` has undone.
    pub(crate) fn report_undoing(&mut self, state: &StateKey, plan: &SavedPlan) {
        let Some(this) = self.context.locks.peers.get(&self.context.mr) else { return };
        // A plan of only some resources may have left the rest of their change in place.
        if !plan.is_partial {
            let event = InternalEvent::Undone { state: state.clone(), by: this.clone() };
            self.effects.events.extend(plan.undoes.iter().map(|undone| (undone.mr, event.clone())));
        }
    }

    pub(crate) fn change_was_undone(&mut self, state: StateKey, by: &Peer) {
        let Some(applied) = self.record.unmerged().find(|applied| applied.state == state) else {
            return;
        };
        let mut reply = format!(
            "**An apply in {} has undone what this merge request applied to {}.**",
            text::peer(by, self.context.repo, self.context.forge),
            name(&applied.id.name)
        );
        if self.record.is_open() {
            let plan = text::command("plan", Some(&applied.id.name));
            reply += &format!(" To apply it again, comment {plan}.");
        }
        self.record.applied.undone.insert(state);
        self.reply(reply);
    }

    /// A state that matches code which the merge request does not change matches the target branch.
    pub(crate) fn update_unmerged(&mut self) {
        let applied = &mut self.record.applied;
        let states: BTreeSet<_> = applied.projects.iter().map(|applied| &applied.state).collect();
        for project in self.record.projects.values() {
            if !project.is_affected && project.args.is_empty() && project.is_done() {
                applied.undone.extend(project.state.clone().filter(|state| states.contains(state)));
            }
        }
    }

    /// The warning waits for an apply that is running at the close, since that may change nothing.
    pub(crate) fn warn_if_closed_after_apply(&mut self, before: &MrRecord) {
        let is_over =
            |record: &MrRecord| record.subject.is_closed() && !record.any_phase(Phase::is_applying);
        if !is_over(self.record) || is_over(before) {
            return;
        }
        let names: Vec<_> =
            self.record.unmerged().map(|applied| applied.id.name.as_str()).collect();
        let Some(first) = names.first() else { return };
        self.reply(format!(
            "**Closed after an apply: {target} no longer matches reality.** This merge request \
             changed {}, and the next plan from {target} will undo that.\n\n\
             To keep the change, reopen and merge. To undo it, open a merge request and comment {}.",
            name_list(&names),
            text::command("plan", Some(first)),
            target = name(self.record.subject.target_branch())
        ));
    }
}
