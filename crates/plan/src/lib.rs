//! Reads plans and state files, summarises them, and masks sensitive values. Nothing here does I/O.
//!
//! The engines mark sensitive values by path, and the marks do not follow every copy: a secret
//! given to `terraform_data.input` comes back unmarked as its `output`. So the marked values are
//! gathered as [`Secrets`], and a [`Masker`] hides them by value, in summaries and logs alike.

mod callers;
mod change;
pub mod cost;
mod data_types;
mod diff;
mod difference;
mod digest;
mod disagreement;
mod format;
mod log;
mod mask;
mod old_outputs;
mod old_plan;
mod paths;
mod plan;
mod progress;
pub mod pulumi;
mod redact;
mod remote;
mod review;
pub mod scanners;
mod schemas;
mod secret_names;
mod secrets;
mod snapshot;
mod state_diff;
mod summary;
mod text;
mod value;

pub use callers::{Cloud, SplitCredentials};
pub use log::{LineSplitter, error_excerpt, progress_line};
pub use mask::{HIDDEN, Masker, mask_urls, worth_masking};
pub use plan::Plan;
pub use progress::note_in;
pub use redact::{REDACTED, Redaction, redact};
pub use remote::{PublicOutputs, RemoteRead};
pub use review::ReviewInputs;
pub use schemas::Schemas;
pub use secrets::Secrets;
pub use snapshot::Snapshot;
pub use state_diff::{Values, searchable_resources, state_diff};

/// Why a plan cannot be shown. No message quotes a value or an address: nothing has been masked yet.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error(
        "the engine's JSON {problem} at line {line}, column {column}; check that no wrapper or \
         hook adds to the output of `show -json`, and plan again"
    )]
    Malformed { problem: &'static str, line: usize, column: usize },
    #[error(
        "line {line} of the engine's text is not part of a Terraform 0.11 plan; check that no \
         wrapper or hook adds to the output of `show`, and that no map key holds a line break"
    )]
    UnknownText { line: usize },
    #[error("the engine's JSON describes a state, not a plan; give `show -json` the plan file")]
    NotAPlan,
    #[error(
        "the plan is in JSON format {0}, and Sluice reads formats 0 and 1; upgrade Sluice or use \
         an earlier version of the engine"
    )]
    UnknownFormat(String),
    #[error(
        "the plan holds the action [{0}], which Sluice does not know; upgrade Sluice or use an \
         earlier version of the engine"
    )]
    UnknownAction(String),
    #[error("the engine's JSON nests over {} levels deep; flatten the value", format::MAX_DEPTH)]
    TooDeep,
    #[error(
        "the engine failed before it finished the plan; fix the errors in its output and plan again"
    )]
    Errored,
}

impl Error {
    /// What is wrong with a JSON document that no engine has printed, as a clause.
    fn json_problem(&self) -> String {
        match self {
            Self::Malformed { problem, line, column } => {
                format!("its JSON {problem} at line {line}, column {column}")
            }
            _ => format!("its JSON nests over {} levels deep", format::MAX_DEPTH),
        }
    }
}

impl From<serde_json::Error> for Error {
    /// Drops serde's own message, which may quote a secret.
    fn from(error: serde_json::Error) -> Self {
        let problem = match error.classify() {
            serde_json::error::Category::Eof => "ends early",
            serde_json::error::Category::Data => "has an unexpected shape",
            _ => "is not valid",
        };
        Self::Malformed { problem, line: error.line(), column: error.column() }
    }
}
