//! Merging the merge request once everything in it is applied.

use sluice_model::forge::{ForgeKind, MergeStyle, Sha};

use super::Automerge;
use crate::command::MergeOptions;
use crate::effects::Message;
use crate::reconciler::Reconciler;
use crate::record::{MrProject, MrRecord, Phase};
use crate::render::comment::SummaryComment;
use crate::render::markup::{block, prose};

impl MrRecord {
    /// Whether an automerge that was requested earlier is still wanted.
    pub fn wants_merge(&self, head: &Sha) -> bool {
        self.merge.is_automerge_requested() && self.subject.head() == head
    }

    /// Whether the comment says already that the automerge waits for this reason.
    pub fn merge_waits_for(&self, why: &str) -> bool {
        matches!(&self.merge.automerge, Some(Automerge::Waiting(known)) if known == why)
    }

    fn is_ready_for_automerge(&self) -> bool {
        let is_enabled = self.discovery.result().is_some_and(|result| result.automerge)
            && !self.merge.options.is_disabled
            && !self.subject.has_label(self.command_settings.no_automerge_label.as_ref());
        is_enabled
            && self.is_open()
            && self.may_apply
            && self.is_done()
            && self.any_phase(Phase::is_applied)
            && !self.any_project(MrProject::is_blocked_by_scanner)
            && self.orphaned().next().is_none()
            && !self.discovery.is_pending()
            && !self.tests.is_testing()
    }
}

impl Reconciler<'_> {
    pub(crate) fn automerge_if_done(&mut self) {
        let record = &mut *self.record;
        if !record.is_ready_for_automerge() {
            record.merge.automerge = None;
            return;
        }
        if record.merge.automerge.is_some() {
            return;
        }
        record.merge.automerge = Some(Automerge::Requested);
        let style = MergeStyle {
            method: record.merge.options.method.or(record.command_settings.merge_method),
            deletes_branch: record.discovery.result().is_some_and(|result| result.deletes_branch)
                && !record.subject.is_from_fork(),
        };
        self.effects.messages.push(Message::Merge { head: record.subject.head().clone(), style });
    }

    /// Stops an automerge that is on its way. Returns what was done, if there was one.
    pub(crate) fn stop_automerge(&mut self) -> Option<String> {
        let merge = &mut self.record.merge;
        merge.options.is_disabled |= merge.is_automerge_requested();
        merge.is_automerge_requested().then(|| "stopped the automerge.".to_owned())
    }

    /// What an `apply` does to the automerge when nothing is left to apply, if anything.
    pub(crate) fn change_automerge(&mut self, options: MergeOptions) -> Option<String> {
        if options.is_disabled {
            return self.stop_automerge();
        }
        let merge = &mut self.record.merge;
        merge.automerge.take_if(|automerge| *automerge == Automerge::Refused)?;
        merge.options = options;
        Some("trying the merge again.".to_owned())
    }

    pub(crate) fn automerge_refused(&mut self, why: &str) {
        self.record.merge.automerge = Some(Automerge::Refused);
        self.reply(format!(
            "**Everything is applied, but the merge was refused.** Once this is resolved, merge \
             by hand, or comment `sluice apply` to try again:\n\n{}",
            block("", why, 2_000)
        ));
    }
}

impl SummaryComment<'_> {
    pub(crate) fn automerge_step(&self) -> Option<String> {
        let queue = if self.forge == ForgeKind::Gitlab { "merge train" } else { "merge queue" };
        match self.record.merge.automerge.as_ref()? {
            Automerge::Requested => Some("Nothing: Sluice merges this.".to_owned()),
            Automerge::Waiting(why) => Some(format!(
                "Wait, since {}. Sluice then merges this. To stop that, comment `sluice cancel`.",
                prose(why)
            )),
            Automerge::Queued => Some(format!(
                "Wait for the {queue}, to which Sluice has sent this. If it is taken off again, merge by hand."
            )),
            Automerge::Refused => Some(
                "The merge was refused, and a reply says why. Resolve that, and then merge, which \
                 frees the locks."
                    .to_owned(),
            ),
        }
    }
}
