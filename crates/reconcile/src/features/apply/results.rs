//! What the end of an apply means.

use sluice_model::run::{Applied, Failure, Outcome};
use uuid::Uuid;

use crate::input::EndedRun;
use crate::reconciler::Reconciler;
use crate::record::{Idle, LastApply, Phase, SavedPlan, SavedPlanKind};
use crate::render::markup::{self, prose};
use crate::render::text;

/// Whether the engine of an apply that had begun gave up before it worked on any resource.
fn changed_nothing(outcome: Option<&Outcome<Applied>>) -> bool {
    matches!(outcome, Some(Outcome::Failed(failure)) if failure.changed_nothing && !failure.left_lock())
}

impl Reconciler<'_> {
    pub(crate) fn apply_ended(&mut self, run: EndedRun) {
        let Some(project) = self.record.project_running(run.id) else { return };
        let Some(plan) = project.phase.plan().cloned() else { return };
        let name = project.name().to_owned();
        // A switchover that has not begun has touched nothing, and ends like any such apply.
        if plan.switchover().is_some() && run.begun_at.is_some() {
            self.switch_ended(&name, plan, run.narrow());
        } else {
            self.change_ended(&name, &plan, &run.narrow());
        }
    }

    fn change_ended(&mut self, name: &str, plan: &SavedPlan, run: &EndedRun<Applied>) {
        let outcome = run.outcome.as_ref();
        if let Some(project) = self.record.projects.get_mut(name) {
            project.note_end_of_apply(run.id, outcome == Some(&Outcome::Cancelled));
        }
        let has_touched = run.begun_at.is_some() && !matches!(outcome, Some(Outcome::Stale(_)));
        if has_touched {
            self.note_applied(name, outcome);
            self.update_queue_after_apply(name, plan, outcome);
        } else if self.record.subject.is_merged() && !self.record.may_plan_and_apply() {
            self.set_latest_line(text::merged_unapplied(&[name]));
        }
        // Whether the plan is still for the current head. A push clears the discovery's result, and no
        // discovery ends while an apply runs.
        let is_current =
            self.record.discovery.result().is_some() && self.record.may_plan_and_apply();
        let project = markup::name(name);
        let mut phase = match outcome {
            Some(Outcome::Stale(_) | Outcome::Cancelled | Outcome::Refused(_))
                if !has_touched && !is_current =>
            {
                self.accepted.drop_because(self.why_applies_are_withdrawn());
                Phase::Idle(Idle::Unplanned)
            }
            Some(Outcome::Stale(reason)) => {
                self.plan_again(name, *reason);
                self.set_latest_line(format!(
                    "**{project} was not applied**, because {} after it was planned. Its new plan \
                     needs a new `apply`.",
                    text::stale_reason(*reason)
                ));
                return self.stop_other_applies(name);
            }
            Some(Outcome::Refused(why)) => {
                if let Some(phase) = self.accept_again_if_held(name, plan, run.id) {
                    return self.set_phase(name, phase);
                }
                self.accepted.drop_because(prose(why));
                self.set_latest_line(format!("**{project} was not applied:** {}", prose(why)));
                Phase::Planned(plan.clone())
            }
            Some(Outcome::Cancelled) if !has_touched && self.record.applies_beside_others(name) => {
                self.stopped_before_it_began(name, run.id);
                return self.set_phase(name, Phase::Planned(plan.clone()));
            }
            _ => self.phase_after_apply(name, plan, run),
        };

        let has_succeeded = phase.is_applied();
        if has_succeeded {
            phase = self.apply_succeeded(name, plan, run.id);
        } else {
            self.stop_other_applies(name);
        }
        if has_touched && plan.may_change_outputs() {
            self.replan_dependents(name);
        }
        if is_current || !self.record.may_plan_and_apply() {
            return self.set_phase(name, phase);
        }
        if has_touched {
            let how = if has_succeeded { "was applied" } else { "**was applied only in part**" };
            let commit = plan.source.refs.head.short();
            self.set_latest_line(format!("{project} {how} at the earlier commit `{commit}`."));
        }
        self.set_phase(name, Phase::Idle(Idle::Unplanned));
    }

    /// A freeze, or the end of a window, can come while an apply is on its way to a worker. Such an
    /// apply is refused, so that it leaves the production queue, and then waits like any other.
    fn accept_again_if_held(&mut self, name: &str, plan: &SavedPlan, run: Uuid) -> Option<Phase> {
        self.record.why_held(run, &self.context.production_queue, self.context.now)?;
        let permission = self.record.permission(run)?.clone();
        self.accepted.forget(run);
        Some(self.accept(name, plan.clone(), permission))
    }

    /// The phase after an apply that ran to some end, or that a person cancelled.
    fn phase_after_apply(
        &mut self,
        name: &str,
        plan: &SavedPlan,
        run: &EndedRun<Applied>,
    ) -> Phase {
        self.accepted.forget(run.id);
        let (how, phase) = match &run.outcome {
            Some(Outcome::Finished(Applied)) => {
                return Phase::Applied { plan: plan.clone(), run: run.id };
            }
            Some(Outcome::Cancelled) if run.begun_at.is_none() => {
                ("was cancelled", Phase::Planned(plan.clone()))
            }
            // An API request has no comment to answer, and reports the failure as its result.
            Some(Outcome::Failed(failure))
                if run.begun_at.is_none()
                    && plan.kind == SavedPlanKind::Change
                    && !self.record.api_requests.is_active() =>
            {
                self.apply_did_not_start(name, failure);
                ("did not start", Phase::Planned(plan.clone()))
            }
            None | Some(Outcome::Interrupted) => {
                self.apply_was_interrupted(name, plan, run);
                ("was interrupted", Phase::Interrupted { plan: plan.clone(), run: run.id })
            }
            Some(Outcome::Failed(failure)) => {
                self.apply_failed(name, plan, run, failure);
                ("failed", Phase::ApplyFailed { run: run.id })
            }
            Some(_) => ("was cancelled", Phase::ApplyFailed { run: run.id }),
        };
        self.accepted.drop_because(format!("the apply of {} {how} before it.", markup::name(name)));
        phase
    }

    /// A hook, a policy or a fault has stopped the apply before it began, so its plan still holds.
    fn apply_did_not_start(&mut self, name: &str, failure: &Failure) {
        let what = format!(
            "**The apply of {} did not start**, so nothing was changed",
            markup::name(name)
        );
        self.set_latest_line(format!("{what}. Sluice's reply says why."));
        self.reply(format!(
            "{what} and its plan is kept.\n\n{}\nOnce that is mended, comment {} again.",
            text::failure(failure, 4_000),
            text::command("apply", Some(name))
        ));
    }

    /// Returns the project's next phase.
    pub(crate) fn apply_succeeded(&mut self, name: &str, plan: &SavedPlan, run: Uuid) -> Phase {
        self.record.interruptions.forget_project(name);
        self.destroy_succeeded(name, plan, run);
        if let Some(state) =
            self.record.projects.get(name).and_then(|project| project.state.clone())
        {
            if plan.operation().is_none() && !plan.is_partial {
                self.record.interruptions.state_has_caught_up(&state);
            }
            self.report_undoing(&state, plan);
        }
        if let Some(project) = self.record.projects.get_mut(name)
            && plan.operation().is_none()
        {
            let SavedPlan { changes, is_partial, .. } = *plan;
            project.last_apply = Some(LastApply { run, plan: plan.run, changes, is_partial });
        }
        let after_operation =
            plan.operation().and_then(|dry_run| self.operation_done(name, dry_run));
        after_operation.unwrap_or(Phase::Applied { plan: plan.clone(), run })
    }

    /// A production apply that fails partway stops the queue. A successful apply of that state's whole
    /// plan restarts it.
    fn update_queue_after_apply(
        &mut self,
        name: &str,
        plan: &SavedPlan,
        outcome: Option<&Outcome<Applied>>,
    ) {
        let Some(entry) =
            self.record.projects.get(name).and_then(|project| self.queue_entry(project))
        else {
            return;
        };
        let queue = &mut self.context.production_queue;
        match outcome {
            Some(Outcome::Finished(Applied)) if plan.is_partial || plan.operation().is_some() => {}
            Some(Outcome::Finished(Applied)) => queue.restart(&entry.state),
            _ if changed_nothing(outcome) => {}
            _ => queue.stop(entry),
        }
    }

    /// Records that an apply which had begun may have changed the project.
    pub(crate) fn note_applied(&mut self, name: &str, outcome: Option<&Outcome<Applied>>) {
        let record = &mut *self.record;
        let Some(project) = record.projects.get_mut(name) else { return };
        let Some(state) = project.state.clone().filter(|_| !changed_nothing(outcome)) else {
            return;
        };
        project.previous_plan = None;
        if matches!(outcome, Some(Outcome::Finished(Applied))) {
            let key = project.spec.writing_key.clone();
            record.encryption.note_write(&state, project.id(), key, project.has_new_key());
        }
        record.applied.add(project.id().clone(), state);
    }
}
