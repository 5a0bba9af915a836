//! What every feature works with during one reconciliation.

use crate::context::Context;
use crate::effects::Effects;
use crate::features::apply::AcceptedApplies;
use crate::record::{MrRecord, Phase};

/// Each feature adds its own methods to this, in its own folder.
pub(crate) struct Reconciler<'a> {
    pub record: &'a mut MrRecord,
    pub context: &'a mut Context,
    pub effects: Effects,
    /// Whether a discovery has ended in this reconciliation, so that the target branch was just read.
    pub has_fresh_discovery: bool,
    /// Whether the summary comment should be updated soon, even though work is still running.
    pub is_urgent: bool,
    pub accepted: AcceptedApplies,
    /// The login of the person whose command or action is being handled.
    pub actor: Option<String>,
}

impl<'a> Reconciler<'a> {
    pub fn new(record: &'a mut MrRecord, context: &'a mut Context) -> Self {
        Self {
            accepted: AcceptedApplies::new(record.apply_runs()),
            record,
            context,
            effects: Effects::default(),
            has_fresh_discovery: false,
            is_urgent: false,
            actor: None,
        }
    }

    pub fn set_phase(&mut self, project: &str, phase: Phase) {
        if let Some(project) = self.record.projects.get_mut(project) {
            project.phase = phase;
        }
    }

    /// Whether the operator lets a merge request into this target branch apply.
    pub fn may_apply_into_target(&self) -> bool {
        let subject = &self.record.subject;
        !subject.is_working_tree()
            && self.context.rules.may_apply_into(subject.target_branch(), subject.default_branch())
    }
}
