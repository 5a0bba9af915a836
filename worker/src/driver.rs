//! Runs an engine's commands on one checkout, in the sandbox.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use sluice_config::initialised_state_key;
use sluice_engine::REFUSAL;
use sluice_model::discovery::Problem;
use sluice_model::engine::{Engine, Era, Release};
use sluice_model::limits::{MB, PLAN_JSON_BYTES};
use sluice_model::project::{DEFAULT_WORKSPACE, Project};
use sluice_model::run::{Failure, Outcome};
use sluice_model::state::StateKey;
use sluice_plan::{Plan, Schemas, Secrets, Snapshot};
use sluice_sandbox::{Exit, Limits, Step};
use sluice_toolchain::Selected;
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use crate::attempt::Attempt;
use crate::checkout::{Checkout, LOCK_FILE};
use crate::environment::{Variables, modules_through_proxy, secrets_in};
use crate::setback::{Result, Setback};
use crate::transcript::{Stdout, Transcript};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rights {
    Plan,
    Apply,
}

/// Which state `init` sets a project up for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    Own,
    /// A file in the checkout, by way of an override file.
    Copy,
    None,
}

pub struct Driver<'a> {
    pub attempt: &'a Attempt,
    pub project: &'a Project,
    pub checkout: &'a Checkout,
    pub release: Release,
    /// All that is known so far.
    pub secrets: Secrets,
    pub env: Variables,
    /// Ends the command under way.
    pub stop: CancellationToken,
    program: PathBuf,
    rights: Rights,
    timeout: Duration,
    started: Instant,
}

pub fn refusal() -> Problem {
    Problem::new(
        "The embedded engine does not support this project as it stands, and has changed nothing.",
        "Set `engine: opentofu` for it in `sluice.yaml`. If it has a state, do that first, in a merge request of its own.",
    )
}

/// A command that has ended. What it held back is not in the log yet.
pub struct Ran<'a> {
    pub exit: Exit,
    pub transcript: Transcript<'a>,
}

impl Ran<'_> {
    pub fn succeeded(&self) -> bool {
        matches!(self.exit, Exit::Code(0) | Exit::Stopped { code: Some(0) })
    }
}

impl<'a> Driver<'a> {
    pub async fn new(
        attempt: &'a Attempt,
        project: &'a Project,
        checkout: &'a Checkout,
        release: Release,
        rights: Rights,
    ) -> Result<Self> {
        let worker = &attempt.worker;
        let program = worker.toolchain.engine(&release).await?;
        let (mut env, timeout) = match rights {
            Rights::Plan => (worker.environment.for_plan(), worker.settings.plan_timeout),
            Rights::Apply => (worker.environment.for_apply(), worker.settings.apply_timeout),
        };
        let mut secrets = secrets_in(&env);
        secrets.add(&attempt.assignment.module_token);
        secrets.extend(worker.registry_tokens.clone());
        env.insert("HOME".to_owned(), checkout.root.join("home").display().to_string());
        env.insert("TF_CLI_CONFIG_FILE".to_owned(), checkout.cli_config().display().to_string());
        env.extend((release.engine == Engine::Embedded).then(|| worker.toolchain.engine_cache()));
        env.remove("TF_WORKSPACE");
        if project.id.workspace != DEFAULT_WORKSPACE {
            env.insert("TF_WORKSPACE".to_owned(), project.id.workspace.clone());
        }
        Ok(Self {
            attempt,
            project,
            checkout,
            release,
            secrets,
            env,
            stop: attempt.stop.clone(),
            program,
            rights,
            timeout,
            started: Instant::now(),
        })
    }

    fn step(&self, args: &[&str]) -> Step {
        let Attempt { worker, git, .. } = self.attempt;
        let mut read = worker.toolchain.readable_paths();
        read.extend([self.checkout.cli_config(), git.objects()]);
        read.extend_from_slice(&worker.settings.run_read);
        // Cutting an apply short can lose what it has created, so it gets long to wind down.
        let grace = Duration::from_secs(if self.rights == Rights::Apply { 600 } else { 5 });
        Step {
            program: self.program.clone(),
            args: self
                .release
                .engine
                .leading_args()
                .iter()
                .chain(args)
                .map(ToString::to_string)
                .collect(),
            env: self.env.clone(),
            dir: self.checkout.project_path(),
            read,
            write: worker.settings.run_write.iter().chain([&self.checkout.root]).cloned().collect(),
            limits: Limits {
                time: self.timeout.saturating_sub(self.started.elapsed()),
                memory_bytes: worker.settings.memory_bytes,
                grace,
            },
        }
    }

    async fn run_step(&self, step: Step, stdout: Stdout) -> Result<Ran<'a>> {
        let Attempt { worker, dir, log, .. } = self.attempt;
        if !matches!(stdout, Stdout::Captured) {
            log.line(&self.secrets.masker().mask(&format!(
                "$ {} {}",
                self.release.engine.program(),
                step.args[self.release.engine.leading_args().len()..].join(" ")
            )));
        }
        let mut transcript = Transcript::new(log, stdout, dir.path())?;
        let exit = worker
            .sandbox
            .run(&step, &self.stop, &mut |stream, bytes| transcript.push(stream, bytes))
            .await?;
        transcript.finish();
        tracing::debug!(command = step.args.first(), ?exit, "a step has ended");
        Ok(Ran { exit, transcript })
    }

    pub async fn run(&self, args: &[&str], stdout: Stdout) -> Result<Ran<'a>> {
        self.run_step(self.step(args), stdout).await
    }

    /// Logs the rest of a command's output, masked by what is known now, and fails if it did.
    pub fn conclude(&self, ran: Ran) -> Result<()> {
        let (succeeded, changed_nothing) = (ran.succeeded(), !ran.transcript.made_progress);
        let output = ran.transcript.release(&self.secrets.masker());
        let problem = match ran.exit {
            _ if succeeded => return Ok(()),
            Exit::Stopped { .. } => return Err(Outcome::Stopped.into()),
            Exit::Code(_)
                if self.release.engine == Engine::Embedded && output.contains(REFUSAL) =>
            {
                Some(refusal())
            }
            Exit::Code(_) if !output.trim().is_empty() => None,
            Exit::Code(code) => Some(Problem::new(
                format!("{} failed with the exit code {code}.", self.release),
                "Read the log.",
            )),
            Exit::Signal(signal) => Some(Problem::new(
                format!("{} was killed by signal {signal}.", self.release),
                "Read the log, then plan again.",
            )),
            Exit::TimedOut { .. } => {
                let setting = if self.rights == Rights::Apply {
                    "SLUICE_APPLY_TIMEOUT"
                } else {
                    "SLUICE_PLAN_TIMEOUT"
                };
                Some(Problem::new(
                    format!(
                        "The run was stopped at its time limit of {} seconds.",
                        self.timeout.as_secs()
                    ),
                    format!(
                        "Look in the log for what it waited on, or have the operator raise \
                         `{setting}`."
                    ),
                ))
            }
            Exit::OutOfMemory => Some(Problem::new(
                format!(
                    "The run was killed at its memory limit of {} MB.",
                    self.attempt.worker.settings.memory_bytes / MB as u64
                ),
                "Split the project, or have the operator raise `SLUICE_RUN_MEMORY_MB`.",
            )),
        };
        Err(Failure { problems: problem.into_iter().collect(), output, changed_nothing }.into())
    }

    /// For a command that changes real things. Killed outright, the engine has neither saved its
    /// state nor freed the backend's lock.
    pub fn conclude_change(&self, ran: Ran) -> Result<()> {
        let was_killed = matches!(
            ran.exit,
            Exit::Signal(_)
                | Exit::OutOfMemory
                | Exit::Stopped { code: None }
                | Exit::TimedOut { code: None }
        );
        match self.conclude(ran) {
            Err(Setback(outcome)) if was_killed => {
                self.attempt.log.outcome(&outcome);
                Err(Outcome::Interrupted.into())
            }
            ended => ended,
        }
    }

    /// What a command prints. It may write nothing, so a provider cannot swap the plan after the
    /// engine has read it for showing.
    pub async fn capture(&self, args: &[&str]) -> Result<Vec<u8>> {
        let mut step = self.step(args);
        step.read.append(&mut step.write);
        self.capture_step(step).await
    }

    /// `state pull` may create a missing workspace, so it needs to write.
    pub async fn pull_state(&self) -> Result<Vec<u8>> {
        self.capture_step(self.step(&["state", "pull"])).await
    }

    async fn capture_step(&self, step: Step) -> Result<Vec<u8>> {
        let mut ran = self.run_step(step, Stdout::Captured).await?;
        if ran.transcript.is_overfull() {
            let message =
                format!("The plan's JSON is over the limit of {} MB.", PLAN_JSON_BYTES / MB);
            return Err(Problem::new(message, "Split the project.").into());
        }
        let captured = std::mem::take(&mut ran.transcript.captured);
        self.conclude(ran).map(|()| captured)
    }

    /// Says where providers come from. Returns what `init` must be told of that.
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

    pub async fn init(&self) -> Result<Ran<'a>> {
        self.init_on(Backend::Own, true).await
    }

    /// The only command that can fetch private modules. A later one keeps the modules that it has,
    /// and forgets the backend that it had.
    pub async fn init_on(&self, backend: Backend, is_first: bool) -> Result<Ran<'a>> {
        let mut own = self.configure().await?;
        let settings = self.project.backend_config.iter().filter(|_| backend == Backend::Own);
        own.extend(settings.map(|value| format!("-backend-config={value}")));
        let mut args = vec!["init", "-input=false", "-no-color"];
        args.extend((backend == Backend::None).then_some("-backend=false"));
        if !is_first {
            args.extend(["-reconfigure", "-get=false"]);
        }
        args.extend(own.iter().map(String::as_str));
        let mut step = self.step(&args);
        let Attempt { assignment, client, .. } = self.attempt;
        step.env.extend(modules_through_proxy(
            &assignment.forge_url,
            &client.url("modules/"),
            &assignment.module_token,
        ));
        let ran = self.run_step(step.clone(), Stdout::Live(self.secrets.masker())).await?;
        // A remote backend's `init` rejects a workspace that does not exist yet; `plan` creates it.
        if !ran.succeeded()
            && ran.transcript.errors.contains("selected workspace")
            && step.env.remove("TF_WORKSPACE").is_some()
        {
            return self.run_step(step, Stdout::Live(self.secrets.masker())).await;
        }
        Ok(ran)
    }

    fn backend_file(&self) -> Result<Option<Vec<u8>>> {
        Ok(self.checkout.read(&self.checkout.in_project(".terraform/terraform.tfstate"))?)
    }

    /// The `type` and the `config` of the backend that `init` has set up.
    pub fn backend_record(&self) -> Result<serde_json::Value> {
        let record: serde_json::Value =
            serde_json::from_slice(&self.backend_file()?.unwrap_or_default()).unwrap_or_default();
        Ok(record["backend"].clone())
    }

    /// Whether that is the `local` backend, with its files in their usual place.
    pub fn is_on_local_copy(&self) -> Result<bool> {
        let backend = self.backend_record()?;
        let mut settings = backend["config"].as_object().into_iter().flatten();
        Ok(backend["type"] == "local" && settings.all(|(_, value)| value.is_null()))
    }

    /// Those that `init` has chosen.
    pub async fn providers(&self) -> Result<Vec<Selected>> {
        Ok(Selected::all_in(&String::from_utf8_lossy(&self.capture(&["version"]).await?)))
    }

    /// The state that `init` has set the project up for.
    pub fn initialised_state(&self) -> Result<StateKey> {
        let (repo, id) = (self.attempt.assignment.repo, &self.project.id);
        let backend_file = self.backend_file()?;
        let in_backend =
            backend_file.map(|file| initialised_state_key(repo, id, &file)).transpose()?.flatten();
        // Managed state is given only where discovery, with its safeguards, has seen no backend.
        in_backend.or_else(|| self.project.state.clone().filter(StateKey::is_managed)).ok_or_else(
            || {
                let message = format!(
                    "{} finds no backend here, though Sluice could not rule one out.",
                    self.release
                );
                Setback::from(Problem::new(
                    message,
                    "Mend the file that Sluice warns about, or give both engines the same backend \
                     block.",
                ))
            },
        )
    }

    pub fn var_files(&self) -> Vec<String> {
        self.project.var_files.iter().map(|file| format!("-var-file={file}")).collect()
    }

    /// `plan`, saved to `out` in the checkout.
    pub async fn plan(&self, out: &str, extra: &[String], stdout: Stdout) -> Result<Ran<'a>> {
        let mut own = vec![format!("-out={}", self.checkout.root.join(out).display())];
        own.extend(self.var_files());
        let mut args = vec!["plan", "-input=false", "-no-color", "-lock=false"];
        args.extend(own.iter().chain(extra).map(String::as_str));
        self.run(&args, stdout).await
    }

    pub async fn show_plan(&self, file: &str) -> Result<Plan> {
        let file = self.checkout.root.join(file).display().to_string();
        if self.release.era() == Era::V011 {
            let text = self.capture(&["show", "-no-color", &file]).await?;
            return Ok(block_in_place(|| Plan::parse_text(&text))?);
        }
        let state = if self.release.is_legacy() { self.snapshot().await? } else { None };
        let json = self.capture(&["show", "-json", &file]).await?;
        let mut plan = block_in_place(|| Plan::parse(&json))?;
        if plan.needs_schemas() {
            let schemas = self.schemas().await?;
            plan = block_in_place(|| Plan::parse_with(&json, &schemas))?;
        }
        plan.compare_outputs_with(state.as_ref());
        Ok(plan)
    }

    /// `None` if there is no state yet.
    async fn snapshot(&self) -> Result<Option<Snapshot>> {
        let pulled = self.pull_state().await?;
        Ok(block_in_place(|| Snapshot::parse(pulled)).ok())
    }

    async fn schemas(&self) -> Result<Schemas> {
        let json = self.capture(&["providers", "schema", "-json"]).await?;
        Ok(block_in_place(|| Schemas::parse(&json))?)
    }

    /// The secrets in the state as it is now.
    pub async fn state_secrets(&self, needs_schemas: bool) -> Result<Secrets> {
        if self.release.era() == Era::V011 {
            return Ok(Secrets::of_state(&self.pull_state().await?));
        }
        let json = self.capture(&["show", "-json"]).await?;
        let schemas = if needs_schemas || self.release.is_legacy() {
            self.schemas().await?
        } else {
            Schemas::default()
        };
        Ok(block_in_place(|| Secrets::of_shown_state_with(&json, &schemas)))
    }
}
