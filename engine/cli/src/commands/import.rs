//! The command `import`.

use sluice_engine_core::{EngineResult, ImportSource, PlanMode, PlanOptions, Targets};
use sluice_engine_module::address::{Address, Instance, Mode};
use sluice_engine_state::ObjectAddress;
use sluice_engine_syntax::Diagnostic;

use crate::arguments::{LockFlags, VariableFlags};
use crate::persister;
use crate::session::CliSession;
use crate::terminal::print_success;

#[derive(clap::Args)]
pub struct Args {
    /// An instance that the configuration declares
    address: Instance,
    /// The object's id, in the form that its provider documents
    id: String,
    #[command(flatten)]
    variables: VariableFlags,
    #[command(flatten)]
    locking: LockFlags,
}

pub fn run(args: &Args, session: &mut CliSession) -> EngineResult {
    let root = session.root_with_encryption(&args.variables.0)?.require_files()?;
    let mut store = session.store(&root)?;
    let variables = root.values()?;
    let object_address = ObjectAddress::from(args.address.clone());
    args.locking.lock(&mut store, "import", session)?;
    let mut state = store.read()?.unwrap_or_default();
    if state.objects.contains_key(&object_address) {
        return Err(Diagnostic::error(
            "Resource already managed",
            format!("The state has {object_address}. Take it out first, with state rm."),
        )
        .into());
    }
    let project = session.project(root, Some(&state))?;
    let Instance { module, resource, key } = args.address.clone();
    let is_managed = resource.mode == Mode::Managed;
    let options = PlanOptions {
        mode: PlanMode::RefreshOnly,
        skips_refresh: true,
        targets: Targets {
            included: vec![Address { modules: module, resource: Some((resource, key)) }],
            excluded: Vec::new(),
        },
        import: Some(ImportSource::Command(args.address.clone(), args.id.clone())),
        ..PlanOptions::default()
    };
    let mut plan = sluice_engine_core::plan(
        &project,
        &variables,
        state.clone(),
        &options,
        &session.control,
        None,
    )?;
    let missing = || {
        Diagnostic::error(
            "Import target does not exist",
            format!("The configuration has no resource {object_address}. Write its block first."),
        )
    };
    state.objects.insert(
        object_address.clone(),
        plan.prior.objects.remove(&object_address).filter(|_| is_managed).ok_or_else(missing)?,
    );
    persister::save(&mut store, state)?;
    print_success("\nImport successful!");
    Ok(store.unlock()?)
}
