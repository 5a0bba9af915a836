//! Saves the state while an apply runs, and sees that none is lost.

use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use sluice_core::{Control, Ledger, Outcome};
use sluice_state::{State, Store, write_whole};
use sluice_syntax::Diagnostic;

use crate::session::setting;

const TICK: Duration = Duration::from_millis(100);
const RESCUE_FILE: &str = "errored.tfstate";

/// Each write to a remote backend may leave a version behind.
pub fn interval(backend: &str) -> Duration {
    let asked = setting("TF_STATE_PERSIST_INTERVAL").and_then(|it| it.parse().ok());
    Duration::from_secs(asked.unwrap_or(if backend == "local" { 0 } else { 20 }))
}

pub fn keep(
    store: &mut Store,
    ledger: &Ledger,
    control: &Control,
    interval: Duration,
    work: impl FnOnce() -> Outcome,
) -> Outcome {
    let outcome = std::thread::scope(|scope| {
        let ((_alive, ended), store) = (channel::<()>(), &mut *store);
        scope.spawn(move || {
            let mut next = Instant::now() + interval;
            while ended.recv_timeout(TICK) == Err(RecvTimeoutError::Timeout) {
                let start = Instant::now();
                if ledger.has_news() && (start >= next || control.is_stopping()) {
                    // If it fails, the next one or the last may not.
                    _ = store.save(ledger.snapshot());
                    next = start + interval.max(start.elapsed() * 10);
                }
            }
        });
        work()
    });
    let errors =
        [save(store, ledger.snapshot()), outcome].into_iter().filter_map(Result::err).flatten();
    Some(Vec::from_iter(errors)).filter(|it| !it.is_empty()).map_or(Ok(()), Err)
}

/// What the backend refuses goes to a file, and what the disk refuses goes to the terminal.
pub fn save(store: &mut Store, state: State) -> Outcome {
    let Err(error) = store.save(state.clone()) else { return Ok(()) };
    let bytes = store.rescue(state)?;
    let place = match write_whole(Path::new(RESCUE_FILE), &bytes) {
        Ok(()) => format!("The state is in {RESCUE_FILE}."),
        Err(why) => {
            _ = std::io::Write::write_all(
                &mut std::io::stderr(),
                &[b"\n", &bytes[..], b"\n"].concat(),
            );
            format!(
                "{RESCUE_FILE} cannot be written either: {why}. The state is printed above: copy it into that file."
            )
        }
    };
    let detail = format!(
        "{place} Before any other apply, store it with:\n\n    sluice engine state push {RESCUE_FILE}"
    );
    Err(vec![error, Diagnostic::error("Failed to persist state to backend", detail)])
}
