//! A state has the rules of the project that owns it on the default branch. Any project that points
//! at the state inherits them, so renaming or copying a project sheds none.

use std::collections::BTreeSet;

use sluice_model::discovery::Problem;
use sluice_model::review::Protection;
use sluice_model::rules::Requirement;
use sluice_model::state::StateKey;

use crate::context::{Context, StateOwner};
use crate::effects::LocatedState;
use crate::reconciler::Reconciler;
use crate::record::MrProject;

impl Context {
    pub(crate) fn inherit_rules(&self, project: &mut MrProject) -> Result<(), Problem> {
        let Some(owner) = self.owner_of(project.state.as_ref()) else { return Ok(()) };
        if owner.rules.pool != project.rules.pool {
            // A pool is a set of credentials. Only a new project in the owner's repository is moved
            // to the owner's pool without asking.
            let may_take_pool = owner.repo == self.repo
                && project.on_default_branch.is_none()
                && self.rules.allows_pool(&owner.rules.pool);
            if !may_take_pool {
                return Err(Problem::new(
                    format!(
                        "Its state belongs to a project in the pool `{}`, and this one runs in `{}`.",
                        owner.rules.pool, project.rules.pool
                    ),
                    "Point it at a state of its own, or give it that pool on the default branch \
                     first.",
                ));
            }
            project.rules.pool.clone_from(&owner.rules.pool);
        }
        project.rules = project.rules.clone().tightened_by(&owner.rules);
        Ok(())
    }

    /// The apply requirements as discovered, with any that the operator or the state has gained since.
    pub(crate) fn current_requirements(&self, project: &MrProject) -> BTreeSet<Requirement> {
        let mut requirements = project.rules.requirements.clone();
        if !self.rules.overrides.apply_requirements {
            requirements.extend(&self.rules.apply_requirements);
        }
        if let Some(owner) = self.owner_of(project.state.as_ref()) {
            requirements.extend(&owner.rules.requirements);
        }
        requirements.extend(project.cost_needs_approval().then_some(Requirement::Approved));
        if project.ready_operation().is_some() {
            requirements.extend(&project.rules.import_requirements);
        }
        requirements
    }

    /// The protection as discovered, with any that the operator or the state has gained since.
    pub(crate) fn current_protection(&self, project: &MrProject) -> Protection {
        let mut rules = project.rules.clone();
        rules.protect.extend(self.rules.protect.iter().cloned());
        match self.owner_of(project.state.as_ref()) {
            Some(owner) => rules.tightened_by(&owner.rules).protection(),
            None => rules.protection(),
        }
    }
}

impl Reconciler<'_> {
    /// A state that `init` has found takes the rules of the default branch's project that led to it,
    /// unless another project owns the state.
    pub(crate) fn adopt_state(&mut self, name: &str, state: &StateKey) {
        let repo = self.context.repo;
        let has_other_owner = self
            .context
            .owner_of(Some(state))
            .is_some_and(|owner| owner.repo != repo || owner.project.as_deref() != Some(name));
        let rules = self
            .record
            .projects
            .get(name)
            .and_then(|project| project.on_default_branch.as_ref())
            .filter(|merged| merged.project.state.is_none() && !has_other_owner)
            .map(|merged| merged.project_rules.clone());
        if let Some(rules) = rules.clone() {
            let owner = StateOwner { repo, project: Some(name.to_owned()), rules };
            self.context.states.entry(state.clone()).or_default().owner = Some(owner);
        }
        let located = LocatedState { project: name.to_owned(), state: state.clone(), rules };
        self.effects.located.push(located);
    }
}
