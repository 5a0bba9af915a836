//! Reads what a scanner prints, and picks the results that a change introduces.

mod baseline;
mod sarif;

pub use baseline::{Placed, introduced};
pub use sarif::{SarifResult, parse_sarif};
