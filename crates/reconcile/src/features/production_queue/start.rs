//! Starting the next write (an apply, a test, a rollback or a recovery), and restarting the queue.

use chrono::TimeDelta;
use sluice_model::project::Selector;
use uuid::Uuid;

use super::queue::{QueueEntry, QueuePurpose, QueueWait, SharedQueue, Timing};
use crate::effects::{Answer, NewRun};
use crate::reconciler::Reconciler;
use crate::record::{MrProject, Phase};

/// No event tells a waiting run of a freeze in another repository, or that the operator has taken
/// that repository out of the queue.
const LOOK_AGAIN: TimeDelta = TimeDelta::seconds(30);

impl Reconciler<'_> {
    /// Queues the next recovery, rollback, apply or test for a worker, unless one is running. Only
    /// applies may join others that are running.
    pub(crate) fn start_next_write(&mut self) {
        let (record, this_mr) = (&mut *self.record, self.context.mr);
        let was_waiting = record.production_queue.waiting.take();
        record.production_queue.stop = None;
        let queue = &mut self.context.production_queue;
        for stop in queue.stopped_by.iter_mut().filter(|stop| stop.mr == this_mr) {
            stop.is_outcome_unknown = record.interruptions.is_outcome_unknown(&stop.state);
        }
        if record.switchovers.has_started_job() || record.tests.has_started() {
            return;
        }
        if !record.any_phase(Phase::is_applying) {
            queue.running.take_if(|entry| entry.mr == this_mr);
            let next = self
                .next_switchover_job()
                .or_else(|| self.next_apply())
                .or_else(|| self.next_test());
            if let Some((entry, run)) = next {
                self.start_or_wait(entry, run, was_waiting.as_ref());
            }
        }
        if self.record.any_phase(Phase::is_applying) {
            for (entry, run) in self.parallel_applies() {
                if self.record.production_queue.waiting.is_none() {
                    self.start_or_wait(entry, run, was_waiting.as_ref());
                }
            }
        }
        if self.record.production_queue.waiting.is_none() {
            self.context.production_queue.leave(this_mr);
        }
    }

    /// Queues `run` for a worker, or notes why the production queue keeps it waiting.
    fn start_or_wait(
        &mut self,
        mut entry: QueueEntry,
        run: NewRun,
        was_waiting: Option<&(Uuid, QueueWait)>,
    ) {
        entry.timing = self.record.timing_of(run.id, self.context.now).unwrap_or_default();
        if let Some(time) = entry.timing.closed_window.as_ref().and_then(|it| it.opens_at) {
            self.effects.wake_by(time);
        }
        let shared_id = self.context.rules.shared_queue.as_deref().map(SharedQueue::id);
        let production_queue = entry.is_production.then(|| shared_id.unwrap_or(self.context.repo));
        self.record.production_queue.stop =
            self.context.production_queue.stop_for(&entry, &self.context.shared_queue);
        match self.context.production_queue.request(entry, &self.context.shared_queue) {
            None => {
                // The run belongs to exactly one of these three.
                self.record.switchovers.mark_started(run.id);
                self.mark_apply_queued(&run);
                self.record.tests.mark_started(run.id);
                self.effects.runs.push(NewRun { production_queue, ..run });
            }
            Some(wait) => {
                if shared_id.is_some() && production_queue.is_some() {
                    self.effects.wake_by(self.context.now + LOOK_AGAIN);
                }
                let waits_for = Some(wait.waits_for(self.context.forge));
                self.record.production_queue.waiting = Some((run.id, wait));
                if self.record.production_queue.waiting.as_ref() != was_waiting {
                    self.effects.runs.push(NewRun { task: None, waits_for, ..run });
                }
            }
        }
    }

    /// The entry for an apply or a test of `project`.
    pub(crate) fn queue_entry(&self, project: &MrProject) -> Option<QueueEntry> {
        Some(QueueEntry {
            mr: self.context.mr,
            number: self.record.subject.number(),
            project: project.name().to_owned(),
            state: project.state.clone()?,
            is_production: project.rules.is_production(),
            purpose: QueuePurpose::Apply,
            is_outcome_unknown: false,
            timing: Timing::default(),
            asked_at: self.context.now,
            other_repo: None,
        })
    }

    pub(crate) fn update_queue_stops(&mut self) {
        let stops = self.context.production_queue.stopped_by.iter();
        let own = stops.filter(|stop| stop.mr == self.context.mr);
        self.record.production_queue.stopped_by = own.map(|stop| stop.project.clone()).collect();
    }

    /// Returns whether any stop was lifted. A stop stays while a worker may still be writing, because
    /// the next apply would overlap with that worker's.
    pub(crate) fn lift_queue_stops(&mut self, selector: &Selector) -> bool {
        let (record, this_mr) = (&*self.record, self.context.mr);
        let lifted = self.context.production_queue.stopped_by.extract_if(.., |stop| {
            let is_named = match record.projects.get(&stop.project) {
                Some(project) => selector.matches(project.id()),
                None => *selector == Selector::default(),
            };
            stop.mr == this_mr
                && is_named
                && !record.interruptions.is_outcome_unknown(&stop.state)
                && !record.switchovers.is_in_doubt(&stop.state)
        });
        lifted.count() > 0
    }

    pub(crate) fn restart_queue(&mut self) -> Answer {
        if self.lift_queue_stops(&Selector::default()) {
            let held = self.context.production_queue.what_holds();
            return Ok(held.map_or("production applies go on.".to_owned(), |held| {
                format!("this stop is lifted, but applies are still held. {held}")
            }));
        }
        Err("Its worker may still be applying. Once that is certainly gone, free the state first."
            .to_owned())
    }
}
