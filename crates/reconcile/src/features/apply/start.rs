//! Choosing the next accepted apply, and dropping accepted applies that must not run any more.

use sluice_model::run::{ApplyTask, RunStatus, Task};
use uuid::Uuid;

use crate::effects::{NewRun, StopCause};
use crate::features::production_queue::queue::QueueEntry;
use crate::reconciler::Reconciler;
use crate::record::{MrProject, Phase, SavedPlan, SavedPlanKind};
use crate::render::markup::{name, name_list};
use crate::render::text;

impl Reconciler<'_> {
    /// The apply that is next, once the production queue lets it start.
    pub(crate) fn next_apply(&mut self) -> Option<(QueueEntry, NewRun)> {
        let discovery = &self.record.discovery;
        if discovery.run().is_some() || (discovery.is_pending() && self.record.watches_dependents())
        {
            return None;
        }
        let project = self.next_accepted_project().filter(|project| project.is_confirmed())?;
        if let Some(reply) = self.why_switch_must_not_start(project) {
            self.reply(reply);
            self.accepted.forget_all();
            self.drop_accepted_applies();
            return None;
        }
        self.accepted_apply(project)
    }

    pub(super) fn accepted_apply(&self, project: &MrProject) -> Option<(QueueEntry, NewRun)> {
        let Phase::Accepted { plan, run } = &project.phase else { return None };
        let task = self.apply_task(project, plan, *run)?;
        Some((self.queue_entry(project)?, project.queued_run(*run, task)))
    }

    fn apply_task(&self, project: &MrProject, plan: &SavedPlan, run: Uuid) -> Option<Task> {
        Some(match &plan.kind {
            SavedPlanKind::Change => Task::Apply(ApplyTask {
                project_task: project.task(&plan.source),
                plan: plan.run,
                release: plan.release.clone(),
                config_blob: self.record.discovery.config_blob(),
                is_merged: !self.record.is_open(),
                providers: plan.review.providers.clone(),
                may_ignore_saved_plan: project.applies_unsaved_plan(plan),
            }),
            SavedPlanKind::Switchover(dry_run) => self.switch_task(project, plan, dry_run, run)?,
            SavedPlanKind::Operation(dry_run) => self.operation_task(project, plan, dry_run),
        })
    }

    fn next_accepted_project(&self) -> Option<&MrProject> {
        if !self.record.any_phase(Phase::is_accepted_or_applying) {
            return None;
        }
        let positions = self.record.positions(|project| project.phase.is_accepted_or_applying());
        let mut ready = positions
            .into_iter()
            .filter(|position| {
                position.project.phase.is_accepted_or_applying() && position.blocked_by.is_none()
            })
            .map(|position| position.project);
        let first = ready.next()?;
        if !first.rules.is_production() {
            return Some(first);
        }
        // A project that has stopped the production queue goes first, or the rest would wait for ever.
        let queue = &self.context.production_queue;
        let stopper = ready
            .find(|project| project.state.as_ref().is_some_and(|state| queue.is_stopped_by(state)));
        Some(stopper.unwrap_or(first))
    }

    /// Moves an accepted apply on, now that its run is queued for a worker.
    pub(crate) fn mark_apply_queued(&mut self, queued: &NewRun) {
        let project = queued.project.as_ref().and_then(|name| self.record.projects.get_mut(name));
        if let Some(project) = project
            && let Phase::Accepted { plan, run } = &project.phase
            && *run == queued.id
        {
            project.phase = Phase::Applying { plan: plan.clone(), run: *run };
        }
    }

    /// After an apply that did not succeed, a person decides whether the others should still run.
    pub(crate) fn drop_accepted_applies(&mut self) {
        let names: Vec<_> = self.record.projects.keys().cloned().collect();
        self.return_to_planned(&names);
    }

    /// Drops the accepted applies that depend on projects which will not be applied now.
    pub(crate) fn hold_back_dependents(&mut self, has_dropped_out: impl Fn(&MrProject) -> bool) {
        self.hold_back(has_dropped_out, false);
    }

    /// Drops the accepted applies of dependents, and also those of later stages.
    pub(crate) fn hold_back_all_after(&mut self, has_dropped_out: impl Fn(&MrProject) -> bool) {
        self.hold_back(has_dropped_out, true);
    }

    fn hold_back(&mut self, has_dropped_out: impl Fn(&MrProject) -> bool, later_stages_too: bool) {
        let names: Vec<_> = self
            .record
            .positions(has_dropped_out)
            .into_iter()
            .filter(|position| matches!(position.project.phase, Phase::Accepted { .. }))
            .filter(|position| {
                position.blocked_by.is_some() || (later_stages_too && position.behind.is_some())
            })
            .map(|position| position.project.name().to_owned())
            .collect();
        if !names.is_empty() {
            self.return_to_planned(&names);
            let names = name_list(names);
            self.set_latest_line(format!(
                "held back {names}, as an earlier project needs a new `apply`."
            ));
        }
    }

    fn return_to_planned(&mut self, names: &[String]) {
        for name in names {
            if let Some(project) = self.record.projects.get_mut(name)
                && let Phase::Accepted { plan, run } = &project.phase
            {
                self.effects.runs_to_stop.push((*run, RunStatus::Cancelled));
                project.phase = Phase::Planned(plan.clone());
            }
        }
    }

    pub(crate) fn report_dropped_applies(&mut self) {
        let still_accepted = self.record.apply_runs();
        let dropped =
            self.accepted.runs.iter().filter(|(run, _)| !still_accepted.contains_key(run));
        let (runs, names): (Vec<Uuid>, Vec<_>) = dropped.map(|(run, name)| (*run, name)).unzip();
        // An API request plans and applies again by itself.
        if names.is_empty() || self.record.api_requests.is_active() {
            return;
        }
        let stale =
            names.iter().find_map(|it| Some((it, self.record.projects.get(*it)?.stale_reason?)));
        let why = match (self.accepted.dropped_because.clone(), stale) {
            (Some(why), _) => why,
            (None, Some((project, reason))) => {
                let which = if names.len() > 1 {
                    format!("for {}, ", name(project))
                } else {
                    String::new()
                };
                format!("{which}{}, so it is planned again.", text::stale_reason(reason))
            }
            (None, None) => {
                "a project that goes before it needs a new plan or a new `apply`.".to_owned()
            }
        };
        let cause = StopCause::Dropped(self.record.with_command_name(why.clone()));
        self.effects.stop_causes.extend(runs.into_iter().map(|run| (run, cause.clone())));
        let mut reply =
            format!("**The accepted apply of {} was dropped:** {why}", name_list(names));
        if self.record.may_plan_and_apply() {
            reply += " Follow Sluice's comment, and then comment `sluice apply` again.";
        }
        self.reply(reply);
    }
}
