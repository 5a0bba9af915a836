//! The command `state replace-provider`.

use std::collections::BTreeSet;
use std::sync::Arc;

use sluice_engine_core::EngineResult;
use sluice_engine_module::ProviderSource;
use sluice_engine_module::address::{Instance, Key};
use sluice_engine_state::StateStore;
use sluice_engine_syntax::Diagnostic;

use super::state::EditFlags;
use crate::arguments::provider_source;
use crate::persister;
use crate::terminal::{confirm, print_message, print_success};

#[derive(clap::Args)]
pub struct Args {
    /// The provider that the state names, such as hashicorp/aws
    #[arg(value_parser = provider_source)]
    from: ProviderSource,
    /// The provider that it is to name
    #[arg(value_parser = provider_source)]
    to: ProviderSource,
    /// Do not ask first
    #[arg(long)]
    auto_approve: bool,
    #[command(flatten)]
    pub editing: EditFlags,
}

/// `store` is locked already.
pub fn run(args: &Args, store: &mut StateStore) -> EngineResult {
    let Args { from, to, .. } = args;
    let missing = || Diagnostic::error("No state", "This workspace has none. See workspace list.");
    let mut state = store.read()?.ok_or_else(missing)?;
    // The engine stores either public registry under one name, so each must match the other.
    if from.as_stored() == to.as_stored() {
        print_message(&format!("The engine stores {from} and {to} alike. Nothing was changed."));
        return Ok(());
    }
    let mut resources = BTreeSet::new();
    for (address, object) in &mut state.objects {
        if object.provider.source.as_stored() == from.as_stored() {
            Arc::make_mut(&mut Arc::make_mut(object).provider).source = to.clone();
            resources.insert(Instance { key: Key::None, ..address.instance.clone() });
        }
    }
    if resources.is_empty() {
        print_message(&format!("No resource in the state uses {from}. Nothing was changed."));
        return Ok(());
    }
    let lines = String::from_iter(resources.iter().map(|resource| format!("\n  {resource}")));
    print_message(&format!("These resources go from {from} to {to}:{lines}"));
    if args.editing.dry_run {
        return Ok(());
    }
    if !args.auto_approve {
        confirm("Do you want to make this change?")?;
    }
    persister::save(store, state)?;
    print_success("Replaced the provider.");
    Ok(())
}
