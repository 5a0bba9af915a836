//! Has Infracost estimate a plan. It reads only the plan's JSON, so no code of the repository runs
//! where its key is.

use std::fs;

use sluice_model::cost::{CostReport, CostSettings, Estimate};
use sluice_model::engine::Generation;
use sluice_model::plan::PlanSummary;
use sluice_plan::cost::{masked_plan, parse_estimate};
use tokio::task::block_in_place;

use super::tool::{self, Answer, Call};
use crate::driver::Driver;
use crate::environment::{Variables, secrets_in};
use crate::error::Result;
use crate::network::is_network_variable;

/// Infracost gets these variables of the worker without `SLUICE_`. No run gets a `SLUICE_` one.
const PREFIX: &str = "SLUICE_INFRACOST_";
const DEFAULTS: [(&str, &str); 5] = [
    ("INFRACOST_SKIP_UPDATE_CHECK", "true"),
    ("INFRACOST_ENABLE_CLOUD", "false"),
    ("INFRACOST_ENABLE_CLOUD_UPLOAD", "false"),
    ("INFRACOST_ENABLE_DASHBOARD", "false"),
    ("INFRACOST_SELF_HOSTED_TELEMETRY", "false"),
];

pub async fn estimate(
    driver: &Driver<'_>,
    settings: &CostSettings,
    plan: &PlanSummary,
) -> Result<CostReport> {
    let env = environment(driver, settings);
    let keys = secrets_in(&env);
    let report = match run(driver, env, settings, plan).await? {
        Ok(estimate) => CostReport { estimate, error: None },
        Err(why) => {
            let why = keys.masker().mask(&driver.secrets.masker().mask(&why)).into_owned();
            CostReport {
                estimate: Estimate { settings: settings.clone(), monthly_cents: None, unpriced: 0 },
                error: Some(tool::abridged(&format!("Infracost failed: {why}"))),
            }
        }
    };
    let log = &driver.attempt.log;
    log.line(&format!("sluice: {}", report.estimate.verdict()));
    report.error.iter().for_each(|error| log.line(error));
    Ok(report)
}

fn environment(driver: &Driver<'_>, settings: &CostSettings) -> Variables {
    let worker = &driver.attempt.worker;
    let mut env = worker.environment.for_plan();
    env.retain(|name, _| is_network_variable(name));
    env.extend(DEFAULTS.map(|(name, value)| (name.to_owned(), value.to_owned())));
    env.extend(worker.settings.env.iter().filter_map(|(name, value)| {
        Some((format!("INFRACOST_{}", name.strip_prefix(PREFIX)?), value.clone()))
    }));
    env.insert("INFRACOST_CURRENCY".to_owned(), settings.currency.clone());
    env
}

async fn run(
    driver: &Driver<'_>,
    env: Variables,
    settings: &CostSettings,
    plan: &PlanSummary,
) -> Result<Answer<Estimate>> {
    if plan.changes.unread > 0 {
        return Ok(Err("the project's workflow saves no plan for it to read.".to_owned()));
    }
    if driver.release.generation() == Generation::V011 {
        return Ok(Err("Terraform 0.11 cannot print a plan as JSON.".to_owned()));
    }
    let json = driver.plan_json().await?;
    let json = match block_in_place(|| masked_plan(&json, &driver.secrets.masker())) {
        Ok(json) => json,
        Err(why) => return Ok(Err(format!("{why}."))),
    };
    let home = tempfile::tempdir_in(driver.attempt.dir.path())?;
    let home = home.path();
    fs::write(home.join("plan.json"), json)?;
    let args = "diff --path plan.json --format json --no-color".split(' ');
    let args = args.map(str::to_owned).collect();
    let call = Call { program: "infracost", args, env, dir: home.to_owned(), read: home, home };
    let printed = tool::run(driver, &driver.attempt.worker.sandbox, call).await?;
    Ok(printed.and_then(|printed| match printed.code {
        0 => parse_estimate(&printed.stdout, settings, plan).map_err(|why| printed.failure(&why)),
        _ => Err(printed.exit_failure()),
    }))
}
