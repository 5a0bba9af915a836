//! What Infracost is given, and what its JSON says.

use std::borrow::Cow;
use std::collections::HashSet;

use serde::Deserialize;
use serde_json::Value;
use sluice_model::cost::{CostSettings, Estimate};
use sluice_model::plan::{Action, PlanSummary};

use crate::{Error, Masker};

/// No bill is this large, and its hundredths still fit in an `i64`.
const LARGEST_AMOUNT: f64 = 1e15;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Output {
    currency: String,
    projects: Vec<Project>,
    diff_total_monthly_cost: Option<String>,
}

#[derive(Deserialize)]
struct Project {
    #[serde(default)]
    metadata: Value,
    breakdown: Option<Breakdown>,
}

#[derive(Deserialize)]
struct Breakdown {
    resources: Option<Vec<Resource>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resource {
    name: String,
    cost_components: Option<Vec<Value>>,
    subresources: Option<Vec<Resource>>,
}

impl Resource {
    fn lacks_price(&self) -> bool {
        self.cost_components.iter().flatten().any(|part| part["priceNotFound"] == true)
            || self.subresources.iter().flatten().any(Self::lacks_price)
    }
}

/// A plan's JSON with its secrets masked, since Infracost has the network. The error is a clause.
pub fn masked_plan(json: &[u8], masker: &Masker) -> Result<String, String> {
    let mut plan: Value = serde_json::from_slice(json).map_err(|error| {
        format!("the plan cannot be read: {}", Error::from(error).json_problem())
    })?;
    let mut pending = vec![&mut plan];
    while let Some(value) = pending.pop() {
        match value {
            Value::String(text) => {
                if let Cow::Owned(masked) = masker.mask(text) {
                    *text = masked;
                }
            }
            Value::Array(items) => pending.extend(items),
            Value::Object(fields) => pending.extend(fields.values_mut()),
            _ => {}
        }
    }
    Ok(plan.to_string())
}

/// Reads the output of `infracost diff --format json`. The error is a clause. It may quote
/// Infracost, so it must be masked.
pub fn parse_estimate(
    json: &[u8],
    settings: &CostSettings,
    plan: &PlanSummary,
) -> Result<Estimate, String> {
    let output: Output = serde_json::from_slice(json).map_err(|error| {
        format!("its output is not an estimate: {}", Error::from(error).json_problem())
    })?;
    // Infracost reports a project that it could not read, and counts it as free.
    let errors = output.projects.iter().filter_map(|it| it.metadata["errors"].as_array());
    if let Some(error) = errors.flatten().next() {
        let why = error["message"].as_str().unwrap_or("no reason is given");
        return Err(format!("it could not read the plan: {why}"));
    }
    if output.projects.is_empty() {
        return Err("its output has no project".to_owned());
    }
    if output.currency != settings.currency {
        return Err(format!("its prices are not in {}", settings.currency));
    }
    let amount = output.diff_total_monthly_cost.and_then(|text| text.parse::<f64>().ok());
    let amount = amount.filter(|amount| amount.abs() < LARGEST_AMOUNT);
    let amount = amount.ok_or("its output has no monthly difference")?;
    let changed = plan.resources.iter().filter(|change| {
        matches!(change.action, Action::Create | Action::Update | Action::Replace)
    });
    let changed: HashSet<_> = changed.map(|change| change.address.as_str()).collect();
    let resources =
        output.projects.iter().filter_map(|it| it.breakdown.as_ref()?.resources.as_ref());
    let unpriced =
        resources.flatten().filter(|it| it.lacks_price() && changed.contains(it.name.as_str()));
    Ok(Estimate {
        settings: settings.clone(),
        monthly_cents: Some((amount * 100.0).round() as i64),
        unpriced: unpriced.count(),
    })
}
