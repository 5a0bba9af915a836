//! Everything that a plan reads from its providers: refreshes, imports and data sources.
//!
//! A refresh needs only the provider and the stored object, so it can be made early, before the walk
//! reaches its resource. Each answer is kept until the full plan takes it, so nothing is read twice.

mod early;
mod limit;
mod slots;

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};
use sluice_engine_eval::Diagnostics;
use sluice_engine_provider::{ImportTarget, Provider};
use sluice_engine_state::{ObjectAddress, StateObject};
use sluice_engine_value::Value;

pub use self::early::EarlyReaders;
use self::slots::{Priority, Slot, Slots, is_throttling};
use crate::instance_op::InstanceOp;
use crate::object::InstanceObject;
use crate::{EngineResult, locked};

/// The most reads in flight for one provider, unless `-parallelism` is given.
pub const MOST_READS: usize = 64;
const RETRIES_IF_THROTTLED: usize = 5;

/// What is to be read.
#[derive(Clone, PartialEq)]
pub enum Request {
    /// `previous_type` is set if the object was moved from another resource type.
    Refresh {
        record: Arc<StateObject>,
        previous_type: Option<String>,
    },
    Import(ImportTarget),
    Data {
        config: Value,
    },
}

#[derive(Clone)]
pub struct Found {
    /// For a refresh, the stored object in the provider's current schema.
    pub upgraded: Option<InstanceObject>,
    /// `None` if a refresh finds that the object is gone.
    pub current: Option<InstanceObject>,
}

struct Answer {
    request: Request,
    /// A provider whose settings change is started again, and its earlier answers do not count.
    provider: Weak<dyn Provider>,
    found: Found,
    warnings: Diagnostics,
}

/// Set when the read has ended, to `None` if it failed.
type PendingAnswer = Arc<OnceLock<Option<Answer>>>;

pub struct Reads {
    slots: Slots,
    /// An object is in here once its read has begun. It has `None` if no answer is kept.
    answers: Mutex<HashMap<ObjectAddress, Option<PendingAnswer>>>,
    refreshed: AtomicUsize,
    is_finished: AtomicBool,
}

impl Request {
    fn send(&self, op: &InstanceOp) -> EngineResult<Found> {
        let only = |object| Found { upgraded: None, current: Some(object) };
        match self {
            Self::Refresh { record, previous_type } => {
                let upgraded = op.upgrade(record, previous_type.as_deref())?;
                Ok(Found { current: op.refresh(&upgraded)?, upgraded: Some(upgraded) })
            }
            Self::Import(target) => op.import(target).map(only),
            Self::Data { config } => op.read_data(config).map(only),
        }
    }
}

impl Reads {
    /// Each provider starts with `first` reads in flight, and never gets more than `most`.
    pub fn new(first: usize, most: usize) -> Self {
        Self {
            slots: Slots::new(first, most),
            answers: Mutex::default(),
            refreshed: AtomicUsize::new(0),
            is_finished: AtomicBool::new(false),
        }
    }

    /// How many objects have been refreshed, apart from those of the built-in provider.
    pub fn refreshed(&self) -> usize {
        self.refreshed.load(Ordering::Relaxed)
    }

    /// Begins no more early reads.
    pub fn finish(&self) {
        self.is_finished.store(true, Ordering::Relaxed);
    }

    /// Takes the answer that is kept, or else reads now. `keeps_answer` leaves it for a later walk.
    pub fn get(
        &self,
        op: &InstanceOp,
        request: Request,
        keeps_answer: bool,
    ) -> EngineResult<Found> {
        let earlier = locked(&self.answers).insert(op.object_address.clone(), None).flatten();
        let fits = |pending: &PendingAnswer| {
            pending.wait().as_ref().is_some_and(|answer| {
                answer.request == request && answer.provider.ptr_eq(&Arc::downgrade(&op.provider))
            })
        };
        let pending = match earlier.filter(fits) {
            Some(pending) => pending,
            None => Arc::new(Some(self.read_now(op, &request)?).into()),
        };
        let answer = pending.wait().as_ref().expect("only an answer that fits is taken");
        answer.warnings.iter().for_each(|warning| op.control.warn(warning.clone()));
        let found = answer.found.clone();
        if keeps_answer {
            locked(&self.answers).insert(op.object_address.clone(), Some(pending));
        }
        Ok(found)
    }

    fn read_now(&self, op: &InstanceOp, request: &Request) -> EngineResult<Answer> {
        let waits = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(200))
            .with_max_times(RETRIES_IF_THROTTLED)
            .with_jitter();
        (|| self.read(self.slots.take(op, Priority::Awaited), op, request))
            .retry(waits)
            .sleep(std::thread::sleep)
            .when(|errors| is_throttling(errors) && !op.control.is_stopping())
            .call()
    }

    fn read(&self, slot: Slot, op: &InstanceOp, request: &Request) -> EngineResult<Answer> {
        let control = op.control.with_own_warnings();
        let found = slot.read(|| request.send(&InstanceOp { control: &control, ..op.clone() }))?;
        if found.upgraded.is_some() && !op.address.source.is_built_in() {
            self.refreshed.fetch_add(1, Ordering::Relaxed);
        }
        Ok(Answer {
            request: request.clone(),
            provider: Arc::downgrade(&op.provider),
            found,
            warnings: control.take_warnings(),
        })
    }

    /// Returns `None` if the walk has begun this read meanwhile.
    fn claim(&self, object_address: &ObjectAddress) -> Option<PendingAnswer> {
        let mut answers = locked(&self.answers);
        if answers.contains_key(object_address) {
            return None;
        }
        let pending = PendingAnswer::default();
        answers.insert(object_address.clone(), Some(pending.clone()));
        Some(pending)
    }
}
