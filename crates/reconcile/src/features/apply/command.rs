//! The `apply` command: which plans it takes.

use std::collections::{BTreeSet, HashMap};

use sluice_model::project::Selector;
use sluice_model::run::RunKind;
use uuid::Uuid;

use super::ApplyRequest;
use super::permission::{AcceptedCommand, Permission};
use super::requirements::{UnmetRequirement, unmet_for_project};
use crate::blockers::Blocker;
use crate::command::{ApplyOptions, Verb};
use crate::effects::{Answer, AuditedAction};
use crate::features::api_request::ACTOR;
use crate::features::apply_rules::unmet_rules;
use crate::features::switchover::not_all_ready;
use crate::input::{Checks, CommandComment};
use crate::reconciler::Reconciler;
use crate::record::{MrProject, MrRecord, Phase, SavedPlan, SavedPlanKind};
use crate::render::markup::{name, name_list};
use crate::render::text;

const MAX_REASONS: usize = 20;

const NO_PLAN_YET: &str = "There is no plan for this commit yet. Read the plan when it is there, \
    or comment `sluice plan` if none is on its way; then comment `sluice apply` again.";

pub(crate) struct ChosenPlans {
    /// The names of the projects, in the order in which they are applied.
    pub accepted: Vec<String>,
    /// A Markdown list of the other projects, with the reasons.
    pub left_out: String,
}

impl MrRecord {
    /// What allowed `run`. `None` for a run that needs no permission, such as a recovery.
    pub fn permission(&self, run: Uuid) -> Option<&Permission> {
        self.permissions.0.get(&run)
    }

    /// Whose command or merge has allowed `run`.
    pub(crate) fn commander_of(&self, run: Uuid) -> Option<&str> {
        let command = self.permission(run)?.command.as_ref();
        let merged_by = self.subject.merge_request().and_then(|mr| mr.merged_by.as_ref());
        let unnamed = if self.subject.is_default_branch() { self.commander() } else { ACTOR };
        Some(command.map(|it| &it.author).or(merged_by).map_or(unnamed, |user| &user.login))
    }
}

impl MrProject {
    fn is_in_stage(&self, name: &str) -> bool {
        self.rules.stage.as_ref().is_some_and(|stage| stage.name.eq_ignore_ascii_case(name))
    }

    /// Whether the project's workflow may apply something other than `plan`.
    pub(crate) fn applies_unsaved_plan(&self, plan: &SavedPlan) -> bool {
        plan.kind == SavedPlanKind::Change
            && (plan.changes.unread > 0
                || self.spec.workflow().is_some_and(|workflow| !workflow.applies_saved_plan()))
    }
}

impl Reconciler<'_> {
    pub(crate) fn apply(
        &mut self,
        comment: &CommandComment,
        selector: &Selector,
        options: &ApplyOptions,
    ) -> Answer {
        let ApplyOptions { destroys, merge, stage, emergency } = options;
        let is_selected = |project: &MrProject| {
            selector.matches(project.id())
                && stage.as_ref().is_none_or(|it| project.is_in_stage(it))
        };
        self.check_stage_is_here(stage.as_deref())?;
        if let Some(reason) = emergency {
            self.declare_emergency(comment, reason, is_selected)?;
        }
        self.check_may_apply(selector)?;
        self.check_named_addresses(selector, destroys)?;
        // If the summary comment never reached the forge, this is the moment to send it again.
        self.is_urgent = true;
        let is_bare = *selector == Selector::default() && stage.is_none();
        self.check_switchover_may_start(is_bare)?;
        let request = ApplyRequest {
            command: Some(AcceptedCommand::new(comment, comment.verb().unwrap_or(Verb::Apply))),
            by: Some(&comment.author.login),
            at: Some(comment.written_at),
            checks: comment.checks.as_ref(),
            destroys,
            is_merged_code: false,
            keeps_stage_order: !selector.is_explicit(),
        };
        // An emergency lets the applies go on that were accepted already.
        let is_waiting =
            |project: &MrProject| emergency.is_some() && project.phase.is_accepted_or_applying();
        let goes_on = self.record.any_project(is_waiting);
        let ChosenPlans { accepted, left_out } =
            self.choose_plans(|project| is_selected(project) && !is_waiting(project), &request);
        if accepted.is_empty() {
            if goes_on && left_out.is_empty() {
                return Ok("the accepted applies go on.".to_owned());
            }
            if let Some(done) = self.change_automerge(*merge) {
                return Ok(done);
            }
            return Err(if !left_out.is_empty() {
                format!("Nothing was applied.\n{left_out}")
            } else if self.record.discovery.result().is_some() {
                "No selected plan has changes left to apply.".to_owned()
            } else {
                NO_PLAN_YET.to_owned()
            });
        }
        if is_bare && self.record.is_switchover() && !left_out.is_empty() {
            return Err(not_all_ready(&left_out));
        }
        let names = name_list(&accepted);
        if !left_out.is_empty() {
            self.reply(format!("**Applying {names}, but not the rest.**\n{left_out}"));
        }
        self.accept_plans(&accepted, &request);
        self.record.merge.set_options(*merge);
        Ok(format!("accepted for {names}."))
    }

    fn check_stage_is_here(&self, stage: Option<&str>) -> Result<(), String> {
        let record = &*self.record;
        let Some(stage) = stage.filter(|_| record.discovery.result().is_some()) else {
            return Ok(());
        };
        if record.any_project(|project| project.is_in_stage(stage)) {
            return Ok(());
        }
        let stages = record.projects.values().filter_map(|project| project.rules.stage.as_ref());
        let known = match name_list(BTreeSet::from_iter(stages).into_iter().map(|it| &it.name)) {
            names if names.is_empty() => "None of them has a stage.".to_owned(),
            names => format!("Their stages are {names}."),
        };
        Err(format!("No project of this merge request is in the stage {}. {known}", name(stage)))
    }

    pub(crate) fn check_may_apply(&self, selector: &Selector) -> Result<(), String> {
        if !self.may_apply_into_target() {
            return Err(text::only_plans(&self.record.subject));
        }
        let projects = &self.record.projects;
        if let Some(unknown) = selector.names.iter().find(|name| !projects.contains_key(*name)) {
            let plan = text::command("plan", Some(unknown));
            return Err(format!("{} has no plan here. Comment {plan} first.", name(unknown)));
        }
        self.check_not_frozen()
    }

    /// Splits the selected projects into those that `request` may apply and those with a blocker.
    pub(crate) fn choose_plans(
        &self,
        is_selected: impl Fn(&MrProject) -> bool,
        request: &ApplyRequest,
    ) -> ChosenPlans {
        let record = &*self.record;
        let mut own_blockers: HashMap<&str, Option<Blocker>> = record
            .projects
            .values()
            .filter(|project| is_selected(project))
            .filter(|project| !matches!(project.phase, Phase::Unchanged(_) | Phase::Applied { .. }))
            .map(|project| {
                (project.name(), self.find_blockers(project, Some(request)).into_iter().next())
            })
            .collect();
        let positions = record.positions(|project| {
            let is_applied_now = project.phase.is_accepted_or_applying()
                || own_blockers.get(project.name()) == Some(&None);
            project.is_unfinished() && !is_applied_now
        });

        let mut accepted = Vec::new();
        let mut refused: Vec<(String, Vec<&str>)> = Vec::new();
        for position in positions {
            let project = position.project;
            let Some(own_blocker) = own_blockers.remove(project.name()) else { continue };
            let goes_after = position
                .blocked_by
                .map(|first| Blocker::GoesAfter { project: first.name().to_owned() });
            let later_stage = position
                .behind
                .filter(|_| request.keeps_stage_order)
                .map(|first| Blocker::LaterStage { project: first.name().to_owned() });
            let Some(blocker) = own_blocker.or(goes_after).or(later_stage) else {
                accepted.push(project.name().to_owned());
                continue;
            };
            let reason = blocker.reason(project, record, self.context.forge);
            match refused.iter().position(|(known, _)| *known == reason) {
                Some(index) => refused[index].1.push(project.name()),
                None if refused.len() < MAX_REASONS => refused.push((reason, vec![project.name()])),
                None => {}
            }
        }
        let item = |(reason, names)| format!("\n- {}: {reason}", name_list(names));
        ChosenPlans { accepted, left_out: refused.into_iter().map(item).collect() }
    }

    /// Marks the plans as accepted. This queues nothing: `start_next_write` starts them one by one.
    pub(crate) fn accept_plans(&mut self, names: &[String], request: &ApplyRequest) {
        let commander = self.record.commander().to_owned();
        for project_name in names {
            let Some(project) = self.record.projects.get(project_name) else { continue };
            let Some(plan) = project.ready_plan().cloned() else { continue };
            if project.applies_unsaved_plan(&plan) {
                let action = "apply without a saved plan";
                self.effects.audit.push(AuditedAction::new(&commander, action, name(project_name)));
            }
            let mut permission = self.new_permission(request.command.clone(), project);
            if request.is_merged_code {
                permission.waive_review();
            }
            let phase = self.accept(project_name, plan, permission);
            self.set_phase(project_name, phase);
        }
        // A discovery could replace a plan while it is being applied, so it waits.
        self.record.discovery.postpone();
    }

    /// Gives `plan` a run that waits. Returns the project's next phase.
    pub(super) fn accept(&mut self, name: &str, plan: SavedPlan, permission: Permission) -> Phase {
        let run = self.context.run_ids.take();
        let (project, head) = (self.record.projects.get(name), self.record.subject.head());
        self.effects.runs.extend(project.map(|it| it.waiting_run(run, RunKind::Apply, head)));
        self.record.permissions.insert(run, permission);
        self.accepted.runs.insert(run, name.to_owned());
        Phase::Accepted { plan, run }
    }

    /// What the server checks again when the run starts: the command, and `project`'s rules.
    pub(crate) fn new_permission(
        &self,
        command: Option<AcceptedCommand>,
        project: &MrProject,
    ) -> Permission {
        Permission {
            command,
            requirements: self.context.current_requirements(project),
            rules: self.context.current_apply_rules(project),
            stages: self.context.stages_of(project),
            was_draft: self.record.subject.is_draft(),
        }
    }

    /// Checks the requirements, the rules about people, and `team_authz`.
    pub(crate) fn requirements_blocker(
        &self,
        project: &MrProject,
        by: Option<&str>,
        checks: Option<&Checks>,
    ) -> Option<Blocker> {
        let Some(checks) = checks else { return Some(Blocker::RequirementsNotChecked) };
        self.unreadable_rules_blocker().or_else(|| {
            let requirements = self.context.current_requirements(project);
            let subject = &self.record.subject;
            let mut unmet = unmet_for_project(&requirements, project, subject, checks);
            project.explain_cost_in(&mut unmet);
            let of_rules = unmet_rules(&self.context.current_apply_rules(project), by, checks);
            unmet.extend(of_rules.into_iter().map(UnmetRequirement::Rule));
            (!unmet.is_empty()).then_some(Blocker::RequirementsNotMet(unmet))
        })
    }

    /// Code that is merged has no review to wait for, but `apply_by` still holds.
    pub(crate) fn merged_code_blocker(
        &self,
        project: &MrProject,
        request: &ApplyRequest,
    ) -> Option<Blocker> {
        let rules = self.context.current_apply_rules(project).only_apply_by();
        let unmet = unmet_rules(&rules, request.by, request.checks?);
        let unmet = Vec::from_iter(unmet.into_iter().map(UnmetRequirement::Rule));
        (!unmet.is_empty()).then_some(Blocker::RequirementsNotMet(unmet))
    }

    /// The rules come from discovery, so after a failed discovery they may be out of date.
    pub(crate) fn unreadable_rules_blocker(&self) -> Option<Blocker> {
        self.record.discovery.failed_run().map(|_| Blocker::RulesUnreadable)
    }
}
