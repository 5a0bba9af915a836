//! Plans and states as OpenTofu's JSON, and as text.

mod checks;
mod configuration;
mod dot;
mod expressions;
mod generated;
mod json;
mod plan;
mod provider_configs;
mod schemas;
mod state;
mod text;

pub use dot::graph_dot;
pub use generated::generated_body;
pub use json::{Json, plain};
pub use plan::plan_json;
pub use schemas::{built_in_provider_json, provider_json};
pub use state::{outputs_json, state_json};
pub use text::{outputs_text, resource_text};
