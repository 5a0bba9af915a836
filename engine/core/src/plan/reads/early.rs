//! The threads that make one provider's refreshes ahead of the walk.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{Builder, Scope};

use super::slots::{Priority, is_throttling};
use super::{Reads, Request};
use crate::graph::schedule::STACK_BYTES;
use crate::instance_op::InstanceOp;
use crate::locked;

/// There is one reader at first. Each starts another while the provider's limit is above their number.
///
/// An early read that fails does not count: the walk reads that object again in its turn, when all
/// that it depends on has run. Unless the cloud was throttling, the rest then wait for the walk too,
/// so that bad credentials do not double the calls.
pub struct EarlyReaders<'s, I> {
    reads: &'s Reads,
    refreshes: Mutex<I>,
    started: AtomicUsize,
    has_failed: AtomicBool,
}

impl<'s, 'a: 's, I: Iterator<Item = (InstanceOp<'a>, Request)> + Send + 's> EarlyReaders<'s, I> {
    pub fn start(reads: &'s Reads, scope: &'s Scope<'s, '_>, refreshes: I) {
        let readers = Self {
            reads,
            refreshes: Mutex::new(refreshes),
            started: AtomicUsize::new(0),
            has_failed: AtomicBool::new(false),
        };
        Arc::new(readers).add_reader(scope, 1);
    }

    fn add_reader(self: &Arc<Self>, scope: &'s Scope<'s, '_>, most: usize) {
        let one_more = |started| (started < most).then_some(started + 1);
        if self.started.fetch_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_ok() {
            let readers = self.clone();
            let thread = Builder::new().stack_size(STACK_BYTES);
            // Without this thread, another reader or the walk makes the reads.
            _ = thread.spawn_scoped(scope, move || readers.read_all(scope));
        }
    }

    fn next_refresh(&self) -> Option<(InstanceOp<'a>, Request)> {
        let has_begun =
            |op: &InstanceOp| locked(&self.reads.answers).contains_key(&op.object_address);
        locked(&self.refreshes).find(|(op, _)| !has_begun(op))
    }

    fn read_all(self: &Arc<Self>, scope: &'s Scope<'s, '_>) {
        while let Some((op, request)) = self.next_refresh() {
            let slot = self.reads.slots.take(&op, Priority::Early);
            let stops = [&self.reads.is_finished, &self.has_failed];
            if op.control.is_stopping() || stops.iter().any(|it| it.load(Ordering::Relaxed)) {
                return;
            }
            let Some(pending) = self.reads.claim(&op.object_address) else { continue };
            self.add_reader(scope, slot.allowed);
            let result = catch_unwind(AssertUnwindSafe(|| self.reads.read(slot, &op, &request)));
            let result = result.unwrap_or(Err(Vec::new()));
            if result.as_ref().is_err_and(|errors| !is_throttling(errors)) {
                self.has_failed.store(true, Ordering::Relaxed);
            }
            _ = pending.set(result.ok());
        }
    }
}
