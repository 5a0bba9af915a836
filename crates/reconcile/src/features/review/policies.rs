//! What the policies ask of an apply, and the `approve_policies` command.

use sluice_model::forge::User;
use sluice_model::policy::{PolicyContext, PolicySet};
use sluice_model::project::{ProjectRef, Selector};
use uuid::Uuid;

use super::PolicyStatus;
use crate::blockers::Blocker;
use crate::context::Context;
use crate::effects::Answer;
use crate::input::CommandComment;
use crate::reconciler::Reconciler;
use crate::record::{MrProject, MrRecord, Phase};
use crate::render::markup::{code, name, name_list};

impl Context {
    pub(crate) fn policy_sets(&self, project: &MrProject) -> &[PolicySet] {
        if project.rules.skips_policies { &[] } else { &self.rules.policy_sets }
    }
}

impl Reconciler<'_> {
    pub(crate) fn policy_blockers(&self, project: &MrProject) -> Vec<Blocker> {
        let mut blockers = Vec::new();
        // A switchover changes no infrastructure, so no policy is run for it.
        let Some(plan) = project.ready_plan().filter(|plan| plan.switchover().is_none()) else {
            return blockers;
        };
        let checks = &plan.review.policies;
        if !checks.iter().map(|check| &check.set).eq(self.context.policy_sets(project)) {
            blockers.push(Blocker::PoliciesChanged);
        }
        if let Some(check) = checks.iter().find(|check| !check.lets_plan_pass()) {
            let set = check.set.name.clone();
            blockers.push(match check.status {
                PolicyStatus::Broken => Blocker::PolicyDidNotRun { set },
                PolicyStatus::Passed | PolicyStatus::Failed => Blocker::PolicyFailed { set },
            });
        }
        blockers
    }

    pub(crate) fn approve_policies(
        &mut self,
        comment: &CommandComment,
        selector: &Selector,
        only_set: Option<&str>,
        clears_approval: bool,
    ) -> Answer {
        let login = comment.author.login.to_lowercase();
        let mr = self.record.subject.merge_request();
        let is_author = mr.is_some_and(|mr| mr.author.id == comment.author.id);
        let mut projects = Vec::new();
        let mut refusal = None;
        for project in
            self.record.projects.values_mut().filter(|project| selector.matches(project.id()))
        {
            let Phase::Planned(plan) = &mut project.phase else { continue };
            let was_shown = self.context.was_plan_shown(plan.run, comment.written_at);
            for check in &mut plan.review.policies {
                let set = &check.set;
                if check.status != PolicyStatus::Failed
                    || only_set.is_some_and(|only| only != set.name)
                {
                    continue;
                }
                if !set.owners.contains(&login) && set.teams.is_disjoint(&comment.teams) {
                    let (author, set) = (code(&comment.author.login), name(&set.name));
                    let note = comment.hidden_team_note();
                    refusal = Some(format!("{author} is no owner of the policy set {set}.{note}"));
                } else if clears_approval {
                    check.approvers.clear();
                    projects.push(project.spec.id.name.clone());
                } else if is_author && set.prevent_self_approve {
                    refusal = Some(format!(
                        "The policy set {} must be approved by an owner other than the author.",
                        name(&set.name)
                    ));
                } else if !was_shown {
                    let why = "The plan is newer than the command. Read it, then comment again.";
                    refusal = Some(why.to_owned());
                } else {
                    check.approvers.insert(login.clone());
                    projects.push(project.spec.id.name.clone());
                }
            }
        }
        projects.dedup();
        if projects.is_empty() {
            let none = "No selected plan fails a policy. A policy set that did not run cannot be approved.";
            return Err(refusal.unwrap_or_else(|| none.to_owned()));
        }
        let done = if clears_approval { "cleared the approvals of" } else { "approved" };
        let rest = refusal.map(|why| format!(" {why}")).unwrap_or_default();
        Ok(format!("{done} {}.{rest}", name_list(projects)))
    }
}

impl MrRecord {
    /// The policy sets that the plan which `run` applies has passed without an owner's approval.
    pub fn policy_sets_passed(&self, run: Uuid) -> Vec<&str> {
        let plan = self.project_running(run).and_then(|project| project.phase.plan());
        let checks = plan.into_iter().flat_map(|plan| &plan.review.policies);
        let passed = checks.filter(|check| check.status == PolicyStatus::Passed);
        passed.map(|check| check.set.name.as_str()).collect()
    }

    /// `owner` is the project that has the run's state on the default branch. A project that the
    /// default branch lacks is named after its directory, whatever the merge request calls it.
    pub fn policy_context(
        &self,
        run: Uuid,
        repo: &str,
        owner: Option<ProjectRef>,
        approvers: &[User],
    ) -> Option<PolicyContext> {
        let project = self.project_running(run).or_else(|| self.project_previewing(run))?;
        let merged = project.on_default_branch.as_ref().map(|old| old.project.id.clone());
        let id = owner.or(merged).unwrap_or_else(|| project.id().with_default_name());
        let permission = self.permission(run);
        Some(PolicyContext {
            command: if permission.is_some() { "apply" } else { "plan" }.to_owned(),
            repo: repo.to_owned(),
            merge_request: self.subject.number(),
            target_branch: self.subject.target_branch().to_owned(),
            project: id.name,
            dir: id.dir,
            workspace: id.workspace,
            stage: project.rules.stage.as_ref().map(|stage| stage.name.clone()),
            is_production: project.rules.is_production(),
            author: self.author().to_owned(),
            commander: self.commander_of(run).unwrap_or(self.commander()).to_owned(),
            approvers: approvers.iter().map(|user| user.login.clone()).collect(),
        })
    }
}
