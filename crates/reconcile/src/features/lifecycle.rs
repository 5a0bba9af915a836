//! What a push, a new target, a close, a merge or a reopening of the merge request means.

use sluice_model::Time;
use sluice_model::forge::{MergeRequest, MrStatus};
use sluice_model::project::Selector;
use sluice_model::run::RunStatus;

use crate::input::Merge;
use crate::reconciler::Reconciler;
use crate::record::{Idle, MrProject, Phase};

impl Reconciler<'_> {
    pub(crate) fn merge_request_seen(
        &mut self,
        new: MergeRequest,
        head_seen_at: Time,
        merge: Option<Merge>,
    ) {
        let did_autoplan = self.record.autoplans();
        let old = std::mem::replace(&mut self.record.subject, new.clone().into());
        let was_open = old.status() == MrStatus::Open;
        let has_new_code = *old.head() != new.head || old.target_branch() != new.target_branch;
        if *old.head() != new.head {
            self.record.head_seen_at = head_seen_at;
        }
        let old_pipeline = old.merge_request().and_then(|mr| mr.pipeline);
        if new.pipeline.is_some() && new.pipeline != old_pipeline && self.record.is_open() {
            // The statuses that were sent are in a pipeline that no longer holds up the merge.
            self.record.statuses.send_all_again();
        }
        if !self.record.is_open() {
            // A closed merge request can be reopened and merged between two reads from the forge.
            if old.status() != new.state {
                self.close(has_new_code || !was_open, merge);
            }
        } else if has_new_code || !was_open {
            self.start_over();
        } else if !did_autoplan && self.record.autoplans() {
            self.record.discovery.request();
        }
        if old.is_draft() != new.draft {
            self.draft_changed();
        }
    }

    /// Every plan was made for other code. The locks stay until discovery shows which are needed.
    fn start_over(&mut self) {
        self.withdraw_applies();
        self.abandon_api_request();
        let record = &mut *self.record;
        for project in record.projects.values_mut() {
            if !project.phase.is_applying() {
                project.phase = Phase::Idle(Idle::Unplanned);
                project.engine_change = None;
            }
            project.forget_command();
            project.stale_reason = None;
        }
        // No writer has approved a fork's new head, not even by a command that is still waiting.
        let is_from_fork = record.subject.is_from_fork();
        record.discovery.reset(!is_from_fork);
        let has_handover = record.any_project(MrProject::is_being_handed_over);
        if record.autoplans() || (has_handover && !is_from_fork) {
            record.discovery.request();
        }
        record.commands.forget();
        record.plans.reset();
        record.production_queue.forget_emergency();
        record.replies.reset();
        record.reviews = None;
        record.statuses.reset();
        record.tests.forget_results();
        self.is_urgent = true;
    }

    fn close(&mut self, has_new_code: bool, merge: Option<Merge>) {
        self.withdraw_applies();
        self.record.discovery.cancel();
        self.record.replies.set_latest(None);
        if self.record.is_closed_during_switchover() {
            self.warn_closed_during_switchover();
        } else if self.record.subject.is_merged() {
            self.merged(has_new_code, merge);
        }
        if !self.record.may_plan_and_apply() {
            for project in self.record.projects.values_mut() {
                if project.phase.is_planning()
                    || matches!(project.phase, Phase::Planned(_) | Phase::Accepted { .. })
                {
                    project.phase = Phase::Idle(Idle::Unlocked);
                }
            }
        }
        if has_new_code || self.record.discovery.result().is_none() {
            self.discover_after_merge();
        }
    }

    /// Withdraws each apply and test that has not begun. One that has begun runs to its end.
    fn withdraw_applies(&mut self) {
        self.stop_tests(&Selector::default(), RunStatus::Superseded);
        self.withdraw_queued_applies(|_| true);
        self.accepted.drop_because(self.why_applies_are_withdrawn());
    }

    pub(crate) fn why_applies_are_withdrawn(&self) -> &'static str {
        match self.record.subject.status() {
            MrStatus::Open => "the merge request has a new commit or another target.",
            MrStatus::Merged => "the merge request was merged first.",
            MrStatus::Closed => "the merge request was closed.",
        }
    }
}
