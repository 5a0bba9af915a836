//! An apply that fails or is interrupted, a worker that reports late, and freeing the backend's lock.

use sluice_model::project::Selector;
use sluice_model::run::{Applied, Failure, Outcome, StaleReason, Task, UnlockTask, Unlocked};
use uuid::Uuid;

use super::{BegunApply, Cause, Interruption};
use crate::blockers::Blocker;
use crate::effects::NewRun;
use crate::input::EndedRun;
use crate::reconciler::Reconciler;
use crate::record::{MrProject, MrRecord, Phase, SavedPlan};
use crate::render::{markup, text};

impl MrRecord {
    pub(crate) fn interruption_blocker(&self, project: &MrProject) -> Option<Blocker> {
        let state = project.state.as_ref()?;
        self.interruptions.is_outcome_unknown(state).then_some(Blocker::OutcomeUnknown)
    }

    /// The projects whose plan creates something, while their state may lack what exists.
    pub(crate) fn may_create_again(&self) -> impl Iterator<Item = &MrProject> {
        let states = self.interruptions.untracked.keys();
        states.filter_map(|state| self.project_with(state)).filter(|project| {
            project.ready_plan().is_some_and(|it| it.changes.add > 0 && it.operation().is_none())
        })
    }

    /// The runs whose [created resources](sluice_model::created) the summary comment lists.
    pub fn interrupted_applies(&self) -> Vec<Uuid> {
        self.interruptions.untracked.values().map(|apply| apply.run).collect()
    }
}

impl Reconciler<'_> {
    pub(crate) fn apply_was_interrupted(
        &mut self,
        name: &str,
        plan: &SavedPlan,
        run: &EndedRun<Applied>,
    ) {
        let Some(apply) = self.begun_apply(name, plan, run) else { return };
        self.reply(format!(
            "**The apply of {} was interrupted.** Sluice's comment lists what it had created, and \
             how to recover.",
            markup::name(name)
        ));
        let interruptions = &mut self.record.interruptions;
        interruptions.forget_failures(apply.state());
        interruptions.note_untracked_resources(&apply);
        let cause = if run.outcome.is_none() { Cause::WorkerVanished } else { Cause::WorkerDied };
        interruptions.add(apply, cause);
    }

    pub(crate) fn apply_failed(
        &mut self,
        name: &str,
        plan: &SavedPlan,
        run: &EndedRun<Applied>,
        failure: &Failure,
    ) {
        match self.begun_apply(name, plan, run).filter(|_| run.begun_at.is_some()) {
            Some(apply) => self.begun_apply_failed(apply, Some(plan.clone()), failure),
            None => self.reply(text::apply_failed(name, Some(failure))),
        }
    }

    fn begun_apply(
        &self,
        name: &str,
        plan: &SavedPlan,
        run: &EndedRun<Applied>,
    ) -> Option<BegunApply> {
        let project = self.record.projects.get(name)?;
        let lock = UnlockTask {
            project_task: project.task(&plan.source),
            release: plan.release.clone(),
            from: run.begun_at.unwrap_or(run.ended_at),
            until: run.ended_at,
        };
        Some(BegunApply { run: run.id, lock, pool: project.rules.pool.clone() })
    }

    /// `plan` is `None` if a push or a command has replaced it since the apply began.
    fn begun_apply_failed(
        &mut self,
        apply: BegunApply,
        plan: Option<SavedPlan>,
        failure: &Failure,
    ) {
        if let Some(unsaved) = failure.unsaved_state {
            return self.state_was_not_saved(apply, plan, failure, unsaved);
        }
        self.reply(text::apply_failed(&apply.project().name, Some(failure)));
        let interruptions = &mut self.record.interruptions;
        // If this apply could not get the lock, an earlier apply has most likely left it.
        let is_earlier_lock = failure.could_not_lock()
            && interruptions.all.iter().any(|entry| entry.apply.state() == apply.state());
        if !apply.has_backend_lock() || is_earlier_lock {
            return;
        }
        interruptions.forget_failures(apply.state());
        let cause = if failure.left_lock() { Cause::LockLeft } else { Cause::LockPerhapsLeft };
        interruptions.add(apply, cause);
    }

    /// The worker had only lost contact, or has been restarted and has delivered what it had.
    pub(crate) fn interrupted_apply_reported(&mut self, run: EndedRun<Applied>) {
        let interruptions = &mut self.record.interruptions;
        let is_reported = |entry: &Interruption| entry.apply.run == run.id;
        let Some(index) = interruptions.all.iter().position(is_reported) else { return };
        let entry = &mut interruptions.all[index];
        let name = entry.apply.project().name.clone();
        entry.apply.lock.until = run.ended_at;
        entry.cause = if run.outcome.is_none() { Cause::WorkerVanished } else { Cause::WorkerDied };
        let Some(outcome) = run.outcome else { return };
        interruptions.abandoned.remove(&run.id);
        self.set_latest_line(worker_is_back(&name, &outcome));
        self.late_state_arrived(&name);
        if outcome != Outcome::Interrupted {
            let apply = self.record.interruptions.all.remove(index).apply;
            self.interrupted_apply_ended(apply, &outcome);
        }
    }

    /// The apply that seemed interrupted has in fact run to its end.
    fn interrupted_apply_ended(&mut self, apply: BegunApply, outcome: &Outcome<Applied>) {
        let (run, name) = (apply.run, apply.project().name.clone());
        self.record.interruptions.untracked.retain(|_, untracked| untracked.run != run);
        let plan = self.record.projects.get(&name).and_then(|project| match &project.phase {
            Phase::Interrupted { plan, .. } => Some(plan.clone()),
            _ => None,
        });
        let is_operation = plan.as_ref().is_some_and(|plan| plan.operation().is_some());
        match (outcome, apply.state()) {
            (Outcome::Failed(failure), _) => self.begun_apply_failed(apply, plan.clone(), failure),
            (Outcome::Finished(Applied), Some(state)) if !is_operation => {
                self.context.production_queue.restart(state);
            }
            _ => {}
        }
        let Some(plan) = plan else { return };
        self.note_applied(&name, Some(outcome));
        let phase = match outcome {
            Outcome::Finished(Applied) => self.apply_succeeded(&name, &plan, run),
            _ => Phase::ApplyFailed { run },
        };
        self.set_phase(&name, phase);
    }

    pub(crate) fn abandoned_apply_reported(&mut self, run: EndedRun<Applied>) {
        let Some(name) = self.record.interruptions.abandoned.remove(&run.id) else { return };
        let details = match &run.outcome {
            Some(Outcome::Failed(failure)) => text::failure(failure, 4_000),
            _ => String::new(),
        };
        self.reply(format!(
            "**The worker that was applying {} came back after `unlock --state`.** If the project \
             has been applied since, look for resources that were made twice.\n\n{details}",
            markup::name(&name)
        ));
        self.late_state_arrived(&name);
    }

    /// Whatever was planned while the project's worker was away has seen an older state.
    fn late_state_arrived(&mut self, name: &str) {
        self.replan_dependents(name);
        if self.record.may_plan_and_apply()
            && let Some(project) = self.record.projects.get_mut(name)
            && matches!(
                project.phase,
                Phase::Planning { .. } | Phase::Planned(_) | Phase::Unchanged(_)
            )
        {
            project.mark_stale(StaleReason::StateChanged);
        }
    }

    /// For `unlock --state`: takes the workers for dead, and frees the backends' locks. Returns the
    /// names of the projects.
    pub(crate) fn release_interruptions(&mut self, selector: &Selector) -> Vec<String> {
        let interruptions = &mut self.record.interruptions;
        let mut names = Vec::new();
        interruptions.all.retain_mut(|entry| {
            let apply = &entry.apply;
            if !selector.matches(apply.project()) {
                return true;
            }
            names.push(apply.project().name.clone());
            if entry.cause == Cause::WorkerVanished {
                entry.cause = Cause::WorkerDied;
                interruptions.abandoned.insert(apply.run, apply.project().name.clone());
            }
            if apply.has_backend_lock() {
                let run = *entry.unlock_run.insert(self.context.run_ids.take());
                let task = Task::Unlock(apply.lock.clone());
                self.effects.runs.push(NewRun::of_task(run, &apply.pool, task));
            }
            apply.has_backend_lock()
        });
        names
    }

    pub(crate) fn backend_unlock_ended(&mut self, run: EndedRun<Unlocked>) {
        let all = &mut self.record.interruptions.all;
        let Some(index) = all.iter().position(|entry| entry.unlock_run == Some(run.id)) else {
            return;
        };
        all[index].unlock_run = None;
        let project = markup::name(&all[index].apply.project().name);
        let details = match run.outcome {
            Some(Outcome::Finished(Unlocked { freed })) => {
                all.remove(index);
                let result = if freed { "is freed" } else { "was free already" };
                return self.set_latest_line(format!("the backend's lock on {project} {result}."));
            }
            Some(Outcome::Failed(failure)) => text::failure(&failure, 4_000),
            _ => String::new(),
        };
        self.reply(format!("**The backend's lock on {project} was not freed.**\n\n{details}"));
    }
}

fn worker_is_back(project: &str, outcome: &Outcome<Applied>) -> String {
    let result = match outcome {
        Outcome::Interrupted => "it was restarted, and has delivered what it had on disk",
        Outcome::Finished(Applied) => "the apply succeeded, and its state is saved",
        _ => "the apply **did not succeed**",
    };
    format!("the worker that applied {} is back: {result}.", markup::name(project))
}
