//! The `cancel` command, and cancelling one run from the dashboard.

use serde::{Deserialize, Serialize};
use sluice_model::project::Selector;
use sluice_model::run::RunStatus;
use uuid::Uuid;

use crate::effects::{Answer, StopCause};
use crate::reconciler::Reconciler;
use crate::record::{Idle, MrProject, Phase};
use crate::render::markup::name_list;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CancelledApply {
    run: Uuid,
    /// `None` if no person has asked for it, as when its worker was told to stop.
    pub by: Option<String>,
}

impl MrProject {
    /// Set if the project's apply has stopped partway because it was cancelled.
    pub(crate) fn cancelled_partway(&self) -> Option<&CancelledApply> {
        self.cancelled.as_ref().filter(|it| self.phase == Phase::ApplyFailed { run: it.run })
    }

    /// An apply that was asked to stop may still fail or succeed by itself, so its end has the last word.
    pub(crate) fn note_end_of_apply(&mut self, run: Uuid, was_cancelled: bool) {
        let by = self.cancelled.take().filter(|asked| asked.run == run).and_then(|asked| asked.by);
        self.cancelled = was_cancelled.then_some(CancelledApply { run, by });
    }
}

impl Reconciler<'_> {
    /// Puts the person who is acting on the page of each run that has been cancelled since
    /// `stopped_before` runs were.
    fn note_who_cancelled(&mut self, stopped_before: usize) {
        let Some(by) = &self.actor else { return };
        let stopped = self.effects.runs_to_stop[stopped_before..].iter();
        let causes = stopped.map(|(run, _)| (*run, StopCause::CancelledBy(by.clone())));
        self.effects.stop_causes.extend(causes);
    }

    pub(crate) fn cancel(&mut self, selector: &Selector) -> Answer {
        let stopped_before = self.effects.runs_to_stop.len();
        let stops_discovery =
            *selector == Selector::default() && self.record.discovery.is_pending();
        if stops_discovery {
            self.stop_discovery();
        }
        let ends_emergency = *selector == Selector::default() && self.end_emergency();
        let withdraws_plan = self.record.discovery.withdraw(selector);
        let mut names = self.cancel_rollbacks(selector);
        names.extend(self.cancel_recoveries(selector));
        for project in self.record.projects.values_mut() {
            if !selector.matches(project.id()) {
                continue;
            }
            let runs = project.phase.live_run().into_iter().chain(project.running_preview());
            self.effects.runs_to_stop.extend(runs.map(|run| (run, RunStatus::Cancelled)));
            match &project.phase {
                Phase::Accepted { plan, run } => {
                    self.accepted.forget(*run);
                    project.phase = Phase::Planned(plan.clone());
                }
                // The apply's outcome will say how far it got.
                Phase::Applying { run, .. } => {
                    self.record.permissions.remove(*run);
                    project.cancelled = Some(CancelledApply { run: *run, by: self.actor.clone() });
                }
                phase if phase.is_planning() => project.phase = Phase::Idle(Idle::Cancelled),
                _ => continue,
            }
            names.push(project.name().to_owned());
        }
        let tested = self.stop_tests(selector, RunStatus::Cancelled);
        self.note_who_cancelled(stopped_before);
        self.hold_back_dependents(|project| names.contains(&project.id().name));
        names.extend(tested);
        if !names.is_empty() {
            Ok(format!("stopped {}.", name_list(names)))
        } else if stops_discovery || withdraws_plan {
            Ok("stopped before anything was planned.".to_owned())
        } else if ends_emergency {
            Ok("ended the emergency.".to_owned())
        } else {
            let stopped = (*selector == Selector::default()).then(|| self.stop_automerge());
            let nothing = || "Nothing is running or waiting for the selected projects.".to_owned();
            stopped.flatten().ok_or_else(nothing)
        }
    }

    pub(crate) fn cancel_run(&mut self, run: Uuid) -> Answer {
        let record = &*self.record;
        let project = record
            .project_running(run)
            .or_else(|| record.project_previewing(run))
            .map(|project| project.name())
            .or_else(|| record.switchovers.project_of_job(run))
            .or_else(|| record.tests.project_of_live_run(run));
        if let Some(name) = project {
            return self.cancel(&Selector { names: vec![name.to_owned()], ..Selector::default() });
        }
        if !record.awaits_discovery(run) {
            return Err("This run has ended, or cannot be stopped.".to_owned());
        }
        let stopped_before = self.effects.runs_to_stop.len();
        self.stop_discovery();
        self.note_who_cancelled(stopped_before);
        Ok("stopped the search for projects.".to_owned())
    }
}
