//! Checks a plan against the operator's policies, with Conftest.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use serde::Deserialize;
use sluice_config::{Entry, Tree};
use sluice_model::discovery::Problem;
use sluice_model::engine::Generation;
use sluice_model::limits::{MB, POLICY_BYTES};
use sluice_model::policy::{EXTENSIONS, PolicyBundle, PolicyResult};
use sluice_model::project::{Project, clean_path};
use sluice_model::text::shorten;
use sluice_sandbox::{Exit, Step};

use super::tool;
use crate::attempt::Attempt;
use crate::driver::Driver;
use crate::error::{JobError, Result};
use crate::workflow;

const NO_PLAN: &str = "The plan after this fails, so there is none to check.";
const NO_CONFTEST: &str = "The worker has no `conftest` in SLUICE_ENGINE_PATH or PATH.";
const CONTEXT_FILE: &str = "context.json";
const MAX_MESSAGES: usize = 200;
const MESSAGE_CHARS: usize = 2_000;

/// What Conftest prints for one namespace.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Report {
    successes: usize,
    failures: Vec<Message>,
    warnings: Vec<Message>,
    exceptions: Vec<Message>,
}

#[derive(Deserialize)]
struct Message {
    msg: String,
}

/// Conftest's reports for a policy set, or the reason why the set did not run.
type Reports = std::result::Result<Vec<Report>, String>;

/// Returns one result for each policy set. `has_plan` says whether a plan is saved in the checkout.
pub async fn check(driver: &mut Driver<'_>, has_plan: bool) -> Result<Vec<PolicyResult>> {
    let Driver { attempt, project, .. } = *driver;
    // The directory is outside the checkout, so the run's code can neither read nor change the
    // policies.
    let dir = tempfile::tempdir_in(attempt.dir.path())?;
    let conftest = match (&attempt.worker.conftest, driver.release.generation()) {
        _ if !has_plan => Err(NO_PLAN),
        (_, Generation::V011) => Err("Terraform 0.11 cannot print a plan as JSON."),
        (None, _) => Err(NO_CONFTEST),
        (Some(program), _) => {
            fs::write(dir.path().join("plan.json"), driver.plan_json().await?)?;
            Ok(program)
        }
    };
    let stage = &project.workflow_settings.policy_stage;
    let stage_result = workflow::policy::run(driver, stage).await?;
    let bundles = bundles(attempt, project).await?;
    write_context(attempt, dir.path(), &bundles).await?;
    let mut results = Vec::new();
    for (place, bundle) in bundles.iter().enumerate() {
        let mut reports = match (&stage_result.conftest, conftest) {
            (None, _) => Ok(Vec::new()),
            (Some(_), Ok(_)) if bundle.repo_path.is_some() && bundle.files.is_empty() => Err(
                "The default branch has no policy at its `path`, from this project's directory."
                    .to_owned(),
            ),
            (Some(extra), Ok(program)) => run(driver, program, dir.path(), bundle, extra).await?,
            // A repair may take several steps, so an owner can let one through.
            (_, Err(NO_PLAN)) => {
                let failures = vec![Message { msg: NO_PLAN.to_owned() }];
                Ok(vec![Report { failures, ..Report::default() }])
            }
            (_, Err(why)) => Err(why.to_owned()),
        };
        // A custom check has a script for each set. Any other script's result counts for every set.
        let is_paired = stage.is_custom && stage_result.script_failures.len() == bundles.len();
        let own = stage_result
            .script_failures
            .iter()
            .enumerate()
            .filter(|(at, _)| !is_paired || *at == place);
        let failures =
            own.filter_map(|(_, message)| Some(Message { msg: message.clone()? })).collect();
        if let Ok(reports) = &mut reports {
            reports.push(Report { failures, ..Report::default() });
        }
        results.push(result(driver, bundle, reports));
    }
    Ok(results)
}

/// Checks the plan again just before it is applied, against the sets that may read who applies it
/// and who has approved. No script runs, since this run has an apply's credentials.
pub async fn check_before_apply(driver: &Driver<'_>) -> Result<()> {
    let Driver { attempt, project, .. } = *driver;
    let mut bundles = bundles(attempt, project).await?;
    bundles.retain(PolicyBundle::may_read_context);
    if bundles.is_empty() {
        return Ok(());
    }
    let stage = &project.workflow_settings.policy_stage;
    let Some(extra) = workflow::policy::conftest_args(driver, stage)? else { return Ok(()) };
    let Some(program) = &attempt.worker.conftest else {
        return Err(JobError::Refused(format!("its policies cannot be checked. {NO_CONFTEST}")));
    };
    let dir = tempfile::tempdir_in(attempt.dir.path())?;
    fs::write(dir.path().join("plan.json"), driver.plan_json().await?)?;
    write_context(attempt, dir.path(), &bundles).await?;
    for bundle in &bundles {
        let reports = run(driver, program, dir.path(), bundle, &extra).await?;
        let PolicyResult { set, failures, error, .. } = result(driver, bundle, reports);
        if let Some(why) = error.as_ref().or(failures.first()) {
            let why = shorten(why, 300);
            return Err(JobError::Refused(format!(
                "the policy set `{set}` refuses the apply: {why}."
            )));
        }
    }
    Ok(())
}

async fn bundles(attempt: &Attempt, project: &Project) -> Result<Vec<PolicyBundle>> {
    let mut bundles = attempt.client.policies().await?;
    for bundle in &mut bundles {
        if let Some(path) = &bundle.repo_path {
            bundle.files = committed_files(attempt, project, path).await?;
        }
    }
    Ok(bundles)
}

/// The context costs calls to the forge, so it is fetched only if a rule may read it.
async fn write_context(attempt: &Attempt, dir: &Path, bundles: &[PolicyBundle]) -> Result<()> {
    if bundles.iter().any(PolicyBundle::may_read_context) {
        let context = attempt.client.policy_context().await?.map_err(JobError::Postponed)?;
        fs::write(dir.join(CONTEXT_FILE), serde_json::json!({ "sluice": context }).to_string())?;
    }
    Ok(())
}

/// Reads a set's policies from the default branch, so that a merge request cannot write its own.
async fn committed_files(
    attempt: &Attempt,
    project: &Project,
    path: &str,
) -> Result<BTreeMap<String, String>> {
    let Some(root) = clean_path(&format!("{}/{path}", project.id.dir)) else {
        return Ok(BTreeMap::new());
    };
    let tips = attempt.git.fetch(&attempt.client, attempt.assignment.task.refs()).await?;
    let tree = attempt.git.tree(&tips.default).await?;
    let is_policy = |entry: &&Entry| {
        let path = Path::new(&entry.path);
        (root == "." || path.starts_with(&root))
            && EXTENSIONS.iter().any(|extension| path.extension() == Some(extension.as_ref()))
    };
    let entries = Vec::from_iter(tree.entries().iter().filter(is_policy));
    if entries.iter().map(|entry| entry.size).sum::<u64>() > POLICY_BYTES as u64 {
        let message =
            format!("The policies in `{root}` are over the limit of {} MB.", POLICY_BYTES / MB);
        return Err(Problem::new(message, "Give them a directory of their own.").into());
    }
    let read = |entry: &&Entry| {
        let name = entry.path.strip_prefix(&format!("{root}/")).unwrap_or(&entry.path).to_owned();
        Ok((name, String::from_utf8_lossy(&tree.read(&entry.path)?).into_owned()))
    };
    entries.iter().map(read).collect()
}

async fn run(
    driver: &Driver<'_>,
    program: &Path,
    dir: &Path,
    bundle: &PolicyBundle,
    extra: &[String],
) -> Result<Reports> {
    let set = format!("sets/{}", bundle.set.name);
    for (name, text) in &bundle.files {
        let within =
            clean_path(&format!("{set}/{name}")).ok_or(std::io::ErrorKind::InvalidFilename);
        let path = dir.join(within.map_err(std::io::Error::from)?);
        fs::create_dir_all(path.parent().unwrap_or(dir))?;
        fs::write(path, text)?;
    }
    // Without the last flag, a rule whose function fails would simply not match.
    let flags = "test --no-color --output json --all-namespaces --show-builtin-errors".split(' ');
    let worker = &driver.attempt.worker;
    let step = Step {
        program: program.to_owned(),
        args: flags
            .chain(
                ["--policy", &set, "--data", &set].into_iter().filter(|_| !bundle.files.is_empty()),
            )
            .chain(["--data", CONTEXT_FILE].into_iter().filter(|_| bundle.may_read_context()))
            .chain(extra.iter().map(String::as_str))
            .chain(["plan.json"])
            .map(str::to_owned)
            .collect(),
        env: [("HOME".to_owned(), dir.display().to_string())].into(),
        dir: dir.to_owned(),
        read: [&worker.settings.run_read[..], &[program.to_owned(), dir.to_owned()]].concat(),
        write: Vec::new(),
        may_reach_metadata: false,
        limits: tool::limits(driver),
    };
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    let exit = tool::capture(driver, &worker.sandbox, &step, &mut stdout, &mut stderr).await?;
    let rules = |report: &Report| {
        report.successes + report.failures.len() + report.warnings.len() + report.exceptions.len()
    };
    Ok(match (exit, serde_json::from_slice::<Vec<Report>>(&stdout)) {
        (Exit::Stopped { .. }, _) => return Err(JobError::Cancelled),
        (Exit::Code(0), Ok(reports)) if reports.iter().all(|report| rules(report) == 0) => {
            Err("It has no `deny`, `violation` or `warn` rule, so it would pass anything."
                .to_owned())
        }
        (Exit::Code(0), Ok(reports)) => Ok(reports),
        (Exit::Code(1), Ok(reports))
            if reports.iter().any(|report| !report.failures.is_empty()) =>
        {
            Ok(reports)
        }
        (Exit::TimedOut { .. }, _) => {
            Err(format!("Conftest took over {} seconds.", tool::TIME.as_secs()))
        }
        (Exit::OutOfMemory, _) => Err("Conftest ran out of memory.".to_owned()),
        _ => Err(format!("Conftest failed. {}", String::from_utf8_lossy(&stderr).trim())),
    })
}

/// Logs and returns a set's messages, masked: the plan's JSON holds its secrets in clear, and a
/// message may quote them.
fn result(driver: &Driver<'_>, bundle: &PolicyBundle, reports: Reports) -> PolicyResult {
    let (masker, log, set) = (driver.secrets.masker(), &driver.attempt.log, &bundle.set.name);
    let shown = |label: &str, text: &str| {
        let text = shorten(&masker.mask(text), MESSAGE_CHARS);
        log.line(&format!("sluice: policy set {set}: {label}: {text}"));
        text
    };
    let messages = |label, pick: fn(&Report) -> &Vec<Message>| {
        let mut all = Vec::from_iter(
            reports.iter().flatten().flat_map(pick).map(|message| shown(label, &message.msg)),
        );
        all.truncate(MAX_MESSAGES);
        all
    };
    PolicyResult {
        set: set.clone(),
        digest: bundle.set.digest.clone(),
        failures: messages("FAIL", |report| &report.failures),
        warnings: messages("WARN", |report| &report.warnings),
        error: reports.as_ref().err().map(|why| shown("it did not run", why)),
    }
}
