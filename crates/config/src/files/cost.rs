//! The `cost` of a repository in `repos.yaml`. The doc comments on its keys are the schema's
//! descriptions.

use schemars::JsonSchema;
use serde::Deserialize;
use sluice_model::cost::CostSettings;

use super::yaml::{At, ProblemReport};

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Cost")]
pub struct CostEntry {
    /// Default: true.
    enabled: Option<bool>,
    /// A plan that adds more than this each month needs an approval. Default: no limit.
    #[serde(default, deserialize_with = "super::yaml::number")]
    monthly_limit: Option<At<u32>>,
    /// An ISO 4217 code. Default: USD.
    currency: Option<At<String>>,
}

impl CostEntry {
    /// `None` if the entry turns estimates off.
    pub fn read(self, report: &mut ProblemReport) -> Option<CostSettings> {
        let is_code = |text: &str| text.len() == 3 && text.bytes().all(|c| c.is_ascii_uppercase());
        if let Some(At { value, line }) = self.currency.as_ref().filter(|it| !is_code(&it.value)) {
            let message = format!("{value:?} is not the code of a currency");
            report.add(*line, message, "Write three capitals, such as EUR.");
        }
        (self.enabled != Some(false)).then(|| CostSettings {
            currency: self.currency.map_or_else(|| "USD".to_owned(), |currency| currency.value),
            monthly_limit: self.monthly_limit.map(|limit| limit.value),
        })
    }
}
