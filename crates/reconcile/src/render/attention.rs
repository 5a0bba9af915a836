//! Whether a merge request needs a person, and what that person should do. The dashboard and the API
//! show this.

use serde::{Deserialize, Serialize};
use sluice_documents::{Document, Kind};
use sluice_model::forge::ForgeKind;
use strum::{Display, FromRepr};
use uuid::Uuid;

use crate::record::{MrProject, MrRecord, Phase, Subject};
use crate::render::comment::SummaryComment;
use crate::render::markup::name_list;

const NAMED_PROJECTS: usize = 5;
const MAX_STEPS: usize = 2;

/// The most urgent kind comes first. The server stores a kind's position to sort by it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, Display, FromRepr,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
#[repr(i16)]
pub enum AttentionKind {
    UnsavedState,
    Interrupted,
    ApplyFailed,
    ApplyCancelled,
    MergedUnapplied,
    ClosedInSwitchover,
    CannotSwitch,
    Difference,
    PlanFailed,
    PolicyFailed,
    OperationBlocked,
    /// A plan has a blocker that has no kind of its own.
    CannotApply,
    ReadyToApply,
    NeedsApproval,
    /// A freeze or a window keeps a plan from being applied.
    Held,
    ReadyToMerge,
}

impl AttentionKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::UnsavedState => "State not saved",
            Self::Interrupted => "Interrupted",
            Self::ApplyFailed => "Apply failed",
            Self::ApplyCancelled => "Apply cancelled",
            Self::NeedsApproval => "Needs approval",
            Self::Held => "Applies are held",
            Self::MergedUnapplied => "Merged, not applied",
            Self::ClosedInSwitchover => "Closed in a switchover",
            Self::CannotSwitch => "Cannot switch",
            Self::Difference => "Dry run differs",
            Self::PlanFailed => "Plan failed",
            Self::PolicyFailed => "Policy not met",
            Self::OperationBlocked => "Operation not ready",
            Self::CannotApply => "Cannot apply",
            Self::ReadyToApply => "Ready to apply",
            Self::ReadyToMerge => "Ready to merge",
        }
    }

    /// For where the summary comment has no next step. Plain text, with backticks around code.
    pub fn advice(self) -> &'static str {
        match self {
            Self::UnsavedState => {
                "Fix the backend. Sluice's comment says whether it stores the state by itself."
            }
            Self::Interrupted => {
                "Once its worker is certainly gone, an admin frees the state. Then plan again, and \
                 import what the apply was making."
            }
            Self::ApplyFailed => "Read the error, then push a fix or comment `sluice plan`.",
            Self::ApplyCancelled => "To plan the rest, comment `sluice plan`.",
            Self::NeedsApproval => "Have it approved, then comment `sluice apply`.",
            Self::Held => "Comment `sluice apply` once the freeze ends, or the window opens.",
            Self::MergedUnapplied => {
                "Comment `sluice apply` on it, or `sluice unlock` to give it up."
            }
            Self::ClosedInSwitchover => "Reopen and merge it, or comment `sluice rollback`.",
            Self::CannotSwitch | Self::OperationBlocked | Self::CannotApply => {
                "Sluice's comment names the fix."
            }
            Self::PolicyFailed => "Push a fix, or have an owner comment `sluice approve_policies`.",
            Self::Difference => {
                "Push a fix, or read the difference and comment `sluice accept -p NAME`."
            }
            Self::PlanFailed => "Read the error, then push a fix.",
            Self::ReadyToApply => "Read the plan, then comment `sluice apply`.",
            Self::ReadyToMerge => "Merge it, which frees its locks.",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attention {
    pub kind: AttentionKind,
    /// The names of the first few projects.
    pub projects: Vec<String>,
    pub more_projects: usize,
    /// The run whose log is most useful.
    pub run: Option<Uuid>,
    /// What to do, in the summary comment's words: the reason why an `apply` would be refused, or else
    /// the next steps. It is Markdown.
    pub reason: Option<String>,
}

impl Document for Attention {
    const KIND: Kind = Kind::Attention;
}

impl Attention {
    /// Whether the reason starts with the projects, as most of the comment's next steps do.
    pub fn reason_names_projects(&self) -> bool {
        let names = name_list(&self.projects) + ":";
        self.reason.as_ref().is_some_and(|reason| reason.starts_with(&names))
    }

    fn new(kind: AttentionKind, run: Option<Uuid>) -> Self {
        Self { kind, projects: Vec::new(), more_projects: 0, run, reason: None }
    }

    /// `None` if there are no `projects`.
    fn about<'a>(
        kind: AttentionKind,
        projects: impl Iterator<Item = (&'a str, Option<Uuid>)>,
    ) -> Option<Self> {
        let mut projects = projects.peekable();
        let run = projects.peek()?.1;
        let named = projects.by_ref().take(NAMED_PROJECTS).map(|(name, _)| name.to_owned());
        Some(Self {
            projects: named.collect(),
            more_projects: projects.count(),
            ..Self::new(kind, run)
        })
    }
}

impl MrRecord {
    /// The most urgent reason why the merge request needs a person.
    pub fn attention(&self, repo: Uuid, forge: ForgeKind) -> Option<Attention> {
        let with_run = |(name, run)| (name, Some(run));
        let vanished = self.interruptions.with_unknown_outcome();
        let interrupted = vanished
            .map(|apply| (apply.project().name.as_str(), apply.run))
            .chain(self.switchovers.needing_admin());
        let stranded = self.switchovers.settled().filter(|_| !self.is_open());
        let mut all = vec![
            Attention::about(AttentionKind::UnsavedState, self.unsaved.latest_runs().map(with_run)),
            Attention::about(AttentionKind::Interrupted, interrupted.map(with_run)),
            Attention::about(AttentionKind::ClosedInSwitchover, stranded.map(with_run)),
        ];
        if self.may_plan_and_apply() {
            all.extend(self.attention_while_live(forge));
        }
        let attention = all.into_iter().flatten().min_by_key(|attention| attention.kind)?;
        match &self.subject {
            Subject::WorkingTree(_) => None,
            // The usual advice is to comment, and there is nothing to comment on.
            Subject::DefaultBranch(_)
                if attention.kind > AttentionKind::UnsavedState
                    && !self.interruptions.has_unknown_outcome() =>
            {
                let reason = Some("Open the run, and go on from there.".to_owned());
                Some(Attention { reason, ..attention })
            }
            _ => {
                let reason =
                    attention.reason.clone().or_else(|| self.advice(repo, forge, attention.kind));
                Some(Attention { reason, ..attention })
            }
        }
    }

    fn advice(&self, repo: Uuid, forge: ForgeKind, kind: AttentionKind) -> Option<String> {
        // The comment has an alert of its own for these, and its next steps come after that alert's.
        let has_alert =
            kind == AttentionKind::UnsavedState || self.interruptions.has_unknown_outcome();
        if has_alert || self.is_writing_a_state() || self.is_planning() {
            return None;
        }
        let mut steps = SummaryComment::bare(self, repo, forge, "").steps();
        steps.truncate(MAX_STEPS);
        (!steps.is_empty()).then(|| self.with_command_name(steps.join(" ")))
    }

    fn attention_while_live(&self, forge: ForgeKind) -> Vec<Option<Attention>> {
        let is_idle =
            !self.is_writing_a_state() && !self.any_phase(Phase::is_planning) && self.may_apply;
        let is_done = self.is_done();
        let has_unclaimed = !self.discovery.unclaimed().is_empty();
        vec![
            // An interrupted switchover is recovered without a person.
            self.attention_for(AttentionKind::Interrupted, |project| {
                matches!(project.phase, Phase::Interrupted { .. })
                    && self.switchovers.switchover_of(project).is_none()
            }),
            self.attention_for(AttentionKind::ApplyFailed, MrProject::has_failed_to_apply),
            self.attention_for(AttentionKind::ApplyCancelled, |it| {
                it.cancelled_partway().is_some()
            }),
            self.attention_for(AttentionKind::MergedUnapplied, |project| {
                self.merge.is_halted_after_merge()
                    && project.is_unfinished()
                    && !project.was_not_reviewed()
                    && !self.is_planning()
            }),
            self.attention_for(AttentionKind::PlanFailed, |project| {
                self.has_failed_to_plan(project) && self.switchovers.job_of(project).is_none()
            }),
            has_unclaimed.then(|| Attention::new(AttentionKind::PlanFailed, None)),
            self.discovery
                .failed_run()
                .map(|run| Attention::new(AttentionKind::PlanFailed, Some(run))),
            self.attention_for_blockers(forge),
            self.attention_for(AttentionKind::ReadyToApply, |project| {
                let awaits_merge = project.awaits_merge() && !self.subject.is_default_branch();
                is_idle && project.has_usable_plan() && !awaits_merge && project.missing.is_none()
            }),
            self.common_lack().and_then(|lack| {
                self.attention_for(lack.attention(), |it| is_idle && it.lack() == Some(lack))
            }),
            self.attention_for(AttentionKind::ReadyToMerge, |project| {
                (is_done && self.is_applied(project)) || (is_idle && project.awaits_merge())
            }),
        ]
    }

    fn attention_for_blockers(&self, forge: ForgeKind) -> Option<Attention> {
        let kind = self.notices().iter().filter_map(|(_, notice)| notice.attention).min()?;
        let reason_of = |project: &MrProject| {
            let (blocker, _) =
                project.notices().find(|(_, notice)| notice.attention == Some(kind))?;
            Some(self.with_command_name(blocker.reason(project, self, forge)))
        };
        let reason = self.projects.values().find_map(reason_of);
        let attention = self.attention_for(kind, |project| {
            project.notices().any(|(_, notice)| notice.attention == Some(kind))
        });
        Some(Attention { reason, ..attention? })
    }

    fn attention_for(
        &self,
        kind: AttentionKind,
        test: impl Fn(&MrProject) -> bool,
    ) -> Option<Attention> {
        let projects = self.projects.values().filter(|project| test(project));
        Attention::about(kind, projects.map(|project| (project.name(), project.phase.latest_run())))
    }
}
