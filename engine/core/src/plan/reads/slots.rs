//! Waiting until a provider's limit has room for one more read.

use std::collections::HashMap;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Instant;

use sluice_engine_module::ProviderSource;
use sluice_engine_syntax::Diagnostic;

use super::limit::{ReadLimit, Ticket};
use crate::instance_op::InstanceOp;
use crate::{EngineResult, locked};

/// What the large clouds' errors say when they throttle, in lower case.
const THROTTLING: [&str; 11] = [
    "throttlingexception",
    "throttling:",
    "throttled",
    "rate exceeded",
    "rate limit",
    "ratelimitexceeded",
    "requestlimitexceeded",
    "too many requests",
    "toomanyrequests",
    "slowdown",
    "error 429",
];

pub fn is_throttling(errors: &[Diagnostic]) -> bool {
    errors.iter().any(|error| {
        let text = format!("{} {}", error.summary, error.detail).to_lowercase();
        THROTTLING.iter().any(|phrase| text.contains(phrase))
    })
}

#[derive(Clone, Copy, PartialEq)]
pub enum Priority {
    /// The walk waits for this read, so it goes first.
    Awaited,
    Early,
}

struct ProviderSlots {
    limit: ReadLimit,
    /// How many awaited reads have no slot yet.
    awaited: usize,
}

/// The aliases of a provider share one limit, since they often share a quota.
pub struct Slots {
    first: usize,
    most: usize,
    by_provider: Mutex<HashMap<ProviderSource, ProviderSlots>>,
    freed: Condvar,
}

/// The right to make one read. Dropping it frees the slot.
pub struct Slot<'s> {
    slots: &'s Slots,
    source: ProviderSource,
    ticket: Option<Ticket>,
    /// The provider's limit when this slot was taken.
    pub allowed: usize,
}

impl Slots {
    pub fn new(first: usize, most: usize) -> Self {
        Self { first, most, by_provider: Mutex::default(), freed: Condvar::new() }
    }

    pub fn take(&self, op: &InstanceOp, priority: Priority) -> Slot<'_> {
        let (source, is_awaited) = (&op.address.source, priority == Priority::Awaited);
        let new = || ProviderSlots { limit: ReadLimit::new(self.first, self.most), awaited: 0 };
        let mut all = locked(&self.by_provider);
        all.entry(source.clone()).or_insert_with(new).awaited += usize::from(is_awaited);
        let must_wait = |all: &mut HashMap<_, ProviderSlots>| {
            !all[source].limit.has_room() || (!is_awaited && all[source].awaited > 0)
        };
        let mut all = self.freed.wait_while(all, must_wait).unwrap_or_else(PoisonError::into_inner);
        let own = all.entry(source.clone()).or_insert_with(new);
        own.awaited -= usize::from(is_awaited);
        let ticket =
            own.limit.begin(op.object_address.instance.resource.kind.clone(), Instant::now());
        if is_awaited && own.limit.has_room() {
            self.freed.notify_all();
        }
        Slot {
            slots: self,
            source: source.clone(),
            ticket: Some(ticket),
            allowed: own.limit.allowed(),
        }
    }
}

impl Slot<'_> {
    /// Makes the read, and tells the limit how it went.
    pub fn read<T>(mut self, read: impl FnOnce() -> EngineResult<T>) -> EngineResult<T> {
        let result = read();
        match &result {
            Ok(_) => self.free(|limit, ticket| limit.end(ticket, Instant::now())),
            Err(errors) if is_throttling(errors) => self.free(ReadLimit::end_throttled),
            Err(_) => {}
        }
        result
    }

    fn free(&mut self, end: impl FnOnce(&mut ReadLimit, Ticket)) {
        let Some(ticket) = self.ticket.take() else { return };
        if let Some(own) = locked(&self.slots.by_provider).get_mut(&self.source) {
            end(&mut own.limit, ticket);
        }
        self.slots.freed.notify_all();
    }
}

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        self.free(ReadLimit::abandon);
    }
}
