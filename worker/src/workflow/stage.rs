//! Runs the steps of one stage, with the variables that they share.

use std::path::{Path, PathBuf};

use sluice_model::discovery::Problem;
use sluice_model::project::DEFAULT_WORKSPACE;
use sluice_model::run::RunKind;
use sluice_model::workflow::{BuiltinStep, OutputFilter, Script, WorkflowStep, split_extra_arg};

use super::calls::{CALLS_DIR, install_stand_in};
use super::script::{self, ScriptResult};
use super::variables::{assignments, escaped};
use crate::attempt::step::FinishedStep;
use crate::attempt::transcript::Stdout;
use crate::checkout::PLAN_FILE;
use crate::driver::Driver;
use crate::environment::{Variables, secrets_in};
use crate::error::{JobError, Result};

/// Which commands the stand-in lets through.
pub enum Mode<'a> {
    /// The stand-in stops the stage at its `plan`.
    Prepare,
    ReadOnly,
    /// The stage may apply the saved plan that has this digest.
    Apply(&'a str),
    Unsaved,
}

pub struct Stage {
    pub env: Variables,
    /// The project's own directory, wherever the engine turns out to work.
    dir: PathBuf,
    stand_in: PathBuf,
    /// The arguments that followed `--` in the command.
    args: Vec<String>,
}

/// A step that has ended, and whose output is not in the log yet.
pub struct StageStep<'a> {
    pub ran: FinishedStep<'a>,
    name: String,
    output: OutputFilter,
}

impl StageStep<'_> {
    pub fn log(self, driver: &Driver) -> Result<ScriptResult> {
        ScriptResult::of(self.ran, &self.output, &driver.secrets)
    }

    /// Logs the step's output, fails if the step did, and returns what the comment shows of it.
    pub fn log_and_check(self, driver: &Driver) -> Result<String> {
        let name = driver.secrets.masker().mask(&self.name).into_owned();
        self.log(driver)?.check("The step", &name, driver.attempt, driver.scope)
    }
}

impl Stage {
    pub fn new(driver: &Driver, mode: Mode, args: &[String]) -> Result<Self> {
        Self::with_env(driver, mode, args, driver.own_environment())
    }

    /// The policy stage has the default branch's `env`, so that no merge request steers its scripts.
    pub fn for_policies(driver: &Driver) -> Result<Self> {
        let env =
            driver.environment_with_env_of(driver.attempt.assignment.task.on_default_branch());
        Self::with_env(driver, Mode::ReadOnly, &[], env)
    }

    fn with_env(driver: &Driver, mode: Mode, args: &[String], mut env: Variables) -> Result<Self> {
        let Driver { attempt, project, checkout, release, .. } = driver;
        let path = script::search_path(None, &env["PATH"], attempt);
        let terragrunt = which::which_in("terragrunt", Some(path), "/").ok();
        let stand_in = install_stand_in(checkout, &release.version, terragrunt.is_some())?;
        checkout.create_dir(Path::new(CALLS_DIR))?;
        let dir = PathBuf::from_iter(checkout.repo_path().join(&project.id.dir).components());
        let name = Some(project.given_name()).filter(|name| !name.is_empty());
        let prefix = name.map(|name| name.replace('/', "::") + "-").unwrap_or_default();
        let file = |suffix: &str| {
            dir.join(format!("{prefix}{}{suffix}", project.id.workspace)).display().to_string()
        };
        let (mode, digest) = match mode {
            Mode::Prepare => ("prepare", ""),
            Mode::ReadOnly => ("look", ""),
            Mode::Apply(digest) => ("apply", digest),
            Mode::Unsaved => ("unsaved", ""),
        };
        // A script chooses its workspace itself, and cannot while `TF_WORKSPACE` is set.
        env.remove("TF_WORKSPACE");
        env.extend(attempt.assignment.variables.clone());
        attempt.add_module_access(&mut env);
        let engine = stand_in.join(release.engine.program()).display().to_string();
        let own = [
            ("PATH", script::search_path(Some(&stand_in), &env["PATH"], attempt)),
            ("DIR", dir.display().to_string()),
            ("REPO_REL_DIR", project.id.dir.clone()),
            ("WORKSPACE", project.id.workspace.clone()),
            ("PROJECT_NAME", project.given_name().to_owned()),
            ("COMMENT_ARGS", escaped(args)),
            ("PLANFILE", file(".tfplan")),
            ("SHOWFILE", file(".json")),
            ("POLICYCHECKFILE", file("-policyout.json")),
            ("ATLANTIS_TERRAFORM_VERSION", release.version.to_string()),
            ("ATLANTIS_TERRAFORM_DISTRIBUTION", release.engine.program().to_owned()),
            ("SLUICE_ENGINE", driver.program.display().to_string()),
            ("SLUICE_TERRAGRUNT", terragrunt.unwrap_or_default().display().to_string()),
            ("SLUICE_CALLS", checkout.root.join(CALLS_DIR).display().to_string()),
            ("SLUICE_STAGE", mode.to_owned()),
            ("SLUICE_PREVIEW", (attempt.assignment.task.kind() == RunKind::Preview).to_string()),
            ("SLUICE_PLAN_DIGEST", digest.to_owned()),
            ("TG_TF_PATH", engine.clone()),
            ("TERRAGRUNT_TFPATH", engine),
        ];
        env.extend(own.map(|(name, value)| (name.to_owned(), value)));
        // `TG_NO_AUTO_PROVIDER_CACHE_DIR` leaves providers to the worker's cache.
        for name in [
            "TG_NON_INTERACTIVE",
            "TG_NO_COLOR",
            "TG_TF_FORWARD_STDOUT",
            "TG_NO_AUTO_PROVIDER_CACHE_DIR",
        ] {
            env.entry(name.to_owned()).or_insert_with(|| "true".to_owned());
        }
        Ok(Self { env, dir, stand_in, args: args.to_vec() })
    }

    /// The path in the checkout of the file that one of the stage's variables names.
    pub fn file(&self, variable: &str, driver: &Driver) -> Result<PathBuf> {
        driver.checkout.relative(Path::new(&self.env[variable]))
    }

    pub fn expanded(&self, args: &[String]) -> Vec<String> {
        let value_of = |name: &str| self.env.get(name).cloned().unwrap_or_default();
        args.iter().flat_map(|arg| split_extra_arg(arg, &value_of)).collect()
    }

    /// Runs one step. Returns `None` for a step that leaves no output to log.
    pub async fn run_step<'a>(
        &mut self,
        step: &WorkflowStep,
        driver: &mut Driver<'a>,
    ) -> Result<Option<StageStep<'a>>> {
        let set = match step {
            WorkflowStep::Builtin(verb, extra) => return self.builtin(*verb, extra, driver).await,
            WorkflowStep::Run(script, output) => {
                let ran = self.run(script, &script.command, Stdout::Held, driver).await?;
                return Ok(Some(StageStep {
                    ran,
                    name: script.command.clone(),
                    output: output.clone(),
                }));
            }
            WorkflowStep::Set { name, value } => Variables::from([(name.clone(), value.clone())]),
            WorkflowStep::SetFrom { name, script } => {
                let value = self.capture(script, driver).await?;
                Variables::from([(
                    name.clone(),
                    value.strip_suffix('\n').unwrap_or(&value).to_owned(),
                )])
            }
            WorkflowStep::SetMany { script, is_shown } => {
                let set = assignments(&self.capture(script, driver).await?).ok_or_else(|| {
                    let fix = "Have it print pairs such as `A=1,B=\"x,y\"`, and nothing else.";
                    Problem::new("A `multienv` step printed something other than variables.", fix)
                })?;
                if *is_shown {
                    driver.attempt.log.line(&format!(
                        "sluice: set {}",
                        Vec::from_iter(set.keys().cloned()).join(", ")
                    ));
                }
                set
            }
        };
        driver.secrets.extend(secrets_in(&set));
        self.env.extend(set);
        Ok(None)
    }

    async fn capture(&self, script: &Script, driver: &Driver<'_>) -> Result<String> {
        let mut ran = self.run(script, &script.command, Stdout::Captured, driver).await?;
        let printed =
            String::from_utf8_lossy(&std::mem::take(&mut ran.transcript.captured)).into_owned();
        StageStep { ran, name: script.command.clone(), output: OutputFilter::default() }
            .log_and_check(driver)?;
        Ok(printed.replace('\0', ""))
    }

    /// Runs Terragrunt and returns what it prints, which stays out of the log. Returns `None` if it
    /// fails.
    pub async fn ask_terragrunt(
        &self,
        args: &[&str],
        driver: &Driver<'_>,
    ) -> Result<Option<Vec<u8>>> {
        let mut shell =
            Vec::from_iter(["terragrunt"].iter().chain(args).map(|arg| arg.to_string()));
        let (shown, command) = (shell.join(" "), shell.pop().unwrap_or_default());
        let ran = self.run(&Script { command, shell }, &shown, Stdout::Captured, driver).await?;
        if driver.stop.is_cancelled() {
            return Err(JobError::Cancelled);
        }
        Ok(ran.succeeded().then_some(ran.transcript.captured))
    }

    async fn run<'a>(
        &self,
        script: &Script,
        shown: &str,
        stdout: Stdout,
        driver: &Driver<'a>,
    ) -> Result<FinishedStep<'a>> {
        let mut step = driver.blank_step();
        script::fill_in(&mut step, script, driver.attempt);
        step.read.extend([self.stand_in.clone(), driver.program.clone()]);
        (step.env, step.dir) = (self.env.clone(), self.dir.clone());
        driver.attempt.log.line(&driver.secrets.masker().mask(&format!("$ {}", shown.trim_end())));
        driver.attempt.run_step(&step, &driver.stop, stdout).await
    }

    async fn builtin<'a>(
        &mut self,
        verb: BuiltinStep,
        extra: &[String],
        driver: &Driver<'a>,
    ) -> Result<Option<StageStep<'a>>> {
        let Driver { project, checkout, .. } = driver;
        let (extra, plan_file) = (self.expanded(extra), self.env["PLANFILE"].clone());
        let (name, args) = match verb {
            BuiltinStep::Init => {
                let backend = project
                    .backend_config
                    .iter()
                    .map(|setting| format!("-backend-config={setting}"));
                ("init", [driver.configure().await?, backend.collect(), extra].concat())
            }
            BuiltinStep::Plan => {
                let own = vec!["-lock=false".to_owned(), format!("-out={plan_file}")];
                let var_files = project
                    .var_files
                    .iter()
                    .map(|file| format!("-var-file={}", self.dir.join(file).display()));
                ("plan", [own, extra, var_files.collect(), self.args.clone()].concat())
            }
            BuiltinStep::Apply => {
                let own = driver.release.apply_flags().into_iter().map(str::to_owned).collect();
                ("apply", [own, extra, vec![plan_file]].concat())
            }
            BuiltinStep::Show if checkout.stamp(Path::new(PLAN_FILE)).is_some() => {
                checkout
                    .replace(self.file("SHOWFILE", driver)?, Some(&driver.plan_json().await?))?;
                return Ok(None);
            }
            BuiltinStep::Show | BuiltinStep::PolicyCheck => return Ok(None),
            BuiltinStep::Import | BuiltinStep::StateRm => {
                let message =
                    "The steps `import` and `state_rm` belong in the stages of those names.";
                return Err(JobError::from(Problem::new(message, "Move the step.")));
            }
        };
        let is_terragrunt = project.workflow().is_some_and(|workflow| workflow.is_terragrunt);
        let program = if is_terragrunt { "terragrunt" } else { driver.release.engine.program() };
        let mut words = vec![
            program.to_owned(),
            name.to_owned(),
            "-input=false".to_owned(),
            "-no-color".to_owned(),
        ];
        words.extend(args);
        let (shown, command) = (words.join(" "), words.pop().unwrap_or_default());
        // The workspace stays selected from here on. The engine creates a missing one as it plans.
        if verb != BuiltinStep::Init && project.id.workspace != DEFAULT_WORKSPACE {
            self.env
                .entry("TF_WORKSPACE".to_owned())
                .or_insert_with(|| project.id.workspace.clone());
        }
        let ran = self.run(&Script { command, shell: words }, &shown, Stdout::Held, driver).await?;
        let output =
            OutputFilter { is_hidden: verb == BuiltinStep::Init, ..OutputFilter::default() };
        Ok(Some(StageStep { ran, name: format!("{program} {name}"), output }))
    }
}
