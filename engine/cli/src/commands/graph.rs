//! The command `graph`.

use sluice_engine_core::{EngineResult, outline};

use crate::arguments::VariableFlags;
use crate::session::CliSession;
use crate::terminal::print_line;
use crate::unsupported::refusal;

#[derive(clap::Args)]
pub struct Args {
    /// The operation whose graph is shown. Only plan is supported
    #[arg(long = "type", value_name = "TYPE", default_value = "plan", hide_possible_values = true)]
    #[arg(value_parser = ["plan", "plan-refresh-only", "plan-destroy", "apply"])]
    kind: String,
    #[command(flatten)]
    variables: VariableFlags,
}

pub fn run(args: &Args, session: &mut CliSession) -> EngineResult {
    if args.kind != "plan" {
        return Err(refusal(&format!("the flag -type={} of \"graph\"", args.kind)).into());
    }
    let root = session.root_with_encryption(&args.variables.0)?;
    let state = session.store(&root)?.read()?.unwrap_or_default();
    let project = session.project(root, Some(&state))?;
    print_line(&sluice_engine_show::graph_dot(&outline(&project, &state)?))
}
