//! Sluice's vocabulary, shared by the server and the workers. Nothing here does I/O.
//!
//! Most of these types are stored as JSON or cross the worker API. `sluice_documents` says how such
//! a type may change.

pub mod apply_rules;
pub mod command_settings;
pub mod cost;
pub mod created;
pub mod discovery;
pub mod doctor;
pub mod engine;
pub mod forge;
pub mod grouping;
pub mod identity;
pub mod limits;
pub mod modules;
pub mod notifications;
pub mod operation;
pub mod order;
pub mod other_repos;
pub mod plan;
pub mod policy;
pub mod progress;
pub mod project;
pub mod quick_preview;
pub mod regexp;
pub mod resources;
pub mod review;
pub mod rules;
pub mod run;
pub mod scanners;
pub mod secrets;
pub mod stage_names;
pub mod state;
pub mod switchover;
pub mod text;
pub mod time;
pub mod unsaved;
pub mod variables;
pub mod windows;
pub mod workflow;
pub mod workspaces;

pub use sluice_formats::address;

pub type Time = chrono::DateTime<chrono::Utc>;
