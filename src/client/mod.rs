//! The commands that talk to a server, through its API.

mod find;
mod operations;
mod plan;
mod remote;
mod runs;
mod secret_input;
mod secrets;
mod state;
mod working_tree;

use clap::Subcommand;

#[derive(Subcommand)]
pub enum Command {
    /// Plan the working tree on a worker, and print the plan. It can never be applied
    Plan(plan::Plan),
    /// List runs, newest first
    Runs(runs::List),
    /// Print a run's log
    Logs(runs::Logs),
    /// Cancel a run
    Cancel(runs::Cancel),
    /// Find resources by id, name, type or address, in all projects
    Find(find::Find),
    /// List locks, and the merge requests that wait for each
    Locks(operations::Locks),
    /// Release a project's lock, and discard its plan
    Unlock(operations::Unlock),
    /// Stop new applies from starting in a repository
    Freeze(operations::Freeze),
    /// Lift a freeze, so that applies can start again
    Thaw(operations::Thaw),
    /// Read, compare, restore and import managed state
    #[command(subcommand)]
    State(state::Command),
    /// Set, list and delete the secrets of projects and stages
    #[command(subcommand)]
    Secret(secrets::Command),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        let done = match self {
            Self::Plan(command) => command.run().await,
            Self::Runs(command) => command.run().await,
            Self::Logs(command) => command.run().await,
            Self::Cancel(command) => command.run().await,
            Self::Find(command) => command.run().await,
            Self::Locks(command) => command.run().await,
            Self::Unlock(command) => command.run().await,
            Self::Freeze(command) => command.run().await,
            Self::Thaw(command) => command.run().await,
            Self::State(command) => command.run().await,
            Self::Secret(command) => command.run().await,
        };
        // A reader such as `head` may stop early.
        done.or_else(|error| match error.downcast_ref::<std::io::Error>() {
            Some(cause) if cause.kind() == std::io::ErrorKind::BrokenPipe => Ok(()),
            _ => Err(error),
        })
    }
}
