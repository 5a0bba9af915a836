//! The command `describe`.

use std::path::Path;

use sluice_engine_core::EngineResult;

use crate::session::{CliSession, file_error};

pub fn run(program: &Path, out: &Path, session: &CliSession) -> EngineResult {
    let name = program.display().to_string();
    let schemas = session.launcher().describe(&name, program, Path::new("."))?;
    Ok(std::fs::write(out, schemas).map_err(file_error(out.display()))?)
}
