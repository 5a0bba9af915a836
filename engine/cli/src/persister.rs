//! Persists the state while an apply runs, and rescues a state that the backend refuses.

use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use sluice_engine_core::{EngineResult, OperationControl, WorkingState};
use sluice_engine_state::{Retries, State, StateStore, write_atomically};
use sluice_engine_syntax::Diagnostic;

use crate::session::setting;
use crate::terminal::print_message;

const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The time between two checks of the lock, and the least time before a failed write is tried
/// again.
const CHECK_INTERVAL: Duration = Duration::from_secs(3);
const RESCUE_FILE: &str = "errored.tfstate";

/// The time between two snapshots. It is longer for a remote backend, where each write may leave a
/// version behind.
pub fn interval(backend: &str) -> Duration {
    let asked = setting("TF_STATE_PERSIST_INTERVAL").and_then(|seconds| seconds.parse().ok());
    Duration::from_secs(asked.unwrap_or(if backend == "local" { 0 } else { 20 }))
}

pub fn retries() -> Retries {
    let asked = setting("SLUICE_STATE_RETRY_SECONDS").and_then(|seconds| seconds.parse().ok());
    Retries {
        limit: asked.map_or(Retries::default().limit, Duration::from_secs),
        on_retry: print_message,
    }
}

/// Runs `work` while another thread saves snapshots of the working state and keeps the lock. The
/// final state is saved whether or not `work` succeeds.
pub fn persist_during(
    store: &mut StateStore,
    working_state: &WorkingState,
    control: &OperationControl,
    interval: Duration,
    work: impl FnOnce() -> EngineResult,
) -> EngineResult {
    let outcome = std::thread::scope(|scope| {
        let (_alive, ended) = channel::<()>();
        let store = &mut *store;
        scope.spawn(move || {
            let mut next = Instant::now() + interval;
            let mut last_checked = Instant::now();
            while ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let start = Instant::now();
                let is_check_due = last_checked.elapsed() >= CHECK_INTERVAL;
                let is_due = if store.has_failed_write() {
                    is_check_due
                } else {
                    working_state.has_unsaved_changes() && (start >= next || control.is_stopping())
                };
                if is_due {
                    store.checkpoint(working_state.snapshot());
                    next = start + interval.max(start.elapsed() * 10);
                } else if is_check_due {
                    store.keep_lock();
                }
                if store.has_lost_lock() {
                    print_message("The state's lock is lost, so nothing more is begun.");
                    return control.stop();
                }
                if is_check_due || store.has_failed_write() && is_due {
                    last_checked = Instant::now();
                }
            }
        });
        work()
    });
    let errors = [save(store, working_state.snapshot()), outcome]
        .into_iter()
        .filter_map(Result::err)
        .flatten();
    let errors = Vec::from_iter(errors);
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

/// Saves `state`. If the backend refuses it, it goes to `errored.tfstate`, and if the disk refuses
/// that too, to the terminal.
pub fn save(store: &mut StateStore, state: State) -> EngineResult {
    let Err(error) = store.save(state.clone()) else { return Ok(()) };
    let bytes = store.rescue(state)?;
    let location = match write_atomically(Path::new(RESCUE_FILE), &bytes) {
        Ok(()) => format!("The state is in {RESCUE_FILE}."),
        Err(why) => {
            _ = std::io::Write::write_all(
                &mut std::io::stderr(),
                &[b"\n", &bytes[..], b"\n"].concat(),
            );
            format!(
                "{RESCUE_FILE} cannot be written either: {why}. The state is printed above: \
                 copy it into that file."
            )
        }
    };
    let detail = if store.has_foreign_write() {
        format!(
            "{location} The stored state is someone else's, and is left as it is. Before any \
             other apply, compare the two, and import what only {RESCUE_FILE} has."
        )
    } else {
        format!(
            "{location} Before any other apply, store it with:\n\n    sluice engine state push \
             {RESCUE_FILE}"
        )
    };
    Err(vec![error, Diagnostic::error("Failed to persist state to backend", detail)])
}
