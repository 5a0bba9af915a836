//! A repository's production queue: one apply at a time, in the order of the requests, until one fails.
//!
//! Repositories that share a queue each store their own entries and freezes, and read the others'.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use sluice_documents::{Document, Kind};
use sluice_model::Time;
use sluice_model::state::StateKey;
use sluice_model::windows::ClosedWindow;
use uuid::Uuid;

use crate::features::locks::table::MrId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProductionQueue {
    pub running: Option<QueueEntry>,
    /// The waiting runs, longest wait first, with at most one for each merge request.
    /// In a freeze, every stage waits here.
    pub waiting: Vec<QueueEntry>,
    /// The runs that have left production half changed. They stop the queue.
    pub stopped_by: Vec<QueueEntry>,
    /// At most one for each stage, and one for the whole repository.
    pub freezes: Vec<Freeze>,
}

impl Document for ProductionQueue {
    const KIND: Kind = Kind::ProductionQueue;
}

/// The rest of a queue that the operator has several repositories share.
#[derive(Clone, Debug, Default)]
pub struct SharedQueue {
    /// The queues of the other repositories.
    pub others: Vec<ProductionQueue>,
    /// Set if one of those cannot be read. Its apply may be running, so production waits.
    pub unreadable: Option<Freeze>,
}

impl SharedQueue {
    pub fn add(&mut self, repo: &str, mut queue: ProductionQueue) {
        let ProductionQueue { running, waiting, stopped_by, .. } = &mut queue;
        for entry in running.iter_mut().chain(waiting).chain(stopped_by) {
            entry.other_repo = Some(repo.to_owned());
        }
        self.others.push(queue);
    }

    /// The id under which the database lets only one of the queue's runs be running.
    pub(crate) fn id(name: &str) -> Uuid {
        Uuid::new_v8(std::array::from_fn(|index| Sha256::digest(name)[index]))
    }
}

/// A run that would write a state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct QueueEntry {
    pub mr: MrId,
    /// `None` for a request that has no merge request.
    pub number: Option<u64>,
    pub project: String,
    pub state: StateKey,
    pub is_production: bool,
    pub purpose: QueuePurpose,
    /// Set on a stop whose worker has vanished, and may still be applying.
    pub is_outcome_unknown: bool,
    pub timing: Timing,
    /// When the run joined the queue. This orders the runs of different repositories.
    pub asked_at: Time,
    /// The path of the run's repository, as another repository sees the entry.
    pub other_repo: Option<String>,
}

/// What decides whether a freeze or a window holds a run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timing {
    /// The stages whose freeze holds it.
    pub stages: BTreeSet<String>,
    pub closed_window: Option<ClosedWindow>,
    /// In an emergency, nothing holds it.
    pub is_emergency: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QueuePurpose {
    Apply,
    /// A rollback is a way out of a stop, so a stop does not hold it.
    Rollback,
    /// A state must not stay in doubt, so not even a freeze holds a recovery.
    Recovery,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Freeze {
    pub by: String,
    pub reason: Option<String>,
    /// `None` for the whole repository.
    pub stage: Option<String>,
    /// The server ends the freeze at this time.
    pub until: Option<Time>,
}

/// Why a run may not start at this time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Hold {
    Frozen(Freeze),
    OutsideWindow(ClosedWindow),
}

/// Why a run waits.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum QueueWait {
    Held(Hold),
    Stopped(QueueEntry),
    Behind(QueueEntry),
}

impl ProductionQueue {
    /// Lets `entry` run, or gives it a position in the queue and returns why it waits.
    pub fn request(&mut self, mut entry: QueueEntry, shared: &SharedQueue) -> Option<QueueWait> {
        if let Some(waiting) = self.waiting.iter().find(|waiting| waiting.mr == entry.mr) {
            entry.asked_at = waiting.asked_at;
        }
        let all = Vec::from_iter([&*self].into_iter().chain(&shared.others));
        let unreadable = shared.unreadable.clone().filter(|_| entry.is_production);
        let wait = (self.hold_or_stop(&entry, &all).or_else(|| self.ahead_of(&entry, &all)))
            .or(unreadable.map(|freeze| QueueWait::Held(Hold::Frozen(freeze))));
        let Some(wait) = wait else {
            self.leave(entry.mr);
            if entry.is_production {
                self.running = Some(entry);
            }
            return None;
        };
        match self.waiting.iter_mut().find(|waiting| waiting.mr == entry.mr) {
            Some(waiting) => *waiting = entry,
            None => self.waiting.push(entry),
        }
        Some(wait)
    }

    pub fn hold(&self, timing: &Timing) -> Option<Hold> {
        let covers =
            |it: &&Freeze| it.stage.as_ref().is_none_or(|stage| timing.stages.contains(stage));
        let frozen = self.freezes.iter().find(covers).cloned().map(Hold::Frozen);
        let hold = frozen.or_else(|| timing.closed_window.clone().map(Hold::OutsideWindow));
        hold.filter(|_| !timing.is_emergency)
    }

    /// Replaces any freeze of the same stage.
    pub fn freeze(&mut self, freeze: Freeze) {
        self.freezes.retain(|other| other.stage != freeze.stage);
        self.freezes.push(freeze);
        self.freezes.sort_by(|a, b| a.stage.cmp(&b.stage));
    }

    /// Ends the freeze of `stage`, or else every freeze. Returns whether there was any.
    pub fn thaw(&mut self, stage: Option<&str>) -> bool {
        let ends = |it: &mut Freeze| stage.is_none() || it.stage.as_deref() == stage;
        self.freezes.extract_if(.., ends).count() > 0
    }

    pub fn next_thaw(&self) -> Option<Time> {
        self.freezes.iter().filter_map(|freeze| freeze.until).min()
    }

    /// `all` are this queue and those that it is shared with. A freeze holds only its own repository.
    fn hold_or_stop(&self, entry: &QueueEntry, all: &[&Self]) -> Option<QueueWait> {
        let held = self.hold(&entry.timing).filter(|_| entry.purpose != QueuePurpose::Recovery);
        held.map(QueueWait::Held).or_else(|| Self::stop_in(all, entry).map(QueueWait::Stopped))
    }

    /// The stop that would keep `entry` waiting even without a freeze or a window.
    pub fn stop_for(&self, entry: &QueueEntry, shared: &SharedQueue) -> Option<QueueEntry> {
        Self::stop_in(&Vec::from_iter([self].into_iter().chain(&shared.others)), entry)
    }

    fn stop_in(all: &[&Self], entry: &QueueEntry) -> Option<QueueEntry> {
        let is_repair = all.iter().any(|queue| queue.is_stopped_by(&entry.state));
        let holds = |stop: &&QueueEntry| match entry.purpose {
            QueuePurpose::Apply => stop.is_outcome_unknown || !is_repair,
            QueuePurpose::Rollback => stop.is_outcome_unknown,
            QueuePurpose::Recovery => false,
        };
        let mut stops = all.iter().flat_map(|queue| &queue.stopped_by);
        stops.find(holds).filter(|_| entry.is_production).cloned()
    }

    /// An entry that a freeze, a window or a stop holds keeps no other entry waiting.
    fn ahead_of(&self, entry: &QueueEntry, all: &[&Self]) -> Option<QueueWait> {
        let is_earlier = |waiting: &&QueueEntry| match waiting.other_repo {
            Some(_) => waiting.asked_at < entry.asked_at,
            None => waiting.mr != entry.mr,
        };
        let next = all.iter().filter_map(|queue| {
            let mut earlier = queue.waiting.iter().take_while(is_earlier);
            earlier.find(|it| it.is_production && queue.hold_or_stop(it, all).is_none())
        });
        let running = all.iter().find_map(|queue| queue.running.as_ref());
        let first = running.or(next.min_by_key(|waiting| waiting.asked_at));
        first.filter(|_| entry.is_production).cloned().map(QueueWait::Behind)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_none() && self.waiting.is_empty() && self.stopped_by.is_empty()
    }

    pub fn leave(&mut self, mr: MrId) {
        self.waiting.retain(|waiting| waiting.mr != mr);
    }

    pub fn is_stopped_by(&self, state: &StateKey) -> bool {
        self.stopped_by.iter().any(|stop| stop.state == *state)
    }

    pub fn stop(&mut self, entry: QueueEntry) {
        if entry.is_production {
            self.restart(&entry.state);
            self.stopped_by.push(entry);
        }
    }

    pub fn restart(&mut self, state: &StateKey) {
        self.stopped_by.retain(|stop| stop.state != *state);
    }

    /// The merge requests that must be reconciled, because the queue has changed since `before`.
    pub fn affected_by_change(&self, before: &Self, shared: &SharedQueue) -> BTreeSet<MrId> {
        let all = [self].into_iter().chain(&shared.others).filter(|_| self != before);
        let waiting = all.flat_map(|queue| &queue.waiting);
        let restarted = before.stopped_by.iter().filter(|stop| !self.stopped_by.contains(stop));
        waiting.chain(restarted).map(|entry| entry.mr).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALONE: &SharedQueue = &SharedQueue { others: Vec::new(), unreadable: None };

    fn entry(number: u64, project: &str) -> QueueEntry {
        QueueEntry {
            mr: Uuid::from_u128(number.into()),
            number: Some(number),
            project: project.into(),
            state: StateKey::in_backend("s3", project),
            is_production: project.starts_with("prod"),
            purpose: QueuePurpose::Apply,
            is_outcome_unknown: false,
            timing: Timing::default(),
            asked_at: Time::UNIX_EPOCH + chrono::TimeDelta::seconds(number.cast_signed()),
            other_repo: None,
        }
    }

    #[test]
    fn production_goes_in_the_order_of_asking_and_other_stages_go_past() {
        let (mut queue, [a, b, c]) =
            (ProductionQueue::default(), [1, 2, 3].map(|n| entry(n, "prod")));
        assert_eq!(queue.request(a.clone(), ALONE), None);
        assert_eq!(queue.request(b.clone(), ALONE), Some(QueueWait::Behind(a.clone())));
        assert_eq!(queue.request(c.clone(), ALONE), Some(QueueWait::Behind(a.clone())));
        assert_eq!(queue.request(entry(4, "dev"), ALONE), None);
        queue.running = None;
        assert_eq!(queue.request(a, ALONE), Some(QueueWait::Behind(b.clone())));
        assert_eq!(queue.request(c, ALONE), Some(QueueWait::Behind(b.clone())));
        assert_eq!(queue.request(b, ALONE), None);
    }

    #[test]
    fn a_stop_lets_only_its_own_project_and_rollbacks_through() {
        let (mut queue, failed) = (ProductionQueue::default(), entry(1, "prod/db"));
        queue.stop(entry(9, "dev"));
        queue.stop(failed.clone());
        assert_eq!(queue.request(entry(2, "prod/app"), ALONE), Some(QueueWait::Stopped(failed)));
        assert_eq!(queue.clone().request(entry(3, "prod/db"), ALONE), None);
        let rollback = QueueEntry { purpose: QueuePurpose::Rollback, ..entry(4, "prod/dns") };
        assert_eq!(queue.clone().request(rollback.clone(), ALONE), None);
        queue.stopped_by[0].is_outcome_unknown = true;
        assert!(queue.request(rollback, ALONE).is_some());
    }

    #[test]
    fn a_freeze_holds_every_stage_but_no_recovery() {
        let freeze = Freeze { by: "admin".into(), reason: None, stage: None, until: None };
        let mut queue =
            ProductionQueue { freezes: vec![freeze.clone()], ..ProductionQueue::default() };
        assert_eq!(
            queue.request(entry(1, "dev"), ALONE),
            Some(QueueWait::Held(Hold::Frozen(freeze)))
        );
        let recovery = QueueEntry { purpose: QueuePurpose::Recovery, ..entry(2, "prod") };
        assert_eq!(queue.request(recovery, ALONE), None);
    }

    #[test]
    fn rule_5_repositories_share_the_order_and_the_stops_but_not_a_freeze() {
        let wait = |other: &ProductionQueue, entry: QueueEntry| {
            let mut shared = SharedQueue::default();
            shared.add("acme/net", other.clone());
            match ProductionQueue::default().request(entry, &shared)? {
                QueueWait::Behind(it) => Some(format!("behind {}", it.other_repo?)),
                QueueWait::Stopped(it) => Some(format!("stopped by {}", it.other_repo?)),
                QueueWait::Held(hold) => Some(format!("{hold:?}")),
            }
        };
        let mut other = ProductionQueue { running: Some(entry(9, "prod/a")), ..Default::default() };
        assert_eq!(wait(&other, entry(1, "prod/b")).unwrap(), "behind acme/net");
        assert_eq!(wait(&other, entry(1, "dev")), None);

        other = ProductionQueue { waiting: vec![entry(2, "prod/a")], ..Default::default() };
        assert_eq!(wait(&other, entry(1, "prod/b")), None);
        assert_eq!(wait(&other, entry(3, "prod/b")).unwrap(), "behind acme/net");
        other.freeze(Freeze { by: "admin".into(), reason: None, stage: None, until: None });
        assert_eq!(wait(&other, entry(3, "prod/b")), None);

        other.stop(entry(4, "prod/c"));
        assert_eq!(wait(&other, entry(3, "prod/b")).unwrap(), "stopped by acme/net");
    }

    #[test]
    fn production_waits_while_another_repositorys_part_of_the_queue_cannot_be_read() {
        let freeze = Freeze { by: "Sluice".into(), reason: None, stage: None, until: None };
        let shared = SharedQueue { others: Vec::new(), unreadable: Some(freeze) };
        assert!(ProductionQueue::default().request(entry(1, "prod"), &shared).is_some());
        assert!(ProductionQueue::default().request(entry(1, "dev"), &shared).is_none());
    }
}
