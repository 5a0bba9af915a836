//! Cost estimates: a plan that does not stay within the operator's limit needs an approval.

mod comment;

use sluice_model::cost::Estimate;

use crate::blockers::Blocker;
use crate::context::Context;
use crate::features::apply::requirements::UnmetRequirement;
use crate::record::{MrProject, MrRecord, SavedPlanKind};

impl Context {
    pub(crate) fn cost_blocker(&self, project: &MrProject) -> Option<Blocker> {
        let plan = project.ready_plan().filter(|plan| plan.kind == SavedPlanKind::Change)?;
        let used = plan.review.cost.as_ref().map(|estimate| &estimate.settings);
        (used != self.rules.cost.as_ref()).then_some(Blocker::CostSettingsChanged)
    }
}

impl MrProject {
    pub(crate) fn estimate(&self) -> Option<&Estimate> {
        self.plan_or_preview()?.review.cost.as_ref()
    }

    pub(crate) fn cost_needs_approval(&self) -> bool {
        !self.phase.is_applied() && self.estimate().is_some_and(Estimate::needs_approval)
    }

    /// Says why an approval is wanted, where one is missing.
    pub(crate) fn explain_cost_in(&self, unmet: &mut [UnmetRequirement]) {
        let missing = unmet.iter().position(|it| *it == UnmetRequirement::NotApproved);
        if let Some(at) = missing.filter(|_| self.cost_needs_approval()) {
            unmet[at] = UnmetRequirement::CostNotWithinLimit;
        }
    }
}

impl MrRecord {
    /// What a passing status adds.
    pub(crate) fn cost_status_note(&self) -> &'static str {
        let has_failed = |it: &MrProject| it.estimate().is_some_and(|it| it.amount().is_none());
        if self.any_project(has_failed) {
            "; a cost estimate failed"
        } else if self.any_project(MrProject::cost_needs_approval) {
            "; the cost needs an approval"
        } else {
            ""
        }
    }
}
