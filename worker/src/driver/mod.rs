//! Runs an engine's commands on one checkout, in the sandbox.

pub mod init;
mod memory;
mod plan;
mod provider_spans;
mod remote_outputs;
pub mod secrets;

use std::path::{Path, PathBuf};
use std::time::Instant;

use sluice_engine_cli::{CALL_LOG, REFUSAL_FILE, SECRET_LOG, THEN};
use sluice_model::discovery::Problem;
use sluice_model::engine::{Engine, Release};
use sluice_model::limits::{MB, PLAN_JSON_BYTES};
use sluice_model::project::{DEFAULT_WORKSPACE, Project};
use sluice_model::run::{CredentialScope, Failure};
use sluice_plan::{Redaction, Secrets};
use sluice_sandbox::{Exit, Step};
use tokio::task::block_in_place;
use tokio_util::sync::CancellationToken;

use crate::attempt::Attempt;
use crate::attempt::step::FinishedStep;
use crate::attempt::transcript::Stdout;
use crate::checkout::Checkout;
use crate::environment::Variables;
use crate::error::{JobError, Result};

/// The file in the checkout in which the embedded engine notes the secrets that it meets.
const SECRETS_FILE: &str = "engine-secrets";
/// The same for a command that runs while a plan is writing to the first.
const SECOND_SECRETS_FILE: &str = "engine-secrets-2";
/// The file that the embedded engine writes if it does not support a project.
const REFUSED_FILE: &str = "engine-refusal";

/// The first errors with which the engines refuse a plan whose state has changed since.
pub const STALE_PLAN: [&str; 3] = [
    "Error: Saved plan is stale",
    "Error: Saved plan does not match the given state",
    "Failed to load backend: This plan was created against an older state",
];

#[derive(Clone)]
pub struct Driver<'a> {
    pub attempt: &'a Attempt,
    pub project: &'a Project,
    pub checkout: &'a Checkout,
    pub release: Release,
    /// Every secret that is known so far.
    pub secrets: Secrets,
    pub env: Variables,
    /// Cancelling this token stops the command under way.
    pub stop: CancellationToken,
    pub program: PathBuf,
    pub scope: CredentialScope,
    /// This is set once the project's workflow has called `plan`.
    pub workflow_flags: Option<WorkflowFlags>,
    started: Instant,
    /// Whether its commands run while a plan does, whose files they must leave alone.
    is_beside_plan: bool,
}

/// The flags with which a workflow has called the engine.
#[derive(Clone)]
pub struct WorkflowFlags {
    pub backend: Vec<String>,
    pub variables: Vec<String>,
}

pub fn embedded_refusal() -> Problem {
    Problem::new(
        "The embedded engine does not support this project as it stands, and has changed nothing.",
        "Set `engine: opentofu` for it in `sluice.yaml`. If it has a state, do that first, in a merge request of its own.",
    )
}

fn missing_state() -> Problem {
    Problem::new(
        "A state does not exist yet, and the credentials of a plan may not create it.",
        "If it is another project's, apply that first. Otherwise run `init` once in its workspace, \
         with credentials that may write, and plan again.",
    )
}

/// Chooses what to redact from a failed command whose engine has not said what is secret.
fn redaction_of(command: &str, stdout: &Stdout) -> Option<Redaction> {
    match (command, stdout) {
        // The plan has named the secrets of every resource.
        ("apply", Stdout::Live(_)) => Some(Redaction::Quoted),
        ("apply", _) => Some(Redaction::Diagnostics),
        ("plan" | "refresh" | "import" | "test", _) => Some(Redaction::Everything),
        _ => None,
    }
}

impl<'a> Driver<'a> {
    pub async fn new(
        attempt: &'a Attempt,
        project: &'a Project,
        checkout: &'a Checkout,
        release: Release,
        scope: CredentialScope,
    ) -> Result<Self> {
        if release.engine == Engine::Embedded && project.workflow().is_some() {
            return Err(Problem::new(
                "This project's state is on the embedded engine, which runs under no workflow.",
                "Switch it to `engine: opentofu` first, in a merge request of its own.",
            )
            .into());
        }
        let mut driver = Self {
            attempt,
            project,
            checkout,
            program: attempt.worker.toolchain.engine(&release).await?,
            release,
            secrets: attempt.environment(&checkout.root, scope).1,
            env: Variables::new(),
            stop: attempt.stop.clone(),
            scope,
            workflow_flags: None,
            started: Instant::now(),
            is_beside_plan: false,
        };
        driver.env = driver.own_environment();
        for setting in &project.backend_config {
            driver.secrets.add_credentials_in(setting);
        }
        Ok(driver)
    }

    /// A driver for commands that run while this one's plan does. It can be stopped by itself.
    pub fn beside_plan(&self) -> Self {
        Self { stop: self.stop.child_token(), is_beside_plan: true, ..self.clone() }
    }

    /// The engine's variables, before any workflow has changed them.
    pub fn own_environment(&self) -> Variables {
        self.environment_with_env_of(Some(self.project))
    }

    /// The engine's variables, with the `env` that `version` of the project has.
    pub fn environment_with_env_of(&self, version: Option<&Project>) -> Variables {
        let Self { attempt, project, checkout, .. } = self;
        let mut env = attempt.project_environment(&checkout.root, self.scope, version);
        env.insert("TF_CLI_CONFIG_FILE".to_owned(), checkout.cli_config().display().to_string());
        if self.release.engine == Engine::Embedded {
            env.extend([attempt.worker.toolchain.engine_cache()]);
        }
        env.remove("TF_WORKSPACE");
        if project.id.workspace != DEFAULT_WORKSPACE {
            env.insert("TF_WORKSPACE".to_owned(), project.id.workspace.clone());
        }
        env
    }

    /// The selected workspace. A workflow may have selected another than the project's.
    pub fn workspace(&self) -> &str {
        self.env
            .get("TF_WORKSPACE")
            .filter(|workspace| !workspace.is_empty())
            .map_or(DEFAULT_WORKSPACE, String::as_str)
    }

    /// Whether the project's workflow has turned out to run another tool than the engine.
    pub fn has_no_engine(&self) -> bool {
        self.project.workflow().is_some() && self.workflow_flags.is_none()
    }

    /// Creates a step with the driver's directory and variables, and no program yet.
    pub fn blank_step(&self) -> Step {
        let mut step =
            self.attempt.confined_to(&self.checkout.root, self.scope, self.started.elapsed());
        step.read.push(self.checkout.cli_config());
        if self.project.workflow().is_some() {
            step.read.extend_from_slice(&self.attempt.worker.tool_dirs);
        }
        Step { env: self.env.clone(), dir: self.checkout.project_path(), ..step }
    }

    pub fn step(&self, args: &[impl AsRef<str>]) -> Step {
        let leading = self.release.engine.leading_args().iter().copied();
        let args = leading.chain(args.iter().map(AsRef::as_ref)).map(String::from).collect();
        Step { program: self.program.clone(), args, ..self.blank_step() }
    }

    #[tracing::instrument(name = "step", skip_all, fields(otel.name = self.command_of(&step), engine = %self.release))]
    async fn run_step(&self, mut step: Step, stdout: Stdout) -> Result<FinishedStep<'a>> {
        if !matches!(stdout, Stdout::Captured) {
            self.attempt.log.line(&self.secrets.masker().mask(&format!(
                "$ {} {}",
                self.release.engine.program(),
                step.args[self.release.engine.leading_args().len()..].join(" ")
            )));
        }
        if let Some(trace) = sluice_telemetry::current().filter(|_| !self.is_beside_plan) {
            let calls = self.checkout.root.join(provider_spans::FILE).display().to_string();
            // OpenTofu joins the trace by itself, if the operator passes it a collector.
            step.env.extend([("TRACEPARENT".to_owned(), trace), (CALL_LOG.to_owned(), calls)]);
        }
        let is_embedded = self.release.engine == Engine::Embedded;
        if is_embedded {
            let file = self.checkout.root.join(self.secrets_file()).display().to_string();
            step.env.insert(SECRET_LOG.to_owned(), file);
        }
        let may_refuse = is_embedded && !self.is_beside_plan;
        if may_refuse {
            let file = self.checkout.root.join(REFUSED_FILE).display().to_string();
            step.env.insert(REFUSAL_FILE.to_owned(), file);
        }
        let redaction = redaction_of(&self.command_of(&step), &stdout);
        let ran = self.attempt.run_step(&step, &self.stop, stdout).await;
        if !self.is_beside_plan {
            provider_spans::record(self.checkout);
        }
        let mut ran = ran?;
        if may_refuse {
            ran.was_refused = matches!(self.checkout.read(Path::new(REFUSED_FILE)), Ok(Some(_)));
            _ = self.checkout.replace(REFUSED_FILE.into(), None);
        }
        match self.take_noted_secrets().filter(|_| is_embedded) {
            Some(secrets) => {
                ran.secrets = secrets;
                block_in_place(|| ran.secrets.add_parts_quoted_in(&ran.transcript.errors));
            }
            None if ran.succeeded() => {}
            None => {
                if let Some(redaction) = redaction {
                    ran.transcript.require_redaction(redaction);
                }
            }
        }
        Ok(ran)
    }

    /// Takes the secrets that the embedded engine noted in its last command. Returns `None` if they
    /// cannot be read.
    fn take_noted_secrets(&self) -> Option<Secrets> {
        let secrets = self.read_noted_secrets(self.secrets_file());
        _ = self.checkout.replace(self.secrets_file().into(), None);
        secrets
    }

    /// The secrets that the running plan has noted so far.
    pub fn secrets_noted_by_plan(&self) -> Option<Secrets> {
        self.read_noted_secrets(SECRETS_FILE)
    }

    fn secrets_file(&self) -> &'static str {
        if self.is_beside_plan { SECOND_SECRETS_FILE } else { SECRETS_FILE }
    }

    fn read_noted_secrets(&self, file: &str) -> Option<Secrets> {
        let noted = self.checkout.read(Path::new(file)).ok()?.unwrap_or_default();
        let mut secrets = Secrets::default();
        let values = serde_json::Deserializer::from_slice(&noted).into_iter::<String>();
        values.map_while(|value| value.ok()).for_each(|value| secrets.add(&value));
        Some(secrets)
    }

    fn command_of(&self, step: &Step) -> String {
        let chained = step.args.iter().position(|arg| arg == THEN).map(|at| at + 1);
        let at = chained.unwrap_or(self.release.engine.leading_args().len());
        step.args.get(at).cloned().unwrap_or_default()
    }

    pub async fn run(&self, args: &[&str], stdout: Stdout) -> Result<FinishedStep<'a>> {
        self.run_step(self.step(args), stdout).await
    }

    /// Logs the rest of a command's output, masked by the secrets known now, and fails if the
    /// command failed.
    pub fn log_and_check(&self, ran: FinishedStep) -> Result<()> {
        let (succeeded, changed_nothing) = (ran.succeeded(), !ran.transcript.made_progress);
        let lacks_state =
            !succeeded && self.scope == CredentialScope::Plan && ran.could_not_create_state();
        let mut secrets = ran.secrets;
        secrets.extend(self.secrets.clone());
        let output = ran.transcript.log_held(&secrets.masker());
        let problem = match ran.exit {
            _ if succeeded => return Ok(()),
            Exit::Stopped { .. } => return Err(JobError::Cancelled),
            Exit::Code(_) if ran.was_refused => Some(embedded_refusal()),
            Exit::Code(_) if lacks_state => Some(missing_state()),
            Exit::Code(_) if !output.trim().is_empty() => None,
            exit => Some(self.attempt.explain_exit(&self.release.to_string(), exit, self.scope)),
        };
        Err(Failure {
            problems: problem.into_iter().collect(),
            output,
            changed_nothing,
            unsaved_state: None,
        }
        .into())
    }

    /// Does what [`Self::log_and_check`] does, for a command that changes real things. If that
    /// command was killed, the run is interrupted.
    pub fn log_and_check_change(&self, ran: FinishedStep) -> Result<()> {
        let was_killed = ran.was_killed();
        match self.log_and_check(ran) {
            Err(error) if was_killed => {
                self.attempt.log.outcome(&error.into());
                Err(JobError::Interrupted)
            }
            result => result,
        }
    }

    /// Runs a command and returns what it prints. The command may write nothing, so a provider
    /// cannot swap the plan after the engine has read it for showing.
    pub async fn capture(&self, args: &[&str]) -> Result<Vec<u8>> {
        let mut step = self.step(args);
        step.read.append(&mut step.write);
        self.capture_step(step).await
    }

    /// Runs `state pull`, which may create a missing workspace, and so may write files.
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
        self.log_and_check(ran)?;
        Ok(captured)
    }
}
