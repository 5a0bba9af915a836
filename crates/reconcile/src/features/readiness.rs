//! What a usable plan still lacks before anyone could apply it: an approval, a thaw or a window.
//!
//! This only informs. An `apply` asks the forge again, and decides by that answer.

use serde::{Deserialize, Serialize};
use sluice_model::apply_rules::ApplyRules;
use sluice_model::forge::{Mergeability, Reviews, Sha};
use sluice_model::grouping::group_by;
use sluice_model::rules::Requirement;

use crate::blockers::Blocker;
use crate::features::apply::requirements::{UnmetRequirement, unmet_for_project};
use crate::features::apply_rules::unmet_rules;
use crate::features::production_queue::queue::Hold;
use crate::input::{Checks, InternalEvent};
use crate::reconciler::Reconciler;
use crate::record::{MrProject, MrRecord};
use crate::render::attention::AttentionKind;
use crate::render::comment::SummaryComment;
use crate::render::markup::name_list;

const MAX_STEPS: usize = 5;

/// What the forge last said about the reviews of the current head.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum KnownReviews {
    Requested,
    Known(Checks),
}

/// What a plan waits for. Where plans wait for different things, the headline names the first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Lack {
    Thaw,
    Approval,
    Rebase,
    Window,
}

impl Lack {
    /// Follows "ready to apply".
    pub fn condition(self) -> &'static str {
        match self {
            Self::Thaw => "after the freeze",
            Self::Approval => "once approved",
            Self::Rebase => "once the branch is up to date",
            Self::Window => "in the next window",
        }
    }

    /// A note in the project's row.
    pub fn note(self) -> &'static str {
        match self {
            Self::Thaw => "frozen",
            Self::Approval => "needs approval",
            Self::Rebase => "behind its target",
            Self::Window => "outside its window",
        }
    }

    pub fn attention(self) -> AttentionKind {
        match self {
            Self::Thaw | Self::Window => AttentionKind::Held,
            Self::Approval => AttentionKind::NeedsApproval,
            Self::Rebase => AttentionKind::CannotApply,
        }
    }
}

impl MrProject {
    pub(crate) fn lack(&self) -> Option<Lack> {
        Some(match self.missing.as_ref()? {
            Blocker::Held(Hold::Frozen(_)) => Lack::Thaw,
            Blocker::Held(Hold::OutsideWindow(_)) => Lack::Window,
            Blocker::RequirementsNotMet(unmet) if *unmet == [UnmetRequirement::Diverged] => {
                Lack::Rebase
            }
            _ => Lack::Approval,
        })
    }

    fn needs_approvals(&self) -> bool {
        self.rules.requirements.contains(&Requirement::Approved)
            || !self.rules.apply_rules.approvals.is_empty()
            || self.cost_needs_approval()
    }
}

impl MrRecord {
    /// What the usable plans wait for, unless one of them could be applied now.
    pub(crate) fn common_lack(&self) -> Option<Lack> {
        let usable = self.projects.values().filter(|project| project.has_usable_plan());
        usable.map(MrProject::lack).min().flatten()
    }

    /// Whether the comment says which approvals `project` still lacks, if any.
    pub(crate) fn has_judged_approvals(&self, project: &MrProject) -> bool {
        matches!(self.reviews, Some(KnownReviews::Known(_)))
            && project.has_usable_plan()
            && !project.awaits_merge()
            && project.lack() != Some(Lack::Thaw)
    }

    /// Whether a plan's readiness depends on the reviews, so that the server reads them whenever it
    /// reads the merge request.
    pub fn awaits_reviews(&self) -> bool {
        self.is_open()
            && self.may_apply
            && self.subject.merge_request().is_some()
            && self.any_project(|project| project.has_usable_plan() && project.needs_approvals())
    }
}

impl Reconciler<'_> {
    pub(crate) fn reviews_seen(&mut self, head: &Sha, checks: Checks) {
        if head == self.record.subject.head() {
            let checks = Checks { denied: Default::default(), ..checks };
            self.record.reviews = Some(KnownReviews::Known(checks));
        }
    }

    pub(crate) fn update_readiness(&mut self) {
        if !self.record.awaits_reviews() {
            // Reviews that come meanwhile are not read, so what is known would get out of date.
            self.record.reviews = None;
        } else if self.record.reviews.is_none() {
            self.record.reviews = Some(KnownReviews::Requested);
            self.effects.events.push((self.context.mr, InternalEvent::ReviewsWanted));
        }
        let all = Vec::from_iter(self.record.projects.values().map(|it| self.missing_for(it)));
        for (project, missing) in self.record.projects.values_mut().zip(all) {
            if let Some(Blocker::Held(Hold::OutsideWindow(closed))) = &missing
                && let Some(time) = closed.opens_at
            {
                self.effects.wake_by(time);
            }
            project.missing = missing;
        }
    }

    fn missing_for(&self, project: &MrProject) -> Option<Blocker> {
        let record = &*self.record;
        let can_be_applied_here = record.may_apply && record.is_open() && !project.awaits_merge();
        if !can_be_applied_here || !project.has_usable_plan() {
            return None;
        }
        match self.timing_blocker(project) {
            frozen @ Some(Blocker::Held(Hold::Frozen(_))) => frozen,
            window => self.unmet_so_far(project).or(window),
        }
    }

    /// Leaves out `mergeable`, which changes with no event, and `apply_by`, which depends on who asks.
    fn unmet_so_far(&self, project: &MrProject) -> Option<Blocker> {
        let subject = &self.record.subject;
        subject.merge_request()?;
        let no_reviews = Checks::new(Reviews::default(), Mergeability::Checking);
        let checks = match &self.record.reviews {
            Some(KnownReviews::Known(checks)) => checks,
            _ => &no_reviews,
        };
        let mut requirements = project.rules.requirements.clone();
        requirements.remove(&Requirement::Mergeable);
        requirements.extend(project.cost_needs_approval().then_some(Requirement::Approved));
        let mut unmet = unmet_for_project(&requirements, project, subject, checks);
        project.explain_cost_in(&mut unmet);
        let approvals = project.rules.apply_rules.approvals.clone();
        let of_rules =
            unmet_rules(&ApplyRules { approvals, ..ApplyRules::default() }, None, checks);
        unmet.extend(of_rules.into_iter().map(UnmetRequirement::Rule));
        (!unmet.is_empty()).then_some(Blocker::RequirementsNotMet(unmet))
    }
}

impl SummaryComment<'_> {
    /// A step for each thing that is missing. Until the forge has answered, nothing is said of reviews.
    pub(crate) fn what_is_missing(&self) -> Vec<String> {
        let record = self.record;
        let is_certain = |project: &&MrProject| {
            project.lack() != Some(Lack::Approval)
                || record.reviews != Some(KnownReviews::Requested)
        };
        let missing = record.projects.values().filter(is_certain).filter_map(|project| {
            let reason = project.missing.as_ref()?.reason(project, record, self.forge);
            Some((project.name(), reason))
        });
        let step = |group: Vec<(&str, String)>| {
            format!("{}: {}", name_list(group.iter().map(|(name, _)| name)), group[0].1)
        };
        group_by(missing, |(_, reason)| reason.clone())
            .into_iter()
            .take(MAX_STEPS)
            .map(step)
            .collect()
    }
}
