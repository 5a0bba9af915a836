//! The command `state`.

use std::path::PathBuf;

use sluice_engine_core::EngineResult;
use sluice_engine_module::address::{Address, Instance};
use sluice_engine_state::State;
use sluice_engine_syntax::Diagnostic;

use super::replace_provider;
use super::show::show_state;
use super::state_move::moved;
use crate::arguments::{LockFlags, VariableFlags};
use crate::persister;
use crate::session::{CliSession, file_error};
use crate::terminal::{print, print_message};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the instances, or those under some addresses
    #[command(alias = "ls")]
    List {
        addresses: Vec<Address>,
        #[command(flatten)]
        variables: VariableFlags,
    },
    /// Show one instance
    Show {
        address: Instance,
        #[command(flatten)]
        variables: VariableFlags,
    },
    /// Print the state file, decrypted
    Pull(VariableFlags),
    /// Store a state file
    Push {
        /// Or - for standard input
        file: PathBuf,
        /// Even with another lineage or a lower serial
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        editing: EditFlags,
    },
    /// Give an instance, a resource or a module another address
    #[command(alias = "move")]
    Mv {
        from: Address,
        to: Address,
        #[command(flatten)]
        editing: EditFlags,
    },
    /// Forget instances, resources or modules, and destroy nothing
    #[command(alias = "remove")]
    Rm {
        #[arg(required = true)]
        addresses: Vec<Address>,
        #[command(flatten)]
        editing: EditFlags,
    },
    /// Have the objects of one provider name another
    ReplaceProvider(replace_provider::Args),
}

#[derive(clap::Args)]
pub struct EditFlags {
    /// Only say what would be done
    #[arg(long)]
    pub dry_run: bool,
    #[command(flatten)]
    variables: VariableFlags,
    #[command(flatten)]
    locking: LockFlags,
}

pub(super) fn no_match() -> Diagnostic {
    Diagnostic::error(
        "No matching objects",
        "The state has nothing at that address. See state list.",
    )
}

pub fn run(command: &Command, session: &mut CliSession) -> EngineResult {
    let variables = match command {
        Command::List { variables, .. }
        | Command::Show { variables, .. }
        | Command::Pull(variables) => variables,
        Command::Push { editing, .. }
        | Command::Mv { editing, .. }
        | Command::Rm { editing, .. }
        | Command::ReplaceProvider(replace_provider::Args { editing, .. }) => &editing.variables,
    };
    let root = session.root_with_encryption(&variables.0)?;
    let mut store = session.store(&root)?;
    if let Command::Push { editing, .. }
    | Command::Mv { editing, .. }
    | Command::Rm { editing, .. }
    | Command::ReplaceProvider(replace_provider::Args { editing, .. }) = command
    {
        editing.locking.lock(&mut store, "state", session)?;
    }
    match command {
        Command::ReplaceProvider(args) => replace_provider::run(args, &mut store)?,
        Command::Pull(_) => print(&store.pull()?.unwrap_or_default())?,
        Command::List { addresses, .. } => {
            let state = store.read()?.unwrap_or_default();
            let chosen = state.objects.keys().filter(|object_address| {
                addresses.is_empty()
                    || addresses.iter().any(|address| address.contains(&object_address.instance))
            });
            let mut lines = Vec::from_iter(
                chosen.map(|object_address| format!("{}\n", object_address.instance)),
            );
            lines.dedup();
            if lines.is_empty() && !addresses.is_empty() {
                return Err(no_match().into());
            }
            print(lines.concat().as_bytes())?;
        }
        Command::Show { address, .. } => {
            let found =
                store.read()?.unwrap_or_default().objects.remove_entry(&address.clone().into());
            show_state(
                &State { objects: [found.ok_or_else(no_match)?].into(), ..State::default() },
                false,
                root,
                session,
            )?;
        }
        Command::Push { file, force, editing } => {
            let bytes = std::fs::read(if file.as_os_str() == "-" {
                "/dev/stdin".as_ref()
            } else {
                file.as_path()
            });
            let new = root.encryption.state.decode(bytes.map_err(file_error(file.display()))?)?;
            // With -force, even a stored state that cannot be read is overwritten.
            let checked = store.read().and_then(|old| check_push(old.as_ref(), &new));
            if !force {
                checked?;
            }
            if !editing.dry_run {
                store.put(new)?;
            }
        }
        Command::Mv { from, to, editing } => {
            let moved = moved(store.read()?.unwrap_or_default(), from, to)?;
            if !editing.dry_run {
                persister::save(&mut store, moved)?;
            }
            print_message(&format!(
                "{} {from} to {to}",
                if editing.dry_run { "Would move" } else { "Moved" }
            ));
        }
        Command::Rm { addresses, editing } => {
            let mut state = store.read()?.unwrap_or_default();
            let gone = Vec::from_iter(state.objects.extract_if(.., |object_address, _| {
                addresses.iter().any(|address| address.contains(&object_address.instance))
            }));
            if gone.is_empty() {
                return Err(no_match().into());
            }
            if !editing.dry_run {
                persister::save(&mut store, state)?;
            }
            for (object_address, _) in gone.iter() {
                print_message(&format!(
                    "{} {}",
                    if editing.dry_run { "Would remove" } else { "Removed" },
                    *object_address
                ));
            }
        }
    }
    Ok(store.unlock()?)
}

fn check_push(old: Option<&State>, new: &State) -> Result<(), Diagnostic> {
    let problem = match old.filter(|old| !old.is_empty()) {
        Some(old) if old.lineage != new.lineage => {
            "The stored state has another lineage, so the two are unrelated."
        }
        Some(old) if old.serial > new.serial => {
            "The stored state has a higher serial, so it is newer."
        }
        Some(old) if old.serial == new.serial && old.encode() != new.encode() => {
            "The stored state has the same serial and other content."
        }
        _ => return Ok(()),
    };
    Err(Diagnostic::error(
        "The state was not pushed",
        format!("{problem} To overwrite it, add -force."),
    ))
}
