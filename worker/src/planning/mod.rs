//! The steps that jobs share to choose an engine, run `init`, make a plan and review it.

mod cost;
pub mod fallback;
pub mod first_state;
pub mod init;
mod inspect;
pub mod plan;
pub mod policies;
pub mod prepare;
mod quick_preview;
pub mod review;
mod scanners;
mod split_credentials;
mod state_header;
pub mod summary;
mod tool;
mod workspaces;
