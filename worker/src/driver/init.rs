//! `init`, and what it leaves on record: the backend, the state's key and the providers.

use std::path::PathBuf;

use sluice_config::initialised_state_key;
use sluice_model::discovery::Problem;
use sluice_model::project::{ProjectRef, local_state_path};
use sluice_model::state::StateKey;
use sluice_toolchain::Selected;

use super::Driver;
use crate::attempt::step::FinishedStep;
use crate::attempt::transcript::Stdout;
use crate::checkout::{BACKEND_FILE, LOCK_FILE};
use crate::error::Result;

/// The file that points the engine at a copy. Override files are read by name, and the last wins.
pub const OVERRIDE_FILE: &str = "zzz_sluice_override.tf";
const OVERRIDE: &str = "terraform {\n  backend \"local\" {}\n}\n";

/// An `init` that has ended.
pub struct Init<'a> {
    pub ran: FinishedStep<'a>,
    /// Whether the backend lacks the project's workspace, so that `init` ran in `default`.
    pub lacks_workspace: bool,
}

/// Which state `init` sets a project up for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    Own,
    /// A copy of the state in the checkout, which an override file points the engine at.
    Copy,
    None,
}

impl<'a> Driver<'a> {
    /// Writes the CLI configuration that says where providers come from, and returns the flags that
    /// `init` needs for it.
    pub async fn configure(&self) -> Result<Vec<String>> {
        let setup = self
            .attempt
            .worker
            .toolchain
            .prepare_init(&self.release, self.checkout.lock_file()?.as_deref())
            .await?;
        std::fs::write(self.checkout.cli_config(), setup.cli_config)?;
        if let Some(lock_file) = setup.lock_file {
            self.checkout
                .replace(self.checkout.in_project(LOCK_FILE), Some(lock_file.as_bytes()))?;
        }
        Ok(setup.plugin_dirs.iter().map(|dir| format!("-plugin-dir={}", dir.display())).collect())
    }

    /// Links the providers from the cache. A saved plan gets no `init`, which could fetch other
    /// modules than were planned.
    pub async fn link_providers(&self) -> Result<()> {
        self.configure().await?;
        // A legacy release keeps its providers, or links to them, among the plan's files.
        let lock_file = self.checkout.lock_file()?.filter(|_| !self.release.is_legacy());
        let Some(lock_file) = lock_file else { return Ok(()) };
        for link in self.attempt.worker.toolchain.provider_links(&self.release, &lock_file).await? {
            self.checkout
                .link(&self.checkout.in_data("providers").join(link.path), &link.target)?;
        }
        Ok(())
    }

    pub async fn init(&self) -> Result<Init<'a>> {
        self.run_init(Backend::Own, None).await
    }

    pub(super) async fn init_args(
        &self,
        backend: Backend,
        before: Option<Backend>,
    ) -> Result<Vec<String>> {
        let mut args = Vec::from(["init", "-input=false", "-no-color"].map(String::from));
        if backend == Backend::None {
            args.push("-backend=false".to_owned());
        }
        if let Some(before) = before {
            args.push("-get=false".to_owned());
            // With `-reconfigure`, `init` would offer to migrate a copy that holds a workspace's
            // state.
            if before != Backend::Copy || backend != Backend::Copy {
                args.push("-reconfigure".to_owned());
            }
        }
        args.extend(self.configure().await?);
        if backend == Backend::Own {
            match &self.workflow_flags {
                Some(flags) => args.extend_from_slice(&flags.backend),
                None => {
                    let declared = self.project.backend_config.iter();
                    args.extend(declared.map(|value| format!("-backend-config={value}")));
                }
            }
        }
        Ok(args)
    }

    /// Runs `init`, the only command that can fetch private modules. A repeated `init` keeps the
    /// modules that it has, and forgets the backend that it had `before`.
    pub async fn init_on(
        &self,
        backend: Backend,
        before: Option<Backend>,
    ) -> Result<FinishedStep<'a>> {
        Ok(self.run_init(backend, before).await?.ran)
    }

    async fn run_init(&self, backend: Backend, before: Option<Backend>) -> Result<Init<'a>> {
        let mut step = self.step(&self.init_args(backend, before).await?);
        self.attempt.add_module_access(&mut step.env);
        let ran = self.run_step(step.clone(), Stdout::Live(self.secrets.masker())).await?;
        // A remote backend's `init` rejects a workspace that does not exist yet; `plan` creates it.
        if !ran.succeeded()
            && ran.transcript.errors.contains("selected workspace")
            && step.env.remove("TF_WORKSPACE").is_some()
        {
            let ran = self.run_step(step, Stdout::Live(self.secrets.masker())).await?;
            return Ok(Init { ran, lacks_workspace: true });
        }
        Ok(Init { ran, lacks_workspace: false })
    }

    /// Has the next `init` set up the `local` backend, whatever the code declares.
    pub fn override_backend(&self) -> Result<()> {
        let path = self.checkout.in_project(OVERRIDE_FILE);
        Ok(self.checkout.replace(path, Some(OVERRIDE.as_bytes())).map(drop)?)
    }

    pub fn copy_path(&self) -> PathBuf {
        self.checkout.in_project(local_state_path(self.workspace()))
    }

    /// Fails unless `init` has succeeded, and has left the engine on the local copy.
    pub fn check_init_of_copy(&self, init: FinishedStep<'a>) -> Result<()> {
        self.log_and_check(init)?;
        self.require_local_copy()
    }

    fn backend_file(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.checkout.read(&self.checkout.in_data(BACKEND_FILE))?)
    }

    /// The `type` and the `config` of the backend that `init` has set up.
    pub fn backend_record(&self) -> Result<serde_json::Value> {
        let record: serde_json::Value =
            serde_json::from_slice(&self.backend_file()?.unwrap_or_default()).unwrap_or_default();
        Ok(record["backend"].clone())
    }

    /// Whether `init` has set up the `local` backend, with its files in their usual place.
    pub fn is_on_local_copy(&self) -> Result<bool> {
        let backend = self.backend_record()?;
        let mut settings = backend["config"].as_object().into_iter().flatten();
        Ok(backend["type"] == "local" && settings.all(|(_, value)| value.is_null()))
    }

    /// Fails if the project's own override file has outranked the one that points at a copy.
    pub fn require_local_copy(&self) -> Result<()> {
        if self.is_on_local_copy()? {
            return Ok(());
        }
        Err(Problem::new(
            "An override file keeps the engine from working on a copy of the state.",
            format!("Give that file a name that sorts before `{OVERRIDE_FILE}`."),
        )
        .into())
    }

    /// The providers that `init` has selected.
    pub async fn providers(&self) -> Result<Vec<Selected>> {
        Ok(Selected::all_in(&String::from_utf8_lossy(&self.capture(&["version"]).await?)))
    }

    /// The state that `init` has set the project up for.
    pub fn initialised_state(&self) -> Result<StateKey> {
        if let Some(state) = self.checkout.missing_state.get() {
            return Ok(state.clone());
        }
        let repo = self.attempt.assignment.repo;
        let id = &ProjectRef { workspace: self.workspace().to_owned(), ..self.project.id.clone() };
        if self.has_no_engine() {
            return Ok(StateKey::in_backend(
                "workflow",
                &format!("{repo}/{}/{}", id.dir, id.workspace),
            ));
        }
        let backend_file = self.backend_file()?;
        let in_backend =
            backend_file.map(|file| initialised_state_key(repo, id, &file)).transpose()?.flatten();
        // Managed state is given only where discovery, with its safeguards, has seen no backend.
        let managed = || self.project.state.clone().filter(StateKey::is_managed);
        in_backend.or_else(managed).ok_or_else(|| self.no_backend().into())
    }

    fn no_backend(&self) -> Problem {
        let message = format!(
            "{} finds no backend here, though Sluice could not rule one out.",
            self.release
        );
        let fix = if self.project.workflow().is_some() {
            "Give it a backend: Sluice holds no state for a project with a workflow."
        } else if self.project.workflow_settings.hooks.run_before_plans() {
            "Give it a backend. For Sluice to hold its state though a hook could add one, set `managed_state`."
        } else {
            "Fix the file that Sluice warns about, or give both engines the same backend block."
        };
        Problem::new(message, fix)
    }
}
