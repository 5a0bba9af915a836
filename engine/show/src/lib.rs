//! Plans and states as OpenTofu's JSON, and as text.

mod checks;
mod configuration;
mod expressions;
mod generated;
mod json;
mod plan;
mod provider_configs;
mod state;
mod text;

pub use generated::generated_body;
pub use json::{Json, plain};
pub use plan::plan_json;
pub use state::{outputs_json, state_json};
pub use text::{outputs_text, resource_text};
