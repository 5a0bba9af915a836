//! What an operation shares with its caller while it runs.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sluice_engine_eval::Diagnostics;
use sluice_engine_syntax::Diagnostic;

use crate::{PlanMemory, locked};

const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);

/// The caller's link to a running operation: its parallelism, its stop flag, its progress lines and
/// its warnings.
pub struct OperationControl {
    pub parallelism: usize,
    /// Set if the caller keeps a memory for quick previews.
    pub memory: Option<Arc<PlanMemory>>,
    stop: &'static AtomicBool,
    report_progress: fn(&str),
    warnings: Mutex<Diagnostics>,
    busy: Arc<Mutex<SlowWork>>,
}

/// The slow work under way, by address: its verb, its start, and when to report it next.
type SlowWork = BTreeMap<String, (&'static str, Instant, Duration)>;

fn elapsed(since: Instant) -> String {
    match since.elapsed().as_secs() {
        seconds @ ..60 => format!("{seconds}s"),
        seconds => format!("{}m{}s", seconds / 60, seconds % 60),
    }
}

impl OperationControl {
    /// Once `stop` is set, no new work starts, and providers are asked to stop theirs.
    pub fn new(parallelism: usize, stop: &'static AtomicBool, report_progress: fn(&str)) -> Self {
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

    pub(crate) fn report_progress(&self, line: &str) {
        (self.report_progress)(line);
    }

    pub(crate) fn warn(&self, warning: Diagnostic) {
        locked(&self.warnings).push(warning.with_severity(sluice_engine_syntax::Severity::Warning));
    }

    pub fn take_warnings(&self) -> Diagnostics {
        std::mem::take(&mut locked(&self.warnings))
    }

    /// Runs `work` with periodic "Still ..." lines. Returns its result, and its duration as text.
    pub(crate) fn timed<T>(
        &self,
        subject: String,
        doing: &'static str,
        work: impl FnOnce() -> T,
    ) -> (T, String) {
        let start = Instant::now();
        locked(&self.busy).insert(subject.clone(), (doing, start, PROGRESS_INTERVAL));
        let result = work();
        locked(&self.busy).remove(&subject);
        (result, elapsed(start))
    }

    pub(crate) fn report_slow_work(&self) {
        for (subject, (doing, since, next)) in locked(&self.busy).iter_mut() {
            if since.elapsed() >= *next {
                *next += PROGRESS_INTERVAL;
                self.report_progress(&format!(
                    "{subject}: Still {doing}... [{} elapsed]",
                    elapsed(*since)
                ));
            }
        }
    }
}
