//! Scans the merge and the target branch, and reports the results that only the merge has.
//!
//! The code comes from git's objects and not from the checkout, which the plan could have changed.

mod copy;
mod programs;

use std::collections::BTreeSet;

use sluice_config::ScannedCode;
use sluice_model::forge::Sha;
use sluice_model::project::Project;
use sluice_model::run::Source;
use sluice_model::scanners::{Program, ScanReport, ScanResult, Scanner};
use sluice_model::text::shorten;
use sluice_plan::scanners::{Placed, introduced};
use tokio::task::block_in_place;

use self::copy::CodeCopy;
use super::tool::{self, Answer};
use crate::checkout::submodules::Unfetchable;
use crate::driver::Driver;
use crate::error::Result;

const MAX_RESULTS: usize = 200;
const MESSAGE_CHARS: usize = 500;
const NAME_CHARS: usize = 300;
const NO_CODE: &str = "The repository has no Terraform code for this project, so none was scanned.";
const NO_BASELINE: &str = "The target branch could not be scanned, so every result counts as new.";

/// The results that are new, and what limits them.
type Compared = (Vec<ScanResult>, Option<&'static str>);

pub async fn scan_change(
    driver: &Driver<'_>,
    source: &Source,
    scanners: &[Scanner],
) -> Result<Vec<ScanReport>> {
    let Driver { attempt, project, .. } = *driver;
    let source = source.with_code_of(project);
    let merged = match attempt.worker.merges.remembered(&source) {
        Some(merged) => merged,
        None => attempt.full_merge(&source).await?,
    };
    let code = read_code(driver, &merged.tree, project, &BTreeSet::new()).await?;
    let mut reports = Vec::new();
    for scanner in scanners {
        let compared = match &code {
            Ok(code) => compare(driver, scanner, code, &source.base).await?,
            Err(why) => Err(why.clone()),
        };
        reports.push(report(driver, scanner, compared));
    }
    Ok(reports)
}

async fn read_code(
    driver: &Driver<'_>,
    tree: &Sha,
    project: &Project,
    other_dirs: &BTreeSet<String>,
) -> Result<Answer<ScannedCode>> {
    let tree = driver.attempt.git.tree(tree).await?;
    let (engine, dir) = (driver.release.engine, &project.id.dir);
    let code =
        block_in_place(|| ScannedCode::read(&tree, engine, dir, &project.var_files, other_dirs));
    Ok(code.map_err(|problem| format!("the code cannot be read: {problem}")))
}

async fn compare(
    driver: &Driver<'_>,
    scanner: &Scanner,
    code: &ScannedCode,
    base: &Sha,
) -> Result<Answer<Compared>> {
    let attempt = driver.attempt;
    if code.modules.is_empty() {
        return Ok(Ok((Vec::new(), Some(NO_CODE))));
    }
    let found = match scan(driver, scanner, driver.project, code).await? {
        Ok(found) if found.is_empty() => return Ok(Ok((Vec::new(), None))),
        Ok(found) => found,
        Err(why) => return Ok(Err(why)),
    };
    // The project may have moved, or have had other variables.
    let before = attempt.assignment.task.on_default_branch().unwrap_or(driver.project);
    // TFLint judges a module's text, which a first call does not change. The others judge the
    // resources that a call makes.
    let is_linter = scanner.program == Program::Tflint;
    let other_dirs = if is_linter { &code.modules } else { &BTreeSet::new() };
    let (tree, _) = attempt.with_submodules(base, Unfetchable::StaysEmpty).await?;
    let baseline = match read_code(driver, &tree, before, other_dirs).await? {
        Ok(old) if old.modules.is_empty() => Ok(Vec::new()),
        Ok(old) if old == *code && before.env == driver.project.env => Ok(found.clone()),
        Ok(old) => scan(driver, scanner, before, &old).await?,
        Err(why) => Err(why),
    };
    let note = baseline.as_ref().err().map(|why| {
        let why = tool::abridged(&driver.secrets.masker().mask(why));
        attempt.log.line(&format!("sluice: {} failed on the target branch: {why}", scanner.name));
        NO_BASELINE
    });
    Ok(Ok((block_in_place(|| introduced(found, baseline.unwrap_or_default())), note)))
}

async fn scan(
    driver: &Driver<'_>,
    scanner: &Scanner,
    project: &Project,
    code: &ScannedCode,
) -> Result<Answer<Vec<Placed>>> {
    let copy = block_in_place(|| CodeCopy::write(driver.attempt.dir.path(), scanner, code))?;
    let sandbox = driver.attempt.worker.sandbox.offline();
    let mut found = Vec::new();
    for mut call in programs::calls(scanner, code, &copy) {
        let variables = project.env().filter(|(name, _)| name.starts_with("TF_VAR_"));
        call.env.extend(variables.map(|(name, value)| (name.clone(), value.clone())));
        let dir = call.dir.clone();
        let printed = tool::run(driver, &sandbox, call).await?;
        let results = match printed.and_then(|it| programs::results(scanner, &it, &copy)) {
            Ok(results) => results,
            Err(why) => return Ok(Err(why)),
        };
        let counted =
            results.into_iter().filter(|it| !(it.is_suppressed && scanner.allow_inline_ignores));
        found.extend(copy.place(code, &dir, counted.map(|it| it.result)));
    }
    Ok(Ok(found))
}

/// Masks, bounds and logs what a scanner has said. Code and variables can hold secrets, and a
/// message may quote them.
fn report(driver: &Driver<'_>, scanner: &Scanner, compared: Answer<Compared>) -> ScanReport {
    let (masker, log) = (driver.secrets.masker(), &driver.attempt.log);
    let shown =
        |text: &str, chars| shorten(&masker.mask(text).replace(char::is_control, " "), chars);
    let mut report = ScanReport {
        scanner: scanner.name.clone(),
        digest: scanner.digest.clone(),
        block: scanner.block,
        ..ScanReport::default()
    };
    match compared {
        Ok((results, note)) => {
            report.note = note.map(str::to_owned);
            report.more_results = results.len().saturating_sub(MAX_RESULTS);
            report.results.extend(results.into_iter().take(MAX_RESULTS).map(|result| ScanResult {
                file: result.file.as_ref().map(|file| shown(file, NAME_CHARS)),
                rule: shown(&result.rule, NAME_CHARS),
                message: shown(&result.message, MESSAGE_CHARS),
                ..result
            }));
        }
        Err(why) => {
            let error = format!("{} failed: {}", scanner.name, masker.mask(&why));
            report.error = Some(tool::abridged(&error));
        }
    }
    log.line(&format!("sluice: the scanner {} {}", report.scanner, report.verdict()));
    report.error.iter().chain(&report.note).for_each(|text| log.line(text));
    for result in &report.results {
        let ScanResult { severity, rule, message, .. } = result;
        let location = result.location().unwrap_or_default();
        log.line(&format!("  {severity} {location} {rule}: {message}"));
    }
    report
}
