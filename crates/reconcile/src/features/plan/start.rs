//! Starting the pending plans: check their requirements, find their states, lock them, queue them.

use std::collections::BTreeSet;

use sluice_model::discovery::Problem;
use sluice_model::forge::Sha;
use sluice_model::review::ReviewConfig;
use sluice_model::run::{PlanKind, PlanTask, Source, Task};

use super::PlanChecks;
use crate::command::is_partial;
use crate::features::apply::requirements::{explain, unmet_for_project};
use crate::input::{Checks, InternalEvent};
use crate::reconciler::Reconciler;
use crate::record::{MrProject, Phase};

impl Reconciler<'_> {
    pub(crate) fn start_plans(&mut self) {
        let Some(result) = self.record.discovery.result() else { return };
        let source = result.source.clone();
        if !self.check_plan_requirements() {
            return;
        }
        for project in self.record.projects.values_mut() {
            if project.phase.is_pending() && !project.is_state_known {
                let run = self.context.run_ids.take();
                self.effects
                    .runs
                    .push(project.queued_run(run, Task::Locate(project.task(&source))));
                project.phase = Phase::Locating { run };
            }
        }
        if self.record.any_phase(|phase| matches!(phase, Phase::Locating { .. })) {
            return;
        }
        // No draft, working tree or merge request that cannot apply takes locks.
        if self.record.previews_as_draft() || self.record.subject.is_working_tree() {
            self.stop_waiting_for_locks();
        } else if !self.record.may_apply || self.take_locks() {
            return self.queue_plans(&source);
        }
        self.start_previews(&source);
    }

    /// Stops the pending plans whose requirements are not met. Returns false while the forge's answer
    /// is still needed.
    fn check_plan_requirements(&mut self) -> bool {
        let record = &mut *self.record;
        let has_team_authz = self.context.rules.team_authz.is_some();
        let has_requirements = |project: &MrProject| {
            project.phase.is_pending()
                && (has_team_authz || !project.rules.plan_requirements.is_empty())
        };
        if !record.any_project(has_requirements) {
            return true;
        }
        let checks = match &record.plans.checks {
            PlanChecks::Known(checks) => checks,
            PlanChecks::Requested => return false,
            PlanChecks::Unknown => {
                record.plans.checks = PlanChecks::Requested;
                self.effects.events.push((self.context.mr, InternalEvent::ChecksWanted));
                return false;
            }
        };
        for project in record.projects.values_mut().filter(|project| has_requirements(project)) {
            // These requirements keep unreviewed code from running, and merged code has run.
            let is_merged = record.subject.is_default_branch();
            let requirements =
                if is_merged { &BTreeSet::new() } else { &project.rules.plan_requirements };
            let unmet = unmet_for_project(requirements, project, &record.subject, checks);
            if !unmet.is_empty() {
                let why = explain(&unmet, &record.subject, self.context.forge);
                let message = format!("Before a plan, {why}");
                let fix = match record.subject.merge_request() {
                    Some(_) => "Then comment `sluice plan`.",
                    None => "Open a merge request to plan it.",
                };
                project.phase = Phase::CannotPlan(Problem::new(message, fix));
            }
        }
        true
    }

    pub(crate) fn plan_checks_arrived(&mut self, head: &Sha, checks: Checks) {
        let is_current = head == self.record.subject.head();
        self.record.plans.checks =
            if is_current { PlanChecks::Known(checks) } else { PlanChecks::Unknown };
    }

    fn queue_plans(&mut self, source: &Source) {
        let tasks: Vec<_> = self
            .record
            .projects
            .values()
            .filter(|project| project.phase.is_pending())
            .filter(|project| self.record.switchovers.is_settled(project))
            .map(|project| self.plan_task(project, source))
            .collect();
        for task in tasks {
            let Some(project) = self.record.projects.get_mut(&task.project_task.project.id.name)
            else {
                continue;
            };
            // The run that showed the wait for the lock becomes the plan.
            let run = project.phase.live_run().unwrap_or_else(|| self.context.run_ids.take());
            self.effects.runs.push(project.queued_run(run, Task::Plan(Box::new(task))));
            project.phase = Phase::Planning { run, source: source.clone() };
        }
    }

    pub(crate) fn plan_task(&self, project: &MrProject, source: &Source) -> PlanTask {
        let facts = self.context.facts_of(project.state.as_ref());
        let dependents = project.links.dependents.iter().filter_map(|dependent| {
            Some((dependent.id.name.clone(), self.certain_release(dependent)?.clone()))
        });
        PlanTask {
            project_task: project.task(source),
            args: project.engine_args(),
            recorded: facts.and_then(|facts| facts.release.clone()),
            on_default_branch: project.on_default_branch.as_ref().map(|old| old.project.clone()),
            dependents: dependents.collect(),
            calls_no_module: !project.links.calls_modules,
            is_cross_checked: project.rules.wants_cross_check(),
            kind: self.plan_kind(project),
            review_config: ReviewConfig {
                protection: self.context.current_protection(project),
                has_policies: !self.context.policy_sets(project).is_empty(),
                scanners: self.context.scanners(project).cloned(),
                cost: self.context.rules.cost.clone(),
                previous: project.previous_plan.filter(|_| !is_partial(&project.args)),
                providers: facts.map(|facts| facts.providers.clone()).unwrap_or_default(),
            },
        }
    }

    fn plan_kind(&self, project: &MrProject) -> PlanKind {
        let record = &*self.record;
        let is_rekey = record.may_apply && record.changes_key(project);
        match (record.switchovers.switchover_of(project), &project.operation) {
            (None, _) if project.destroy.is_some() => PlanKind::Destroy,
            (Some(switchover), None) if !is_rekey => PlanKind::Verify(Box::new(switchover.clone())),
            (Some(_), _) => PlanKind::OperationAfterSwitch,
            (None, Some(operation)) => PlanKind::Operation(operation.clone()),
            (None, None) if is_rekey => PlanKind::Rekey,
            (None, None) => PlanKind::Change {
                may_switch: record.is_open()
                    && record.subject.targets_default_branch()
                    && !record.subject.is_default_branch(),
            },
        }
    }
}
