//! Validates, plans and applies a configuration, as OpenTofu does.
//!
//! A [`LoadedProject`] becomes a graph of its blocks. Each operation is one walk of that graph.
//! Variables, locals, outputs and providers are evaluated alike in every walk, and only the
//! treatment of resources differs.

mod apply;
mod builtin;
mod change;
mod checks;
mod control;
mod ephemeral;
mod graph;
mod instance_op;
mod memory;
mod object;
mod plan;
mod pool;
mod progress;
mod project;
mod repetition;
mod saved;
mod secret_log;
mod support;
mod validate;
mod walk;

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub use apply::{ApplyCounts, WorkingState, apply};
pub use builtin::tfvars::encode_expression;
pub use change::{ChangeAction, OutputChange, Plan, PlanMode, ResourceChange};
pub use control::OperationControl;
pub use graph::binding::{bind, required_providers, used_types};
pub use graph::outline::{OutlineKind, OutlineNode, outline};
pub use graph::targets::Targets;
pub use memory::PlanMemory;
pub use object::{recorded_value, stored_value};
pub use plan::{
    FEWEST_OBJECTS_FOR_PREVIEW, ImportSource, PlanOptions, PreviewWatcher, plan, refreshed_state,
};
pub use progress::{Activity, Progress, ProgressEvent};
pub use project::{InstalledProviders, LoadedProject};
pub use saved::SavedPlan;
pub use secret_log::SECRET_LOG;
use sluice_engine_eval::Diagnostics;
use sluice_engine_value::{Text, Value};
pub use support::{check_support, check_version};
pub use validate::validate;
pub use walk::console::ConsoleScope;

/// A result whose error is one or more diagnostics. Warnings go to the [`OperationControl`]
/// instead.
pub type EngineResult<T = ()> = Result<T, Diagnostics>;

/// The values of the root module's variables, converted to their types.
pub type VariableValues = BTreeMap<Text, Value>;

/// Locks a mutex even if it is poisoned. A panic fails only its own task, and the work of the other
/// tasks must still be saved.
fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn fail_if_any(errors: Diagnostics) -> EngineResult {
    if errors.is_empty() { Ok(()) } else { Err(errors) }
}

/// Consumes every result, and returns all of their errors together.
fn all(outcomes: impl IntoIterator<Item = EngineResult>) -> EngineResult {
    fail_if_any(outcomes.into_iter().filter_map(Result::err).flatten().collect())
}
