//! The flags that leave part of a configuration out of a plan.

use std::path::PathBuf;

use sluice_engine_core::Targets;
use sluice_engine_module::address::Address;
use sluice_engine_syntax::Diagnostic;

use crate::session::file_error;

#[derive(clap::Args)]
pub struct TargetFlags {
    /// Keep to this resource or module, and what it depends on
    #[arg(long, value_name = "ADDRESS")]
    target: Vec<Address>,
    /// Read such addresses from a file, one on each line
    #[arg(long, value_name = "FILE")]
    target_file: Vec<PathBuf>,
    /// Leave out this resource or module, and what depends on it
    #[arg(long, value_name = "ADDRESS")]
    exclude: Vec<Address>,
    /// Read such addresses from a file, one on each line
    #[arg(long, value_name = "FILE")]
    exclude_file: Vec<PathBuf>,
}

fn with_files(given: &[Address], files: &[PathBuf]) -> Result<Vec<Address>, Diagnostic> {
    let mut addresses = given.to_vec();
    for path in files {
        let text = std::fs::read_to_string(path).map_err(file_error(path.display()))?;
        for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim))
        {
            if !line.is_empty() && !line.starts_with('#') {
                // A `#` may be in a key, or start a comment.
                let before_comment = || line.rsplit_once('#')?.0.parse().ok();
                let address = line.parse().or_else(|why| before_comment().ok_or(why));
                addresses.push(address.map_err(|why| {
                    Diagnostic::error(
                        "Invalid address",
                        format!("{}, line {number}: {why}.", path.display()),
                    )
                })?);
            }
        }
    }
    Ok(addresses)
}

impl TargetFlags {
    pub fn read(&self) -> Result<Targets, Diagnostic> {
        let included = with_files(&self.target, &self.target_file)?;
        let excluded = with_files(&self.exclude, &self.exclude_file)?;
        if !included.is_empty() && !excluded.is_empty() {
            return Err(Diagnostic::error(
                "Incompatible options",
                "Give either targets or exclusions, and not both.",
            ));
        }
        Ok(Targets { included, excluded })
    }
}
