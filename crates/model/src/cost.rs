//! Infracost's estimate of what a plan changes in the monthly bill.

use serde::{Deserialize, Serialize};

use crate::text::count;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CostSettings {
    /// An ISO 4217 code.
    pub currency: String,
    /// The most that a plan may add each month without an approval, in whole units.
    pub monthly_limit: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Estimate {
    #[serde(flatten)]
    pub settings: CostSettings,
    /// The monthly difference, in hundredths of the currency. `None` if the estimate failed.
    pub monthly_cents: Option<i64>,
    /// How many of the changed resources have a price that Infracost could not find.
    pub unpriced: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CostReport {
    #[serde(flatten)]
    pub estimate: Estimate,
    /// Why the estimate failed, masked.
    pub error: Option<String>,
}

impl Estimate {
    /// Only an estimate that is whole can pass a limit.
    pub fn needs_approval(&self) -> bool {
        self.settings.monthly_limit.is_some_and(|limit| {
            self.unpriced > 0
                || self.monthly_cents.is_none_or(|cents| cents > i64::from(limit) * 100)
        })
    }

    /// As in `+12.30 USD`.
    pub fn amount(&self) -> Option<String> {
        let cents = self.monthly_cents?;
        let sign = match cents {
            ..0 => "-",
            0 => "",
            1.. => "+",
        };
        let (cents, currency) = (cents.unsigned_abs(), &self.settings.currency);
        Some(format!("{sign}{}.{:02} {currency}", cents / 100, cents % 100))
    }

    /// One or two sentences, for wherever the estimate shows.
    pub fn verdict(&self) -> String {
        let mut text = match (self.amount(), self.unpriced) {
            (None, _) => "The cost estimate failed.".to_owned(),
            (Some(amount), 0) => format!("The monthly cost changes by {amount}."),
            (Some(amount), unpriced) => format!(
                "The monthly cost changes by {amount}, and a price is missing for {}.",
                count(unpriced, "resource")
            ),
        };
        if let Some(limit) = self.settings.monthly_limit.filter(|_| self.needs_approval()) {
            let currency = &self.settings.currency;
            text += &format!(" The limit is {limit} {currency}, so the apply needs an approval.");
        }
        text
    }
}
