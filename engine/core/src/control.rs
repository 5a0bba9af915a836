//! What an operation shares with its caller while it runs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sluice_engine_eval::Diagnostics;
use sluice_engine_state::ObjectAddress;
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::Value;

use crate::progress::id_of;
use crate::{Activity, EngineResult, PlanMemory, Progress, ProgressEvent, locked};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

/// The caller's link to a running operation: its parallelism, its stop flag, its progress lines and
/// its warnings.
pub struct OperationControl {
    pub parallelism: usize,
    /// Set if the caller keeps a memory for quick previews.
    pub memory: Option<Arc<PlanMemory>>,
    stop: &'static AtomicBool,
    report_progress: fn(&Progress),
    warnings: Mutex<Diagnostics>,
    busy: Arc<Mutex<SlowWork>>,
}

/// The work under way, by object: what it is, its start, and when to report it next.
type SlowWork = BTreeMap<ObjectAddress, (Activity, Instant, Duration)>;

impl OperationControl {
    /// Once `stop` is set, no new work starts, and providers are asked to stop theirs.
    pub fn new(
        parallelism: usize,
        stop: &'static AtomicBool,
        report_progress: fn(&Progress),
    ) -> Self {
        Self {
            parallelism,
            memory: None,
            stop,
            report_progress,
            warnings: Mutex::default(),
            busy: Arc::default(),
        }
    }

    /// The same link, for work whose warnings may never be shown.
    pub(crate) fn with_own_warnings(&self) -> Self {
        Self {
            memory: self.memory.clone(),
            warnings: Mutex::default(),
            busy: self.busy.clone(),
            ..*self
        }
    }

    pub fn stop(&self) {
        self.stop.store(true, Ordering::Relaxed);
    }

    pub fn is_stopping(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }

    /// `object` is the object's value with its marks, if it has one.
    pub(crate) fn report(
        &self,
        object_address: &ObjectAddress,
        event: ProgressEvent,
        object: Option<&Value>,
    ) {
        (self.report_progress)(&Progress { object_address, event, id: object.and_then(id_of) });
    }

    pub(crate) fn warn(&self, warning: Diagnostic) {
        locked(&self.warnings).push(warning.with_severity(sluice_engine_syntax::Severity::Warning));
    }

    pub fn take_warnings(&self) -> Diagnostics {
        std::mem::take(&mut locked(&self.warnings))
    }

    /// Runs `work`, and reports its start, its end, and now and then that it goes on. `before` and
    /// `after` give the object's value, with its marks.
    pub(crate) fn perform<T>(
        &self,
        object_address: &ObjectAddress,
        activity: Activity,
        before: Option<&Value>,
        work: impl FnOnce() -> EngineResult<T>,
        after: impl FnOnce(&T) -> Option<Value>,
    ) -> EngineResult<T> {
        self.report(object_address, ProgressEvent::Start(activity), before);
        let start = Instant::now();
        locked(&self.busy).insert(object_address.clone(), (activity, start, PROGRESS_INTERVAL));
        let result = work();
        locked(&self.busy).remove(object_address);
        let (event, object) = match &result {
            Ok(done) => (ProgressEvent::Complete(activity, start.elapsed()), after(done)),
            Err(_) => (ProgressEvent::Errored(activity, start.elapsed()), None),
        };
        self.report(object_address, event, object.as_ref());
        result
    }

    pub(crate) fn report_slow_work(&self) {
        for (object_address, (activity, since, next)) in locked(&self.busy).iter_mut() {
            if since.elapsed() >= *next {
                *next += PROGRESS_INTERVAL;
                self.report(object_address, ProgressEvent::Still(*activity, since.elapsed()), None);
            }
        }
    }
}
