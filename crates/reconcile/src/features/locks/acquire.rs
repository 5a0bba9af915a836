//! Taking the locks that plans need, and keeping exactly the locks that are still needed.

use std::collections::{BTreeMap, HashMap, HashSet};

use sluice_model::discovery::Problem;
use sluice_model::run::{RunKind, StaleReason};
use sluice_model::state::StateKey;

use super::table::{LockResult, MrId, Peer};
use crate::effects::NewRun;
use crate::input::InternalEvent;
use crate::reconciler::Reconciler;
use crate::record::{Idle, MrProject, Phase};
use crate::render::text;

impl Reconciler<'_> {
    /// Asks for the locks of all pending plans. Returns whether the plans may start.
    pub(crate) fn take_locks(&mut self) -> bool {
        let pending = self.record.projects.values().filter(|project| project.phase.is_pending());
        let wanted: BTreeMap<_, _> = pending
            .filter_map(|project| Some((project.state.clone()?, project.name().to_owned())))
            .collect();
        let waited_for = std::mem::take(&mut self.record.lock_wait.waiting_for);
        match self.context.locks.request(self.context.mr, &wanted) {
            LockResult::Granted if !waited_for.is_empty() && !wanted.is_empty() => {
                self.record.lock_wait.has_got_lock = true;
                if self.has_fresh_discovery {
                    return true;
                }
                // The last holder has probably merged, and the plan must see that.
                self.record.discovery.request();
                self.is_urgent = true;
            }
            LockResult::Granted => return true,
            LockResult::Wait(holders) => self.wait_for_locks(&wanted, &holders, &waited_for),
            LockResult::Yielded { .. } => {
                self.expire_plans_without_lock();
                return self.take_locks();
            }
            LockResult::Refused { with } => self.refuse_deadlock(with),
        }
        false
    }

    fn wait_for_locks(
        &mut self,
        wanted: &BTreeMap<StateKey, String>,
        holders: &BTreeMap<StateKey, MrId>,
        waited_for: &BTreeMap<String, Peer>,
    ) {
        let peers = &self.context.locks.peers;
        self.record.lock_wait.waiting_for = holders
            .iter()
            .filter_map(|(state, mr)| Some((wanted.get(state)?.clone(), peers.get(mr)?.clone())))
            .collect();
        let (head, waiting_for) = (self.record.subject.head(), &self.record.lock_wait.waiting_for);
        for project in self.record.projects.values_mut() {
            let Phase::Pending { run } = project.phase else { continue };
            if run.is_some() && waiting_for == waited_for {
                continue;
            }
            let own = waiting_for.get_key_value(project.name());
            let waits_for = own.or(waiting_for.first_key_value()).map(|(locked, holder)| {
                let holder = text::peer(holder, self.context.repo, self.context.forge);
                format!("the lock of {locked}, which {} holds", holder.replace('`', ""))
            });
            let run = run.unwrap_or_else(|| self.context.run_ids.take());
            self.effects
                .runs
                .push(NewRun { waits_for, ..project.waiting_run(run, RunKind::Plan, head) });
            project.phase = Phase::Pending { run: Some(run) };
        }
    }

    fn refuse_deadlock(&mut self, other_mr: MrId) {
        let peers = &self.context.locks.peers;
        let (Some(this), Some(other)) = (peers.get(&self.context.mr), peers.get(&other_mr)) else {
            return;
        };
        self.effects.events.push((other_mr, InternalEvent::Deadlock(this.clone())));
        let problem = deadlock(other);
        for project in self.record.projects.values_mut() {
            if project.phase.is_pending() {
                project.phase = Phase::CannotPlan(problem.clone());
            }
        }
    }

    pub(crate) fn report_deadlock(&mut self, peer: &Peer) {
        self.reply(format!(
            "**A plan in {} was refused:** it and this merge request would each have waited for \
             the other, and applied changes keep their locks. Merge one of them, or comment \
             `sluice unlock` on one.",
            text::peer(peer, self.context.repo, self.context.forge)
        ));
    }

    pub(crate) fn expire_plans_without_lock(&mut self) {
        if !self.record.may_apply {
            return;
        }
        for project in self.record.projects.values_mut() {
            let needs_lock = matches!(project.phase, Phase::Planning { .. } | Phase::Planned(_));
            if needs_lock && !self.context.holds_lock(project.state.as_ref()) {
                project.mark_stale(StaleReason::LockLost);
            }
        }
    }

    /// The position in the lock queue outlasts a push, until discovery shows which locks are wanted.
    pub(crate) fn leave_lock_queue_if_idle(&mut self) {
        if !self.record.is_planning() {
            self.stop_waiting_for_locks();
        }
    }

    pub(crate) fn stop_waiting_for_locks(&mut self) {
        self.context.locks.leave_queue(self.context.mr);
        self.record.lock_wait.waiting_for.clear();
        for project in self.record.projects.values_mut() {
            if project.phase.is_pending() {
                project.phase = Phase::PENDING;
            }
        }
    }

    /// Frees the locks that are no longer needed, and marks those that must not be taken away.
    pub(crate) fn update_locks(&mut self) {
        let record = &*self.record;
        let is_draft = record.previews_as_draft();
        let projects: HashMap<&StateKey, &MrProject> = record
            .projects
            .values()
            .filter(|project| needs_lock(&project.phase))
            // A draft keeps a lock only for a real plan, as after an API request.
            .filter(|project| {
                !is_draft || matches!(project.phase, Phase::Planning { .. } | Phase::Planned(_))
            })
            .filter_map(|project| Some((project.state.as_ref()?, project)))
            .collect();
        let applied: HashSet<_> = record.applied.all().map(|applied| &applied.state).collect();
        let handed_over: HashSet<_> = record
            .projects
            .values()
            .filter(|project| project.is_being_handed_over())
            .filter_map(|project| project.state.as_ref())
            .collect();
        let this_mr = self.context.mr;
        self.context.locks.locks.retain(|state, lock| {
            if lock.holder != this_mr {
                return true;
            }
            let project = projects.get(state);
            if let Some(project) = project {
                project.name().clone_into(&mut lock.project);
            }
            let outlasts_closing = record.switchovers.has_switched(state)
                || handed_over.contains(state)
                || record.encryption.has_new_key(state)
                || record.unsaved.contains(state);
            lock.applied = applied.contains(state) || outlasts_closing;
            lock.busy = project.is_some_and(|project| project.phase.is_accepted_or_applying())
                || record.interruptions.is_outcome_unknown(state)
                || record.switchovers.is_busy(state);
            let is_needed_while_open =
                record.is_open() && (lock.applied || (record.may_apply && project.is_some()));
            let is_needed_after_merge = record.merge.has_work_after_merge()
                && project.is_some_and(|project| project.is_unfinished());
            lock.busy || outlasts_closing || is_needed_while_open || is_needed_after_merge
        });
    }
}

fn needs_lock(phase: &Phase) -> bool {
    !matches!(
        phase,
        Phase::Unchanged(_)
            | Phase::CannotPlan(_)
            | Phase::Idle(Idle::Unlocked | Idle::LockExpired | Idle::RolledBack)
    )
}

fn deadlock(peer: &Peer) -> Problem {
    let other = peer.number.map_or("a request".to_owned(), |number| format!("number {number}"));
    Problem::new(
        format!(
            "This merge request and {other} of `{}` would each wait for the other, and applied \
             changes keep their locks.",
            peer.repo_path
        ),
        "Take this project out and merge, or comment `sluice unlock` on one of the two. Then \
         comment `sluice plan`.",
    )
}
