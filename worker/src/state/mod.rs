//! Reading, backing up, writing and uploading states.

pub mod backup;
pub mod resources;
pub mod session;
pub mod unsaved;
pub mod uploader;
