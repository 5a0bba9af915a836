//! One reconciliation: handle what has happened, start whatever can start, and report.

use sluice_model::run::RunStatus;

use crate::context::Context;
use crate::effects::Effects;
use crate::input::{Input, InternalEvent};
use crate::reconciler::Reconciler;
use crate::record::MrRecord;

pub fn reconcile(record: &mut MrRecord, context: &mut Context, inputs: Vec<Input>) -> Effects {
    record.command_settings.clone_from(&context.rules.command_settings);
    let record_before = record.clone();
    let locks_before = context.locks.clone();
    let queue_before = context.production_queue.clone();

    let mut reconciler = Reconciler::new(record, context);
    for input in inputs {
        reconciler.actor = input.actor().cloned();
        reconciler.handle(input);
    }
    reconciler.actor = None;
    reconciler.advance();
    while reconciler.drive_api_request()
        || reconciler.end_dashboard_request()
        || reconciler.end_working_tree_plan()
    {
        reconciler.advance();
    }
    reconciler.supersede_dropped_runs(&record_before);

    let mut others = reconciler.context.locks.affected_by_change(&locks_before);
    let Context { production_queue, shared_queue, .. } = &*reconciler.context;
    others.extend(production_queue.affected_by_change(&queue_before, shared_queue));
    others.remove(&reconciler.context.mr);
    let events = others.into_iter().map(|mr| (mr, InternalEvent::ContextChanged));
    reconciler.effects.events.extend(events);

    reconciler.name_commanders();
    reconciler.note_matching_code(&record_before);
    reconciler.report_dropped_applies();
    reconciler.report_new_plans();
    reconciler.warn_if_closed_after_apply(&record_before);
    reconciler.automerge_if_done();
    reconciler.update_summary_comment(&record_before);
    reconciler.update_statuses(&record_before);
    reconciler.effects
}

impl Reconciler<'_> {
    /// A handler only records what has happened or what is wanted. `advance` starts the runs.
    fn handle(&mut self, input: Input) {
        match input {
            Input::MergeRequest { mr, head_seen_at, merge } => {
                self.merge_request_seen(mr, head_seen_at, merge);
            }
            Input::Command(comment) => self.handle_comment(&comment),
            Input::Admin(action) => self.handle_admin_action(action),
            Input::Dashboard(action) => self.handle_dashboard_action(action),
            Input::WorkingTree(request) => self.plan_working_tree(&request),
            Input::TargetMoved { tip } => self.target_moved(tip.as_ref()),
            Input::RunEnded(run) => self.run_ended(run),
            Input::Internal(event) => self.handle_internal_event(event),
            Input::Checks { head, checks } => self.plan_checks_arrived(&head, checks),
            Input::Reviews { head, checks } => self.reviews_seen(&head, checks),
            Input::ApiRequest { request, head, checks } => {
                self.begin_api_request(request, &head, checks);
            }
        }
    }

    fn handle_internal_event(&mut self, event: InternalEvent) {
        match event {
            // For these, it is enough that a reconciliation takes place.
            InternalEvent::ContextChanged
            | InternalEvent::ChecksWanted
            | InternalEvent::ReviewsWanted => {}
            InternalEvent::OutputsChanged(states) => self.outputs_changed_elsewhere(&states),
            InternalEvent::Restored => {
                self.abandon_api_request();
                self.accepted.drop_because("Sluice was restored from a backup.");
                self.drop_accepted_applies();
            }
            InternalEvent::Overwritten => {
                self.record.statuses.send_all_again();
                self.is_urgent = true;
            }
            InternalEvent::Deadlock(peer) => self.report_deadlock(&peer),
            InternalEvent::LocksExpired { holder, states } => {
                self.report_expired_locks(&holder, &states);
            }
            InternalEvent::Undone { state, by } => self.change_was_undone(state, &by),
            InternalEvent::MergeWaits(why) => self.record.merge.automerge_waits(why),
            InternalEvent::MergeQueued => self.record.merge.automerge_queued(),
            InternalEvent::MergeRefused(why) => self.automerge_refused(&why),
            InternalEvent::StatusRefused(why) => self.record.statuses.refused(why),
        }
    }

    /// Starts whatever can start. The order of the steps matters.
    fn advance(&mut self) {
        self.record.may_apply = self.may_apply_into_target();

        // Draw the conclusions from the inputs. They decide which locks are still needed.
        self.update_apply_rules();
        self.update_switchovers();
        self.update_new_keys();
        self.update_unmerged();
        self.block_plans_of_unsaved_states();
        self.drop_blocked_destroys();

        // Free the locks that are no longer needed before asking for more, or the merge request
        // could seem to be in a deadlock. A plan whose lock was lost must not be applied below.
        self.update_locks();
        self.expire_locks();
        if self.record.may_plan_and_apply() {
            self.expire_plans_without_lock();
        }

        // A write goes first, because a discovery waits while an apply runs. Plans wait for a
        // discovery, since it may change them.
        self.start_cross_checks();
        self.start_next_write();
        if self.record.may_plan_and_apply() {
            if !self.record.discovery.is_pending() {
                self.start_plans();
            }
            self.start_discovery();
        }

        // What has just started or stopped changes again which locks are needed or busy.
        self.update_after_merge();
        self.update_queue_stops();
        self.leave_lock_queue_if_idle();
        self.update_locks();
        self.drop_unwanted_previews();
        self.remind_lock_holder();
        self.update_blockers();
        self.update_readiness();
    }

    /// A write is asked for by whoever gave the command that permits it.
    fn name_commanders(&mut self) {
        for run in &mut self.effects.runs {
            if let Some(commander) = self.record.commander_of(run.id) {
                run.asked_by = Some(commander.to_owned());
            }
        }
    }

    /// A run that no feature waits for any more has been replaced, or has just ended.
    fn supersede_dropped_runs(&mut self, before: &MrRecord) {
        let awaited = self.record.awaited_run_ids();
        let dropped = &before.awaited_run_ids() - &awaited;
        self.record.permissions.keep_only(&awaited);
        self.effects
            .runs_to_stop
            .extend(dropped.into_iter().map(|run| (run, RunStatus::Superseded)));
    }
}
