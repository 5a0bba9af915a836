//! Runs one program in the sandbox, and explains how it exited.

use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use sluice_model::discovery::Problem;
use sluice_model::limits::MB;
use sluice_model::run::{Assignment, CredentialScope, Task};
use sluice_plan::Secrets;
use sluice_sandbox::{Ending, Exit, Limits, Step};
use tokio_util::sync::CancellationToken;

use super::Attempt;
use super::transcript::{Stdout, Transcript};
use super::variables::values_to_mask;
use crate::environment::{Variables, add_git_config, modules_through_proxy, secrets_in};
use crate::error::Result;
use crate::host::confinement::metadata_refusal;

/// A step that has ended. The output that it held back is not in the log yet.
pub struct FinishedStep<'a> {
    pub exit: Exit,
    pub transcript: Transcript<'a>,
    /// The secrets that the embedded engine has noted during the step.
    pub secrets: Secrets,
    /// Whether the embedded engine has reported that it does not support the project.
    pub was_refused: bool,
}

impl FinishedStep<'_> {
    pub fn succeeded(&self) -> bool {
        matches!(self.exit, Exit::Code(0) | Exit::Stopped { code: Some(0) })
    }

    /// Whether a backend has failed to store an empty state. Outside an apply, that is the only
    /// reason for which one takes a lock or uploads anything.
    pub fn could_not_create_state(&self) -> bool {
        const ERRORS: [&str; 5] = [
            "resource \"leases\" in api group",
            ".tflock\" failed",
            "failed to lock azure state",
            "failed to lock s3 state",
            "failed to upload state",
        ];
        let words = Vec::from_iter(self.transcript.errors.split_whitespace());
        let errors = words.join(" ").to_lowercase();
        !self.succeeded() && ERRORS.iter().any(|error| errors.contains(error))
    }

    /// Whether the program was killed. A killed engine has neither saved its state nor freed the
    /// backend's lock.
    pub fn was_killed(&self) -> bool {
        matches!(
            self.exit,
            Exit::Signal(_)
                | Exit::OutOfMemory
                | Exit::Stopped { code: None }
                | Exit::TimedOut { code: None }
        )
    }
}

impl Attempt {
    /// Returns the pool's variables for a program that works in `root`, and the run's secrets.
    pub fn environment(&self, root: &Path, scope: CredentialScope) -> (Variables, Secrets) {
        self.environment_with(root, scope, Variables::new())
    }

    /// `given` replace the pool's variables, and count when an identity token is offered.
    pub(super) fn environment_with(
        &self,
        root: &Path,
        scope: CredentialScope,
        given: Variables,
    ) -> (Variables, Secrets) {
        let mut env = match scope {
            CredentialScope::Plan => self.worker.environment.for_plan(),
            CredentialScope::Apply => self.worker.environment.for_apply(),
        };
        let mut secrets = secrets_in(&env);
        env.extend(given);
        secrets.extend(values_to_mask(&self.assignment.secrets));
        secrets.add(&self.assignment.module_token);
        secrets.extend(self.worker.registry_tokens.clone());
        self.identity.add_to(&mut secrets);
        self.identity.add_variables(&mut env, scope);
        env.insert("HOME".to_owned(), root.join("home").display().to_string());
        if let Task::Apply(task) = &self.assignment.task {
            env.insert("SLUICE_PLAN_ID".to_owned(), task.plan.to_string());
        }
        (env, secrets)
    }

    /// Adds the variables with which git can fetch private modules.
    pub fn add_module_access(&self, env: &mut Variables) {
        let Assignment { forge_url, module_token, .. } = &self.assignment;
        let proxy = self.client.url("modules/");
        add_git_config(env, modules_through_proxy(forge_url, &proxy, module_token));
    }

    fn timeout(&self, scope: CredentialScope) -> Duration {
        match scope {
            CredentialScope::Plan => self.worker.settings.plan_timeout,
            CredentialScope::Apply => self.worker.settings.apply_timeout,
        }
    }

    /// Creates a step with no program yet, which may write in `root`. `spent` counts against its
    /// time limit.
    pub fn confined_to(&self, root: &Path, scope: CredentialScope, spent: Duration) -> Step {
        let settings = &self.worker.settings;
        // Cutting an apply short can lose what it has created, so it gets long to wind down.
        let grace = Duration::from_secs(if scope == CredentialScope::Apply { 600 } else { 5 });
        Step {
            program: Default::default(),
            args: Vec::new(),
            env: Variables::new(),
            dir: root.to_owned(),
            read: [
                self.worker.toolchain.readable_paths(),
                self.git.object_dirs(),
                vec![self.identity.dir(scope)],
                settings.run_read.clone(),
            ]
            .concat(),
            write: [settings.run_write.clone(), vec![root.to_owned()]].concat(),
            may_reach_metadata: settings.allow_metadata.contains(&scope),
            limits: Limits {
                time: self.timeout(scope).saturating_sub(spent),
                memory_bytes: settings.memory_bytes,
                grace,
            },
        }
    }

    pub async fn run_step(
        &self,
        step: &Step,
        stop: &CancellationToken,
        stdout: Stdout,
    ) -> Result<FinishedStep<'_>> {
        let is_captured = matches!(stdout, Stdout::Captured);
        let mut transcript = Transcript::new(&self.log, &self.identity, stdout, self.dir.path())?;
        let stop = stop.child_token();
        let mut take = |stream, bytes: &[u8]| {
            transcript.push(stream, bytes);
            if stream == sluice_sandbox::Stream::Stdout && !is_captured {
                self.progress.read(bytes);
            }
            if transcript.is_overfull() {
                stop.cancel();
            }
        };
        let Ending { exit, refused } = self.worker.sandbox.run(step, &stop, &mut take).await?;
        transcript.finish();
        if let Some(address) = refused {
            self.note_refused(step, address, exit);
        }
        tracing::debug!(command = step.args.first(), ?exit, "a step has ended");
        Ok(FinishedStep { exit, transcript, secrets: Secrets::default(), was_refused: false })
    }

    /// Logs that a step was refused a metadata address. A cloud's SDK tries that address by itself
    /// and may do without, so the refusal counts as a cause only if the step has failed.
    fn note_refused(&self, step: &Step, address: SocketAddr, exit: Exit) {
        // Only a step with the credentials of an apply may read the apply's tokens.
        let is_apply = step.read.contains(&self.identity.dir(CredentialScope::Apply));
        let problem = metadata_refusal(
            address,
            if is_apply { CredentialScope::Apply } else { CredentialScope::Plan },
        );
        self.log.line(&format!("sluice: {}", problem.message));
        if exit != Exit::Code(0) {
            _ = self.metadata_problem.set(problem);
        }
    }

    /// Describes why `program` did not succeed.
    pub fn explain_exit(&self, program: &str, exit: Exit, scope: CredentialScope) -> Problem {
        match exit {
            Exit::Code(code) => Problem::new(
                format!("{program} failed with the exit code {code}."),
                "Read the log.",
            ),
            Exit::Stopped { .. } => Problem::new(format!("{program} was stopped."), "Plan again."),
            Exit::Signal(signal) => Problem::new(
                format!("{program} was killed by signal {signal}."),
                "Read the log, then plan again.",
            ),
            Exit::TimedOut { .. } => {
                let setting = if scope == CredentialScope::Apply {
                    "SLUICE_APPLY_TIMEOUT"
                } else {
                    "SLUICE_PLAN_TIMEOUT"
                };
                Problem::new(
                    format!(
                        "The run was stopped at its time limit of {} seconds.",
                        self.timeout(scope).as_secs()
                    ),
                    format!(
                        "Look in the log for what it waited on, or have the operator raise `{setting}`."
                    ),
                )
            }
            Exit::OutOfMemory => Problem::new(
                format!(
                    "The run was killed at its memory limit of {} MB.",
                    self.worker.settings.memory_bytes / MB as u64
                ),
                "Split the project, or have the operator raise `SLUICE_RUN_MEMORY_MB`.",
            ),
        }
    }
}
