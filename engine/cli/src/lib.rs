//! `sluice engine`. It takes OpenTofu's commands, flags and exit codes.

mod arguments;
mod backend;
mod colour;
mod commands;
pub mod console;
mod generate_config;
mod json_log;
mod persister;
mod plan_file;
mod preview;
mod schemas;
mod session;
mod targeting;
mod terminal;
mod unsupported;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{ColorChoice, CommandFactory, FromArgMatches, Parser, Subcommand};
pub use plan_file::json_in_plan;
pub use preview::{MEMORY_FILE, PREVIEW_FILE, PROGRESS_FILE};
pub use session::REFUSAL_FILE;
use sluice_engine_core::EngineResult;
pub use sluice_engine_core::SECRET_LOG;
pub use sluice_engine_provider::{CALL_LOG, ProviderCall};
pub use sluice_engine_state::OPENTOFU_VERSION;
pub use terminal::REFUSAL;

use crate::commands::{
    apply, describe, fmt, force_unlock, graph, import, init, output, plan, providers, show, state,
    stored, validate, version, workspace,
};
use crate::session::CliSession;

/// The embedded engine
#[derive(Parser)]
#[command(name = "sluice engine", bin_name = "sluice engine", no_binary_name = true)]
#[command(args_override_self = true)]
struct Cli {
    /// Work in this directory
    #[arg(long, value_name = "DIR")]
    chdir: Option<PathBuf>,
    #[command(subcommand)]
    command: Command,
    /// Print no colours, even on a terminal
    #[arg(long, global = true)]
    no_color: bool,
    /// Has no effect: each warning is shown once
    #[arg(long, global = true)]
    compact_warnings: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Install providers and modules, and set up the backend
    #[command(after_help = "End with -then and another command to run that in the same process.")]
    Init(init::Args),
    /// Check the configuration, with no state and no credentials
    Validate(validate::Args),
    /// Show what an apply would change
    Plan(plan::Args),
    /// Carry out a saved plan, or plan and carry that out
    Apply(apply::Args),
    /// The same as apply -destroy
    Destroy(apply::Args),
    /// The same as apply -refresh-only -auto-approve
    Refresh(apply::Args),
    /// Show a saved plan, or the state
    Show(show::Args),
    /// Show the root module's outputs
    Output(output::Args),
    /// Bring an existing object into the state
    Import(import::Args),
    /// Read or edit the state
    #[command(subcommand)]
    State(state::Command),
    /// List, create, select or delete workspaces
    #[command(subcommand, alias = "env")]
    Workspace(workspace::Command),
    /// Release the lock of a run that has died
    ForceUnlock(force_unlock::Args),
    /// Evaluate the expressions on standard input
    Console(console::Args),
    /// Rewrite files in the canonical style
    Fmt(fmt::Args),
    /// Print the dependencies between blocks, in the DOT language
    Graph(graph::Args),
    /// Lock providers, or print their schemas
    #[command(subcommand)]
    Providers(providers::Command),
    /// Show the version, and those of the locked providers
    #[command(long_flag = "version", short_flag = 'v')]
    Version(version::Args),
    /// Write a provider's schemas to a file, for the cache
    #[command(hide = true)]
    Describe { program: PathBuf, out: PathBuf },
    /// Print the state as it is stored, from the backend that any engine's init has set up
    #[command(hide = true)]
    StoredState,
    /// Print the stored state as a saved plan has refreshed it
    #[command(hide = true)]
    RefreshedState(apply::Args),
}

/// Renders the JSON of a plan as text for people.
pub type PlanRenderer = fn(&str) -> Result<String, String>;

/// The flag that ends the arguments of `init`. What follows it is a command to run in the same
/// process if `init` succeeds.
pub const THEN: &str = "-then";

/// Runs the engine with the arguments that follow `sluice engine`.
pub fn run(mut arguments: Vec<OsString>, plan_renderer: PlanRenderer) -> ExitCode {
    let is_flag = |argument: &&OsString| argument.as_encoded_bytes().starts_with(b"-");
    let is_init = arguments.iter().find(|it| !is_flag(it)).is_some_and(|verb| verb == "init");
    let Some(at) = arguments.iter().position(|argument| is_init && argument == THEN) else {
        return run_command(arguments, plan_renderer);
    };
    let next = arguments.drain(at..).skip(1).collect();
    match run_command(arguments, plan_renderer) {
        ExitCode::SUCCESS => run_command(next, plan_renderer),
        failure => failure,
    }
}

fn run_command(arguments: Vec<OsString>, plan_renderer: PlanRenderer) -> ExitCode {
    let arguments = arguments::with_environment_args(arguments, |name| std::env::var(name).ok());
    let arguments = Vec::from_iter(arguments::with_two_dashes(arguments));
    // The flag is read here, since it must also hold for arguments that the parser rejects.
    let is_plain = arguments.iter().any(|argument| argument == "--no-color");
    colour::set_off(is_plain);
    let colours = if is_plain { ColorChoice::Never } else { ColorChoice::Auto };
    let mut parser = arguments::with_bool_switches(Cli::command()).color(colours);
    let matches = parser.try_get_matches_from_mut(&arguments);
    let cli = match matches.and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => cli,
        Err(error) => {
            match unsupported::refusal_for(&parser, &arguments, &error) {
                Some(refusal) => CliSession::new(plan_renderer).report(&[refusal]),
                None => _ = error.print(),
            }
            return ExitCode::from(u8::from(error.use_stderr()));
        }
    };
    if let Some(Err(why)) = cli.chdir.map(std::env::set_current_dir) {
        eprintln!("Error: the directory that -chdir names cannot be entered: {why}");
        return ExitCode::FAILURE;
    }
    let mut session = CliSession::new(plan_renderer);
    let outcome = dispatch(cli.command, &mut session);
    session.report(outcome.as_ref().err().map_or(&[], |errors| errors));
    outcome.unwrap_or(ExitCode::FAILURE)
}

fn dispatch(command: Command, session: &mut CliSession) -> EngineResult<ExitCode> {
    match command {
        Command::Plan(args) => return plan::run(&args, session),
        Command::Validate(args) => return validate::run(&args, session),
        Command::Console(args) => return console::run(&args, session),
        Command::Fmt(args) => return Ok(fmt::run(&args, session)),
        Command::Graph(args) => graph::run(&args, session),
        Command::Providers(command) => providers::run(&command, session),
        Command::Init(args) => init::run(&args, session),
        Command::Apply(args) => apply::run(&args, session),
        Command::Destroy(args) => apply::run(&args.destroying(), session),
        Command::Refresh(args) => apply::run(&args.refreshing(), session),
        Command::Show(args) => show::run(&args, session),
        Command::Output(args) => output::run(&args, session),
        Command::Import(args) => import::run(&args, session),
        Command::State(command) => state::run(&command, session),
        Command::Workspace(command) => workspace::run(&command, session),
        Command::ForceUnlock(args) => force_unlock::run(&args, session),
        Command::Version(args) => version::run(&args, session),
        Command::StoredState => stored::print_state(session),
        Command::RefreshedState(args) => apply::print_refreshed_state(&args, session),
        Command::Describe { program, out } => describe::run(&program, &out, session),
    }
    .map(|()| ExitCode::SUCCESS)
}
