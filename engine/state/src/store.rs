//! One workspace's state: locked, read, decrypted, and stored again.

use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use sluice_syntax::Diagnostic;

use crate::backend::Backend;
use crate::encryption::Cipher;
use crate::{LockInfo, Result, State};
use sluice_net::{Failure, explain};

const BETWEEN_TRIES: Duration = Duration::from_secs(1);

pub struct Store {
    backend: Box<dyn Backend>,
    cipher: Cipher,
    /// As it was last read or written.
    known: Option<State>,
    /// It was read by a fallback method.
    must_rewrite: bool,
    held: Option<LockInfo>,
}

fn failed(summary: &str, next: &str) -> impl Fn(Failure) -> Diagnostic {
    move |why| Diagnostic::error(summary, format!("{}.\n\n{next}", explain(&*why)))
}

const CHECK_BACKEND: &str = "Check the backend's settings and credentials, and try again.";

impl Store {
    pub fn new(backend: Box<dyn Backend>, cipher: Cipher) -> Self {
        Self { backend, cipher, known: None, must_rewrite: false, held: None }
    }

    /// Held until [`Self::unlock`], or until this is dropped.
    pub fn lock(&mut self, operation: &str, patience: Duration) -> Result<()> {
        const SUMMARY: &str = "Error acquiring the state lock";
        let (mut info, start) = (LockInfo::new(operation), Instant::now());
        while let Some(holder) =
            self.backend.lock(&mut info).map_err(failed(SUMMARY, CHECK_BACKEND))?
        {
            if start.elapsed() >= patience {
                let detail = match &*holder.id {
                    "" => "Another run holds it. Wait for that to end.".to_owned(),
                    id => format!(
                        "{holder}\n\nWait for that run to end. If it has died, run force-unlock {id}"
                    ),
                };
                return Err(Diagnostic::error(SUMMARY, detail));
            }
            std::thread::sleep(BETWEEN_TRIES);
        }
        self.held = Some(info);
        Ok(())
    }

    pub fn unlock(&mut self) -> Result<()> {
        let Some(info) = self.held.take() else { return Ok(()) };
        let next = format!("Once the backend answers, run force-unlock {}", info.id);
        self.backend.unlock(&info).map_err(failed("Error releasing the state lock", &next))
    }

    pub fn force_unlock(&mut self, id: &str) -> Result<()> {
        let info = LockInfo { id: id.to_owned(), ..LockInfo::new("") };
        let next = "A plan's error names the lock that is held now.";
        self.backend.unlock(&info).map_err(failed("Failed to unlock state", next))
    }

    /// The file, decrypted.
    pub fn pull(&mut self) -> Result<Option<Vec<u8>>> {
        let stored = self.backend.read().map_err(failed("Failed to load state", CHECK_BACKEND))?;
        let Some(stored) = stored.filter(|it| !it.is_empty()) else { return Ok(None) };
        let (plain, is_fallback) = self.cipher.open(stored)?;
        self.must_rewrite = is_fallback;
        Ok(Some(plain))
    }

    pub fn read(&mut self) -> Result<Option<State>> {
        self.known = self.pull()?.map(|bytes| State::decode(&bytes)).transpose()?;
        Ok(self.known.clone())
    }

    /// `state`, with the lineage and the serial that follow on what was read.
    fn successor(&self, mut state: State) -> State {
        (state.lineage, state.serial) = match &self.known {
            Some(known) => (known.lineage.clone(), known.serial + 1),
            None => (uuid::Uuid::new_v4().to_string(), 1),
        };
        state
    }

    /// Stores nothing if nothing has changed.
    pub fn save(&mut self, state: State) -> Result<()> {
        let is_same = self.known.as_ref().is_some_and(|known| {
            (&known.outputs, &known.objects, &known.checks)
                == (&state.outputs, &state.objects, &state.checks)
        });
        if is_same && !self.must_rewrite { Ok(()) } else { self.put(self.successor(state)) }
    }

    /// With its own lineage and serial.
    pub fn put(&mut self, state: State) -> Result<()> {
        let sealed = self.cipher.seal_state(&state)?;
        let written = self.backend.write(sealed, self.held.as_ref());
        written.map_err(failed("Failed to save state", CHECK_BACKEND))?;
        (self.known, self.must_rewrite) = (Some(state), false);
        Ok(())
    }

    /// What [`Self::save`] would have stored, for `state push`. A write that seemed to fail may
    /// have gone through, so its serial is passed over.
    pub fn rescue(&self, state: State) -> Result<Vec<u8>> {
        let mut state = self.successor(state);
        state.serial += 1;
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

impl Drop for Store {
    fn drop(&mut self) {
        _ = self.unlock();
    }
}

/// Leaves either the old file or the new one. Only its owner can read it.
pub fn write_whole(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let dir = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut file = tempfile::NamedTempFile::new_in(dir)?;
    file.write_all(bytes)?;
    file.persist(path).map(drop).map_err(|it| it.error)
}
