//! The commands `accept` and `rollback`, and what `cancel` and `unlock` mean in a switchover.

use std::cmp::Reverse;

use sluice_model::project::Selector;
use sluice_model::run::RunStatus;
use sluice_model::switchover::can_read;

use super::runs::job_run;
use super::{Job, SwitchStatus, SwitchedState};
use crate::command::Verb;
use crate::effects::{Answer, NewRun};
use crate::features::apply::permission::{AcceptedCommand, Permission};
use crate::input::CommandComment;
use crate::reconciler::Reconciler;
use crate::record::MrRecord;
use crate::render::markup::{code, name, name_list};
use crate::render::text;

impl MrRecord {
    pub(crate) fn check_switchovers_may_unlock(&self, selector: &Selector) -> Result<(), String> {
        // A project may have been renamed since it was switched, so its state counts too.
        let selected = self.switchovers.projects().filter(|(state, id)| {
            selector.matches(id)
                || self.selected(selector).any(|project| project.state.as_ref() == Some(state))
        });
        let names = name_list(selected.map(|(_, id)| &id.name));
        if names.is_empty() { Ok(()) } else { Err(stays_locked(&names)) }
    }
}

impl Reconciler<'_> {
    pub(crate) fn accept_difference(
        &mut self,
        comment: &CommandComment,
        selector: &Selector,
    ) -> Answer {
        let record = &*self.record;
        let mut differing =
            record.projects.values().filter(|project| record.awaits_acceptance(project));
        if !selector.is_explicit() {
            let first = differing.next().ok_or("No dry run holds a difference to accept.")?;
            let accept = text::command("accept", Some(first.name()));
            return Err(format!("Name each project whose difference you have read: {accept}."));
        }
        let mut accepted = Vec::new();
        for project in differing.filter(|project| selector.matches(project.id())) {
            let Some(plan) = project.ready_plan() else { continue };
            if !self.context.was_plan_shown(plan.run, comment.written_at) {
                return Err(format!(
                    "The dry run of {} is newer than the command. Read it, then comment again.",
                    name(project.name())
                ));
            }
            let differences = plan.switchover().map(|dry_run| dry_run.differences.clone());
            accepted
                .extend(differences.map(|differences| (project.name().to_owned(), differences)));
        }
        let is_accepted = |named: &String| accepted.iter().any(|(project, _)| project == named);
        let without_difference = selector.names.iter().find(|named| !is_accepted(named));
        if without_difference.is_some() || accepted.is_empty() {
            let what =
                without_difference.map_or("What it names".to_owned(), |project| name(project));
            return Err(format!("{what} has no difference that waits to be accepted."));
        }
        let names = name_list(accepted.iter().map(|(project, _)| project));
        self.record.switchovers.accepted.extend(accepted);
        Ok(format!("exactly the difference shown for {names} is accepted. It will not be applied."))
    }

    pub(crate) fn roll_back(&mut self, comment: &CommandComment, selector: &Selector) -> Answer {
        self.check_may_roll_back(selector)?;
        for switched in self.record.switchovers.states.values() {
            let rules = switched.rules.apply_rules.only_apply_by();
            if selector.matches(switched.project())
                && let Some(why) = self.why_not(&rules, comment.asker())
            {
                return Err(format!("{}: {why}", name(&switched.project().name)));
            }
        }
        let states = self.record.switchovers.states.iter_mut();
        let mut selected: Vec<_> =
            states.filter(|(_, switched)| selector.matches(switched.project())).collect();
        selected.sort_by_key(|(_, switched)| Reverse(switched.number));
        for (state, switched) in &mut selected {
            let run = self.context.run_ids.take();
            switched.job = Some(Job { run, has_started: false });
            // A rollback is a way out, so it needs no approval and waits for no window.
            let permission = Permission {
                command: Some(AcceptedCommand::new(comment, Verb::Rollback)),
                requirements: Default::default(),
                rules: switched.rules.apply_rules.only_apply_by(),
                stages: switched.rules.stage.iter().map(|stage| stage.name.clone()).collect(),
                was_draft: self.record.subject.is_draft(),
            };
            self.record.permissions.insert(run, permission);
            let waiting = job_run(state, switched).map(|run| NewRun { task: None, ..run });
            self.effects.runs.extend(waiting);
        }
        let names = name_list(selected.iter().map(|(_, switched)| &switched.project().name));
        Ok(format!("accepted for {names}."))
    }

    fn check_may_roll_back(&self, selector: &Selector) -> Result<(), String> {
        let record = &*self.record;
        if record.subject.is_merged_into_default_branch() {
            let change =
                record.projects.values().find_map(|project| record.engine_change_of(project));
            let spec = change.map_or("ENGINE@VERSION".to_owned(), |change| change.from.spec());
            return Err(format!(
                "This is merged. To undo a change, revert it in a new merge request. To go back to \
                 another engine, run {}, and open a merge request with the result.",
                code(&format!("sluice switch --to {spec}"))
            ));
        }
        let states = &record.switchovers.states;
        if record.is_writing_a_state() || states.values().any(SwitchedState::is_in_doubt) {
            return Err(
                "A switch, rollback or recovery has yet to end. Wait for that, or comment \
                `sluice cancel` first."
                    .to_owned(),
            );
        }
        let (selected, staying): (Vec<&SwitchedState>, Vec<_>) =
            states.values().partition(|switched| selector.matches(switched.project()));
        if states.is_empty() {
            return Err(
                "`rollback` undoes a switch of engine, and this merge request has made none. \
                To undo an apply, revert the change in the code, push, and apply the new plan."
                    .to_owned(),
            );
        }
        if selected.is_empty() {
            return Err("This merge request has switched none of the selected projects.".to_owned());
        }
        for dependent in selected {
            for read in
                staying.iter().filter(|other| other.dependents.contains(&dependent.project().name))
            {
                let (old, new) = (&dependent.switchover.change.from, &read.switchover.change.to);
                if !can_read(old, new) {
                    return Err(format!(
                        "{} reads {read}, and {old} cannot read what {new} has written. Roll {read} \
                         back too.",
                        name(&dependent.project().name),
                        read = name(&read.project().name)
                    ));
                }
            }
        }
        self.check_not_frozen()
    }

    /// Returns the projects' names. A recovery that has begun cannot be stopped. One that is stopped
    /// waits for an admin.
    pub(crate) fn cancel_recoveries(&mut self, selector: &Selector) -> Vec<String> {
        let mut names = Vec::new();
        for switched in self.record.switchovers.states.values() {
            if let Some(Job { run, has_started: true }) = switched.job
                && switched.is_in_doubt()
                && selector.matches(switched.project())
            {
                self.effects.runs_to_stop.push((run, RunStatus::Cancelled));
                names.push(switched.project().name.clone());
            }
        }
        names
    }

    /// Returns the projects' names. The order of the rollbacks was checked as a whole, so cancelling one
    /// cancels all.
    pub(crate) fn cancel_rollbacks(&mut self, selector: &Selector) -> Vec<String> {
        let states = &mut self.record.switchovers.states;
        let mut names = Vec::new();
        if !states
            .values()
            .any(|switched| switched.is_rolling_back() && selector.matches(switched.project()))
        {
            return names;
        }
        for switched in states.values_mut().filter(|switched| switched.is_rolling_back()) {
            names.push(switched.project().name.clone());
            self.effects
                .runs_to_stop
                .extend(switched.job.map(|job| (job.run, RunStatus::Cancelled)));
            // A worker may have taken a job that has started. Its outcome will say how far it got.
            switched.job.take_if(|job| !job.has_started);
        }
        names
    }

    /// For `unlock --state`: has recoveries tried again. On a merge request that is no longer open, it
    /// gives the switchovers up as a last resort. Returns the projects' names.
    pub(crate) fn release_switchovers(&mut self, selector: &Selector) -> Vec<String> {
        let is_open = self.record.is_open();
        let mut names = Vec::new();
        self.record.switchovers.states.retain(|state, switched| {
            if !selector.matches(switched.project())
                || switched.job.is_some()
                || (is_open && switched.is_settled())
            {
                return true;
            }
            names.push(switched.project().name.clone());
            match &mut switched.status {
                SwitchStatus::InDoubt(recovery) if is_open || !recovery.was_retried => {
                    recovery.tries = 0;
                    recovery.was_retried = true;
                    return true;
                }
                SwitchStatus::InDoubt(_) => self.effects.forgotten_engines.push(state.clone()),
                SwitchStatus::Switched { .. } => {}
            }
            false
        });
        names
    }

    pub(crate) fn warn_closed_during_switchover(&mut self) {
        let names = name_list(self.record.switchovers.projects().map(|(_, id)| &id.name));
        self.reply(format!(
            "**Closed in the middle of a switchover.** {} Until then no other merge request can \
             plan those projects. If neither can be done, an admin frees them with \
             `sluice unlock --state`, and they stay on the new engine.",
            stays_locked(&names)
        ));
    }
}

fn stays_locked(names: &str) -> String {
    format!(
        "This merge request has switched {names}, so it keeps the lock until it is merged, or \
         someone comments `sluice rollback`."
    )
}
