//! The files through which a worker gets a quick preview, and keeps the plan memory.
//!
//! A file that cannot be read or written costs only the preview, so it fails no command.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use sluice_engine_core::{
    FEWEST_OBJECTS_FOR_PREVIEW, LoadedProject, Plan, PlanMemory, PreviewWatcher, VariableValues,
};
use sluice_engine_state::write_atomically;

use crate::session::setting;

/// The variable that names the file of the plan memory. `plan` and `apply` read it, and write it anew.
pub const MEMORY_FILE: &str = "SLUICE_ENGINE_MEMORY";
/// The variable that names the file in which `plan` puts the JSON of its quick preview.
pub const PREVIEW_FILE: &str = "SLUICE_ENGINE_PREVIEW";
/// The variable that names a file in which `plan` keeps two numbers: how many objects it has
/// refreshed, and how many there are.
pub const PROGRESS_FILE: &str = "SLUICE_ENGINE_PROGRESS";
/// If this variable is set, a project of any size gets a preview and a memory. It is for tests.
const ALWAYS: &str = "SLUICE_ENGINE_ALWAYS_PREVIEW";

pub fn load_memory() -> Option<Arc<PlanMemory>> {
    let stored = std::fs::read(setting(MEMORY_FILE)?).unwrap_or_default();
    Some(PlanMemory::decode(&stored).into())
}

pub fn save_memory<const N: usize>(digests: &[[u8; N]]) {
    let is_of_use = digests.len() >= FEWEST_OBJECTS_FOR_PREVIEW || setting(ALWAYS).is_some();
    if let Some(path) = setting(MEMORY_FILE).filter(|_| is_of_use) {
        _ = write_atomically(path.as_ref(), digests.as_flattened());
    }
}

pub struct PreviewFiles<'a> {
    project: &'a LoadedProject,
    given: &'a VariableValues,
    preview: PathBuf,
    progress: Option<PathBuf>,
    is_always_wanted: bool,
    last_refreshed: AtomicUsize,
}

impl<'a> PreviewFiles<'a> {
    /// `None` if nobody wants a preview, or if it would put an encrypted plan on the disk in clear.
    pub fn wanted(project: &'a LoadedProject, given: &'a VariableValues) -> Option<Self> {
        Some(Self {
            project,
            given,
            preview: setting(PREVIEW_FILE).filter(|_| !project.encryption.plan.encrypts())?.into(),
            progress: setting(PROGRESS_FILE).map(Into::into),
            is_always_wanted: setting(ALWAYS).is_some(),
            last_refreshed: AtomicUsize::new(usize::MAX),
        })
    }
}

impl PreviewWatcher for PreviewFiles<'_> {
    fn always_wants_preview(&self) -> bool {
        self.is_always_wanted
    }

    fn preview(&self, plan: &Plan) {
        if let Ok(json) = sluice_engine_show::plan_json(plan, self.project, self.given) {
            _ = write_atomically(&self.preview, json.0.as_bytes());
        }
    }

    fn progress(&self, refreshed: usize, total: usize) {
        let has_changed = self.last_refreshed.swap(refreshed, Ordering::Relaxed) != refreshed;
        if let Some(path) = self.progress.as_ref().filter(|_| has_changed) {
            _ = write_atomically(path, format!("{refreshed} {total}").as_bytes());
        }
    }
}
