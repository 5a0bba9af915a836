//! One module for each command, or family of commands.

pub mod apply;
pub mod describe;
pub mod fmt;
pub mod force_unlock;
pub mod graph;
pub mod import;
pub mod init;
pub mod output;
pub mod plan;
pub mod providers;
mod replace_provider;
pub mod show;
pub mod state;
mod state_move;
pub mod stored;
pub mod validate;
pub mod version;
pub mod workspace;
