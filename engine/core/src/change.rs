//! A plan, and the changes in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sluice_engine_module::address::Instance;
use sluice_engine_provider::{ImportTarget, ResourceType};
use sluice_engine_state::{ObjectAddress, ProviderAddress, State};
use sluice_engine_value::{Path, Text, Value};

use crate::{Targets, VariableValues};

/// OpenTofu's planning modes. Saved plans hold the serialized names, so those must not change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PlanMode {
    #[default]
    #[serde(rename = "Converge")]
    Normal,
    #[serde(rename = "Refresh")]
    RefreshOnly,
    Destroy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ChangeAction {
    NoOp,
    Create,
    Read,
    Update,
    DeleteThenCreate,
    CreateThenDelete,
    ForgetThenCreate,
    Delete,
    Forget,
}

impl ChangeAction {
    pub fn replaces(self) -> bool {
        matches!(self, Self::DeleteThenCreate | Self::CreateThenDelete)
    }

    pub fn deletes(self) -> bool {
        self.replaces() || self == Self::Delete
    }

    pub fn forgets(self) -> bool {
        matches!(self, Self::Forget | Self::ForgetThenCreate)
    }

    /// Whether the object is in the state after the action.
    pub fn keeps_object(self) -> bool {
        !matches!(self, Self::Delete | Self::Forget)
    }
}

/// The planned change of one object.
#[derive(Clone)]
pub struct ResourceChange {
    pub provider: Arc<ProviderAddress>,
    pub resource_type: Arc<ResourceType>,
    pub action: ChangeAction,
    /// The `action_reason` of the plan's JSON.
    pub reason: Option<&'static str>,
    pub before: Value,
    /// The planned value. For a replacement or a read it lacks the schema's marks, as in OpenTofu.
    pub after: Value,
    pub replace_paths: Vec<Path>,
    pub private: Vec<u8>,
    pub importing: Option<ImportTarget>,
    pub before_identity: Option<Value>,
    pub after_identity: Option<Value>,
}

pub struct OutputChange {
    pub action: ChangeAction,
    pub before: Value,
    pub after: Value,
    pub is_sensitive: bool,
}

/// A complete plan. [`crate::SavedPlan`] is the part of it that an apply needs.
pub struct Plan {
    pub mode: PlanMode,
    pub targets: Targets,
    pub variables: VariableValues,
    pub planned_at: String,
    /// The state that the changes start from: the stored one after moves, upgrades and the refresh.
    pub prior: State,
    pub changes: BTreeMap<ObjectAddress, ResourceChange>,
    /// The changes that the refresh found to have been made outside.
    pub drift: BTreeMap<ObjectAddress, ResourceChange>,
    /// The previous address of each moved instance, by its new address.
    pub moved_from: BTreeMap<Instance, Instance>,
    pub outputs: BTreeMap<Text, OutputChange>,
    /// The attributes that some change refers to, however indirectly. An empty path stands for the
    /// whole object.
    pub relevant: Vec<(Instance, Path)>,
}

impl Plan {
    pub fn has_changes(&self) -> bool {
        let counts = |(object_address, change): (&ObjectAddress, &ResourceChange)| {
            change.action != ChangeAction::NoOp
                || change.importing.is_some()
                || self.moved_from.contains_key(&object_address.instance)
        };
        self.changes.iter().any(counts)
            || self.outputs.values().any(|output| output.action != ChangeAction::NoOp)
            || (self.mode == PlanMode::RefreshOnly
                && self.drift.values().any(|change| change.action != ChangeAction::NoOp))
    }
}
