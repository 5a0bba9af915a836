//! A run's directory.
//!
//! A plan can hold absolute paths. So every run that plans or applies a project has the id of its
//! state, and they take turns on one worker. Any other run has its own.
//!
//! ```text
//! runs/ID/work/repo/NAME  the checkout  \
//! runs/ID/work/home    $HOME             } all that the run may write
//! runs/ID/work/plan    the saved plan   /
//! runs/ID/work.tfrc    the engine's CLI configuration, which the run may read
//! runs/ID/work.bin     the stand-in through which a workflow calls the engine, likewise
//! runs/ID/identity     tokens for the clouds, of which a step may read those of its scope
//! runs/ID/git          the commit of a working tree, whose objects the run may read
//! runs/ID/former*      the same for the default branch's side of a switchover
//! runs/ID/log          and the other files of the worker's own, which the run cannot open
//! ```

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use uuid::Uuid;

/// A run's directory, which is locked while in use so that workers may share a data directory.
pub struct RunDir {
    path: PathBuf,
    _lock: File,
}

impl RunDir {
    /// Locks and returns the run directories whose worker is gone.
    pub fn all_abandoned(home: &Path) -> io::Result<Vec<Self>> {
        Ok(fs::read_dir(home.join("runs"))?
            .filter_map(|entry| Self::lock(entry.ok()?.path()))
            .collect())
    }

    fn lock(path: PathBuf) -> Option<Self> {
        let lock = File::open(&path).ok()?;
        lock.try_lock().ok()?;
        // The last run may have moved the directory aside meanwhile, and the next made a new one.
        let is_current = lock.metadata().ok()?.ino() == fs::metadata(&path).ok()?.ino();
        is_current.then_some(Self { path, _lock: lock })
    }

    /// Creates and locks the directory. Returns `None` if another run with this id still has it.
    pub async fn create(home: &Path, id: Uuid) -> io::Result<Option<Self>> {
        let path = home.join("runs").join(id.to_string());
        for _ in 0..50 {
            match fs::create_dir(&path) {
                Ok(()) => return Ok(Self::lock(path)),
                Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error),
                Err(_) => match Self::lock(path.clone()).filter(|dir| !dir.journal().exists()) {
                    Some(abandoned) => abandoned.remove().await,
                    None => tokio::time::sleep(Duration::from_millis(100)).await,
                },
            }
        }
        Ok(None)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn work(&self) -> PathBuf {
        self.path.join("work")
    }

    pub fn log(&self) -> PathBuf {
        self.path.join("log")
    }

    pub fn progress(&self) -> PathBuf {
        self.path.join("created")
    }

    pub fn journal(&self) -> PathBuf {
        self.path.join("journal.json")
    }

    /// The place for a second checkout, such as the default branch's side of a switchover.
    pub fn second_work(&self) -> PathBuf {
        self.path.join("former")
    }

    /// Whether a program still runs here: an engine saves its state after its worker has died.
    pub fn is_in_use(&self) -> bool {
        let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
        processes
            .filter_map(|process| fs::read_link(process.path().join("cwd")).ok())
            .any(|cwd| cwd.starts_with(&self.path))
    }

    /// Renames the directory so that its files are kept, and returns the new path.
    pub fn set_aside(self) -> PathBuf {
        let aside = self.path.with_file_name(format!("kept-{}", Uuid::new_v4()));
        fs::rename(&self.path, &aside).map_or(self.path, |()| aside)
    }

    pub async fn remove(self) {
        // The directory is renamed first, so that files which cannot be deleted block no later run.
        let aside = self.path.with_file_name(format!("removed-{}", Uuid::new_v4()));
        let removed = async {
            tokio::fs::rename(&self.path, &aside).await?;
            tokio::fs::remove_dir_all(&aside).await
        };
        if let Err(error) = removed.await {
            tracing::warn!(%error, dir = %aside.display(), "cannot remove a run's directory");
        }
    }
}
