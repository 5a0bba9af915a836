//! What an apply needs of a plan, in a form that can be stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use sluice_engine_module::address::Address;
use sluice_engine_provider::ImportTarget;
use sluice_engine_state::{ObjectAddress, ProviderAddress, State, read_paths, write_paths};
use sluice_engine_value::{Error, Marks, Result, Text, Type, Value, msgpack};

use crate::{
    ChangeAction, InstalledProviders, Plan, PlanMode, ResourceChange, Targets, VariableValues,
};

/// The part of a plan that an apply needs. Plan files hold the serialized names, so those must not
/// change.
#[derive(Serialize, Deserialize)]
pub struct SavedPlan {
    #[serde(rename = "goal")]
    pub mode: PlanMode,
    pub(crate) planned_at: String,
    targets: Vec<String>,
    #[serde(default)]
    excludes: Vec<String>,
    /// The values of the root module's variables, except the ephemeral ones.
    variables: BTreeMap<String, PackedValue>,
    changes: Vec<SavedChange>,
    /// The root outputs that the plan knew.
    #[serde(default)]
    outputs: BTreeMap<String, PackedValue>,
    prior: Box<RawValue>,
}

#[derive(Serialize, Deserialize)]
struct SavedChange {
    address: String,
    deposed: Option<String>,
    provider: String,
    action: ChangeAction,
    after: PackedValue,
    private: String,
    importing: Option<String>,
    /// The planned resource identity of a deletion. Any other change is planned again.
    identity: Option<PackedValue>,
}

#[derive(Serialize, Deserialize)]
struct PackedValue {
    msgpack: String,
    sensitive: Box<RawValue>,
}

fn bytes(text: &str) -> Result<Vec<u8>> {
    BASE64_STANDARD.decode(text).map_err(Error::new)
}

impl PackedValue {
    fn of(value: &Value, ty: &Type) -> Result<Self> {
        Ok(Self {
            msgpack: BASE64_STANDARD.encode(msgpack::encode(&value.unmarked_deep(), ty)?),
            sensitive: write_paths(&value.paths_marked(Marks::SENSITIVE)),
        })
    }

    fn unpack(&self, ty: &Type) -> Result<Value> {
        let value = msgpack::decode(&bytes(&self.msgpack)?, ty)?;
        Ok(value.marked_at(&read_paths(self.sensitive.get())?, Marks::SENSITIVE))
    }
}

fn unpack_all(all: &BTreeMap<String, PackedValue>) -> Result<BTreeMap<Text, Value>> {
    all.iter()
        .map(|(name, packed)| Ok((name.as_str().into(), packed.unpack(&Type::Dynamic)?)))
        .collect()
}

impl SavedPlan {
    pub fn of(plan: &Plan) -> Result<Self> {
        let change = |(object_address, change): (&ObjectAddress, &ResourceChange)| {
            let after = if change.action == ChangeAction::NoOp {
                &change.resource_type.block.null()
            } else {
                &change.after
            };
            let identity =
                change.after_identity.as_ref().filter(|_| change.action == ChangeAction::Delete);
            Ok(SavedChange {
                address: object_address.instance.to_string(),
                deposed: object_address.deposed.as_deref().map(str::to_owned),
                provider: change.provider.to_string(),
                action: change.action,
                after: PackedValue::of(after, &change.resource_type.block.ty)?,
                private: BASE64_STANDARD.encode(&change.private),
                importing: change.importing.as_ref().map(ToString::to_string),
                identity: identity.map(|it| PackedValue::of(it, &Type::Dynamic)).transpose()?,
            })
        };
        let persistent =
            plan.variables.iter().filter(|(_, value)| !value.deep_marks().has(Marks::EPHEMERAL));
        let variables = persistent
            .map(|(name, value)| Ok((name.to_string(), PackedValue::of(value, &Type::Dynamic)?)));
        let known = plan
            .outputs
            .iter()
            .filter(|(_, output)| output.action.keeps_object() && output.after.is_wholly_known());
        let outputs = known.map(|(name, output)| {
            Ok((name.to_string(), PackedValue::of(&output.after, &Type::Dynamic)?))
        });
        Ok(Self {
            mode: plan.mode,
            planned_at: plan.planned_at.clone(),
            targets: plan.targets.included.iter().map(ToString::to_string).collect(),
            excludes: plan.targets.excluded.iter().map(ToString::to_string).collect(),
            variables: variables.collect::<Result<_>>()?,
            changes: plan.changes.iter().map(change).collect::<Result<_>>()?,
            outputs: outputs.collect::<Result<_>>()?,
            prior: plan.prior.to_raw(),
        })
    }

    /// The prior state, with the lineage and the serial of the state that was planned against.
    pub fn prior(&self) -> sluice_engine_state::Result<State> {
        State::decode(self.prior.get().as_bytes())
    }

    pub fn variables(&self) -> Result<VariableValues> {
        unpack_all(&self.variables)
    }

    pub(crate) fn outputs(&self) -> Result<BTreeMap<Text, Value>> {
        unpack_all(&self.outputs)
    }

    pub(crate) fn targets(&self) -> Result<Targets> {
        let parse = |all: &[String]| -> Result<Vec<Address>> {
            all.iter().map(|address| address.parse().map_err(Error::new)).collect()
        };
        Ok(Targets { included: parse(&self.targets)?, excluded: parse(&self.excludes)? })
    }

    /// The planned changes. Their `before` is null, since an apply takes it from the prior state.
    pub(crate) fn changes(
        &self,
        providers: &InstalledProviders,
    ) -> Result<BTreeMap<ObjectAddress, ResourceChange>> {
        let change = |saved: &SavedChange| {
            let instance: sluice_engine_module::address::Instance =
                saved.address.parse().map_err(Error::new)?;
            let provider = ProviderAddress::parse(&saved.provider)
                .ok_or_else(|| Error::new("a provider has no name"))?;
            let resource_type = providers
                .resource_type(&provider.source, &instance.resource)
                .map_err(|why| Error::new(&why.detail))?;
            let change = ResourceChange {
                provider: Arc::new(provider),
                action: saved.action,
                reason: None,
                before: resource_type.block.null(),
                after: saved.after.unpack(&resource_type.block.ty)?,
                replace_paths: Vec::new(),
                private: bytes(&saved.private)?,
                // An apply only counts the imports, since the prior state holds their objects.
                importing: saved.importing.clone().map(ImportTarget::Id),
                before_identity: None,
                after_identity: saved
                    .identity
                    .as_ref()
                    .map(|it| it.unpack(&Type::Dynamic))
                    .transpose()?,
                resource_type,
            };
            Ok((
                ObjectAddress { instance, deposed: saved.deposed.as_deref().map(Text::from) },
                change,
            ))
        };
        self.changes.iter().map(change).collect()
    }
}
