//! One workspace's state: locked, read, decrypted, and stored again.

use std::time::{Duration, Instant};

use sluice_engine_syntax::Diagnostic;

use crate::backend::{Backend, NotHeld};
use crate::encryption::Cipher;
use crate::retry::AttemptError;
use crate::{LockInfo, Result, Retries, State};
use sluice_net::{Failure, explain};

const LOCK_POLL_INTERVAL: Duration = Duration::from_secs(1);
/// The retry limit for a write whose state is safe in a file, and for an unlock after a write has
/// used up its time.
const SHORT_RETRY_LIMIT: Duration = Duration::from_secs(8);

/// Reads and writes one workspace's state through a backend, with its lock, its encryption and its
/// serial.
pub struct StateStore {
    backend: Box<dyn Backend>,
    cipher: Cipher,
    /// The state as it was last read or written.
    known: Option<State>,
    /// The state was decrypted by a fallback method, so it is written again even if it is
    /// unchanged.
    must_rewrite: bool,
    held: Option<LockInfo>,
    retries: Retries,
    /// False if the stored state could not be read. Only a forced push goes on from there.
    has_read: bool,
    /// The size of the last read or write, in bytes.
    size: usize,
    /// The writes since `known` that seemed to fail. Any of them may have taken effect.
    unconfirmed: Vec<State>,
    /// A call has failed, so the lock may have been lost, and someone else may have written.
    must_verify: bool,
    /// The serial of a state that someone else has stored meanwhile. That state is never
    /// overwritten.
    foreign_serial: Option<u64>,
    /// Someone has released the lock by force, so nothing more is written.
    has_lost_lock: bool,
}

fn has_same_content(a: &State, b: &State) -> bool {
    (&a.outputs, &a.objects, &a.checks) == (&b.outputs, &b.objects, &b.checks)
}

/// Whether `stored` is the state `ours`. Bytes are not compared, since a service may reformat the
/// JSON.
fn is_copy_of(stored: &State, ours: &State) -> bool {
    (stored.serial, &stored.lineage) == (ours.serial, &ours.lineage)
        && State::decode(&ours.encode()).is_ok_and(|ours| ours.encode() == stored.encode())
}

fn foreign_write(serial: u64) -> AttemptError {
    AttemptError::Permanent(
        format!("someone else has stored a state meanwhile, with the serial {serial}").into(),
    )
}

fn failed(summary: &str, next: &str) -> impl Fn(Failure) -> Diagnostic {
    move |why| Diagnostic::error(summary, format!("{}.\n\n{next}", explain(&*why)))
}

const CHECK_BACKEND: &str = "Check the backend's settings and credentials, and try again.";

impl StateStore {
    pub fn new(backend: Box<dyn Backend>, cipher: Cipher) -> Self {
        Self {
            backend,
            cipher,
            known: None,
            must_rewrite: false,
            held: None,
            retries: Retries::default(),
            has_read: false,
            size: 0,
            unconfirmed: Vec::new(),
            must_verify: false,
            foreign_serial: None,
            has_lost_lock: false,
        }
    }

    pub fn with_retries(mut self, retries: Retries) -> Self {
        self.retries = retries;
        self
    }

    /// Takes the lock, and holds it until [`Self::unlock`] or until the store is dropped.
    pub fn lock(&mut self, operation: &str, lock_timeout: Duration) -> Result<()> {
        const SUMMARY: &str = "Error acquiring the state lock";
        let mut info = LockInfo::new(operation);
        let start = Instant::now();
        let next = format!(
            "{CHECK_BACKEND} If the backend took the lock all the same, run force-unlock {}",
            info.id
        );
        while let Some(holder) = self.backend.lock(&mut info).map_err(failed(SUMMARY, &next))? {
            if start.elapsed() >= lock_timeout {
                let detail = match &*holder.id {
                    "" => "Another run holds it. Wait for that to end.".to_owned(),
                    id => format!(
                        "{holder}\n\nWait for that run to end. If it has died, run force-unlock \
                         {id}"
                    ),
                };
                return Err(Diagnostic::error(SUMMARY, detail));
            }
            std::thread::sleep(LOCK_POLL_INTERVAL);
        }
        self.held = Some(info);
        Ok(())
    }

    pub fn unlock(&mut self) -> Result<()> {
        let Some(info) = self.held.take() else { return Ok(()) };
        let next = format!("Once the backend answers, run force-unlock {}", info.id);
        let retries = if self.has_failed_write() {
            self.retries.at_most(SHORT_RETRY_LIMIT)
        } else {
            self.retries
        };
        self.backend.set_timeout(Some(self.retries.timeout(0)));
        if self.has_lost_lock {
            // A lock in two parts may have lost only one. No backend releases another's lock.
            _ = self.backend.unlock(&info);
            self.backend.set_timeout(None);
            return Ok(());
        }
        let unlocked =
            retries.run("release the state lock", |is_first| match self.backend.unlock(&info) {
                // An earlier attempt took effect, and only its response was lost.
                Err(why) if why.is::<NotHeld>() && !is_first => Ok(()),
                Err(why) if why.is::<NotHeld>() || !self.backend.is_remote() => {
                    Err(AttemptError::Permanent(why))
                }
                unlocked => unlocked.map_err(AttemptError::Transient),
            });
        self.backend.set_timeout(None);
        unlocked.map_err(failed("Error releasing the state lock", &next))
    }

    /// Takes the lock again if it has ended with a connection, and notes if someone has released it.
    /// A long apply should call this often.
    pub fn keep_lock(&mut self) {
        if self.held.is_some() {
            self.backend.set_timeout(Some(self.retries.timeout(0)));
            if self.backend.keep_lock().is_err() {
                self.must_verify = true;
                _ = self.backend.keep_lock();
            }
            _ = self.check_lock();
            self.backend.set_timeout(None);
        }
    }

    pub fn force_unlock(&mut self, id: &str) -> Result<()> {
        let info = LockInfo { id: id.to_owned(), ..LockInfo::new("") };
        let next = "A plan's error names the lock that is held now.";
        self.backend.unlock(&info).map_err(failed("Failed to unlock state", next))
    }

    /// The bytes of the state file, decrypted.
    pub fn pull(&mut self) -> Result<Option<Vec<u8>>> {
        let stored = self.backend.read().map_err(failed("Failed to load state", CHECK_BACKEND))?;
        let Some(stored) = stored.filter(|bytes| !bytes.is_empty()) else { return Ok(None) };
        self.size = stored.len();
        let (plain, is_fallback) = self.cipher.open(stored)?;
        self.must_rewrite = is_fallback;
        Ok(Some(plain))
    }

    pub fn read(&mut self) -> Result<Option<State>> {
        self.known = self.pull()?.map(|bytes| State::decode(&bytes)).transpose()?;
        self.has_read = true;
        Ok(self.known.clone())
    }

    /// Whether the latest write has failed.
    pub fn has_failed_write(&self) -> bool {
        !self.unconfirmed.is_empty()
    }

    pub fn has_lost_lock(&self) -> bool {
        self.has_lost_lock
    }

    pub fn has_foreign_write(&self) -> bool {
        self.foreign_serial.is_some()
    }

    /// Returns `state` with the lineage and the next serial. The serial of a write that seemed to
    /// fail is skipped, since GitLab refuses a serial that it has stored before.
    fn successor(&self, mut state: State) -> State {
        (state.lineage, state.serial) = match self.unconfirmed.last().or(self.known.as_ref()) {
            Some(last) => (last.lineage.clone(), last.serial + 1),
            None => (uuid::Uuid::new_v4().to_string(), 1),
        };
        state
    }

    /// Saves `state` unless it is unchanged, and keeps trying for as long as the retries allow.
    pub fn save(&mut self, state: State) -> Result<()> {
        let saved = self.retries.run("save the state", |_| self.try_save(&state));
        saved.map_err(failed("Failed to save state", CHECK_BACKEND))
    }

    /// Makes one attempt to save `state` in the middle of an apply. [`Self::has_failed_write`]
    /// tells whether it failed.
    pub fn checkpoint(&mut self, state: State) {
        _ = self.try_save(&state);
    }

    /// Stores `state` with its own lineage and serial, for `state push`.
    pub fn put(&mut self, state: State) -> Result<()> {
        let written = self.retries.at_most(SHORT_RETRY_LIMIT).run("save the state", |_| {
            let has_arrived = self.verify_stored_state()?;
            if has_arrived { Ok(()) } else { self.write(state.clone()) }
        });
        written.map_err(failed("Failed to save state", CHECK_BACKEND))
    }

    fn try_save(&mut self, state: &State) -> std::result::Result<(), AttemptError> {
        let is_stored = |store: &Self| {
            let is_same = store.known.as_ref().is_some_and(|known| has_same_content(known, state));
            is_same && !store.must_rewrite && !store.has_failed_write()
        };
        if is_stored(self) {
            return Ok(());
        }
        self.verify_stored_state()?;
        if is_stored(self) { Ok(()) } else { self.write(self.successor(state.clone())) }
    }

    fn write(&mut self, state: State) -> std::result::Result<(), AttemptError> {
        let sealed = self.cipher.seal_state(&state);
        let sealed =
            sealed.map_err(|error| AttemptError::Permanent(error.detail.clone().into()))?;
        self.size = self.size.max(sealed.len());
        self.backend.set_timeout(Some(self.retries.timeout(self.size)));
        let written =
            self.check_lock().and_then(|()| self.backend.write(sealed, self.held.as_ref()));
        self.backend.set_timeout(None);
        match written {
            Ok(()) => {
                self.known = Some(state);
                self.must_rewrite = false;
                self.has_read = true;
                self.unconfirmed.clear();
                Ok(())
            }
            Err(why) => {
                self.unconfirmed.push(state);
                self.must_verify = self.backend.is_remote();
                Err(if self.must_verify && !self.has_lost_lock {
                    AttemptError::Transient(why)
                } else {
                    AttemptError::Permanent(why)
                })
            }
        }
    }

    fn check_lock(&mut self) -> std::result::Result<(), Failure> {
        let Some(info) = &self.held else { return Ok(()) };
        self.has_lost_lock = self.has_lost_lock || !self.backend.holds_lock(info)?;
        if self.has_lost_lock {
            return Err(
                "someone has released this run's lock, so another run may be at work".into()
            );
        }
        Ok(())
    }

    /// After a failure, checks that the stored state is still this run's own. Returns true if the
    /// latest write took effect after all.
    fn verify_stored_state(&mut self) -> std::result::Result<bool, AttemptError> {
        if let Some(serial) = self.foreign_serial {
            return Err(foreign_write(serial));
        }
        if !self.must_verify {
            return Ok(false);
        }
        self.backend.set_timeout(Some(self.retries.timeout(self.size)));
        let stored = self.backend.read_back();
        self.backend.set_timeout(None);
        let stored = stored
            .map_err(AttemptError::Transient)?
            .filter(|bytes| !bytes.is_empty() && self.has_read);
        let open = |bytes| State::decode(&self.cipher.open(bytes)?.0);
        let stored = stored.map(open).transpose().map_err(|error| {
            AttemptError::Transient(
                format!("what is stored now cannot be read: {}", error.summary).into(),
            )
        })?;
        self.must_verify = false;
        let Some(stored) = stored else { return Ok(false) };
        if self.unconfirmed.last().is_some_and(|last| is_copy_of(&stored, last)) {
            self.known = self.unconfirmed.pop();
            self.must_rewrite = false;
            self.unconfirmed.clear();
            return Ok(true);
        }
        let is_ours =
            self.known.iter().chain(&self.unconfirmed).any(|ours| is_copy_of(&stored, ours));
        // OpenTofu's `init` stores an empty state where there is none.
        if is_ours || (self.known.is_none() && stored.is_empty()) {
            return Ok(false);
        }
        self.foreign_serial = Some(stored.serial);
        Err(foreign_write(stored.serial))
    }

    /// Encodes a state that [`Self::save`] could not store, for `state push`. If someone else has
    /// written meanwhile, it gets their serial, so that only a forced push replaces their state.
    pub fn rescue(&mut self, state: State) -> Result<Vec<u8>> {
        if self.has_lost_lock {
            _ = self.verify_stored_state();
        }
        let mut state = self.successor(state);
        if let Some(known) = self.known.as_ref().filter(|_| self.has_lost_lock) {
            // Whoever has the lock now may yet write, and a higher serial would outrank that.
            state.serial = known.serial + 1;
        }
        state.serial = self.foreign_serial.unwrap_or(state.serial);
        self.cipher.seal_state(&state)
    }

    pub fn workspaces(&mut self) -> Result<Vec<String>> {
        let mut names = self
            .backend
            .workspaces()
            .map_err(failed("Failed to list workspaces", CHECK_BACKEND))?;
        names.retain(|name| name != "default");
        names.sort();
        names.insert(0, "default".to_owned());
        Ok(names)
    }

    pub fn delete(&mut self) -> Result<()> {
        self.backend.delete().map_err(failed("Failed to delete the workspace", CHECK_BACKEND))
    }
}

impl Drop for StateStore {
    fn drop(&mut self) {
        _ = self.unlock();
    }
}
