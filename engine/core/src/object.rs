//! Converts an object between the JSON text of the state and the values that providers take.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::value::RawValue;
use sluice_engine_module::address::Mode;
use sluice_engine_provider::ResourceType;
use sluice_engine_state::{Attributes, ProviderAddress, StateObject};
use sluice_engine_value::{Marks, Result, Text, Type, Value, fail, json};

const OTHER_VERSION: &str =
    "another version of its provider stored it, so it must be planned and applied first";

/// One object of a resource instance, decoded by its schema.
#[derive(Clone)]
pub struct InstanceObject {
    /// The object's value, with its marks.
    pub value: Value,
    pub private: Vec<u8>,
    pub is_tainted: bool,
    pub dependencies: Arc<[Text]>,
    pub create_before_destroy: bool,
    pub skip_destroy: bool,
    pub identity: StoredIdentity,
}

/// The value of a stored object, with the marks of both the state and the schema. Fails if another
/// version of the schema stored it.
pub fn stored_value(record: &StateObject, resource_type: &ResourceType) -> Result<Value> {
    Ok(resource_type.block.mark(&recorded_value(record, resource_type)?))
}

/// Like [`stored_value`], but with only the marks that the state holds.
pub fn recorded_value(record: &StateObject, resource_type: &ResourceType) -> Result<Value> {
    if record.schema_version != resource_type.version && resource_type.mode != Some(Mode::Data) {
        fail!("{OTHER_VERSION}");
    }
    value_without_upgrade(record, resource_type)
}

/// The value that expressions see of an object outside the plan, whichever version of the schema
/// stored it.
pub fn value_without_upgrade(record: &StateObject, resource_type: &ResourceType) -> Result<Value> {
    let Attributes::Json(text) = &record.attributes else { fail!("{OTHER_VERSION}") };
    let value = json::decode(
        &without_unknown_attributes(text, &resource_type.block.ty),
        &resource_type.block.ty,
    )?;
    Ok(value.marked_at(&record.sensitive, Marks::SENSITIVE))
}

/// A resource identity in the state's form, with the version of its schema.
pub type StoredIdentity = Option<(u64, serde_json::Value)>;

pub fn with_marks(value: &Value, record: &StateObject, resource_type: &ResourceType) -> Value {
    resource_type.block.mark(&value.marked_at(&record.sensitive, Marks::SENSITIVE))
}

/// Removes the attributes that `ty` lacks from the JSON `text`. A provider may drop an attribute
/// without a new version of its schema.
pub fn without_unknown_attributes(text: &str, ty: &Type) -> String {
    fn holds_object(ty: &Type) -> bool {
        matches!(ty, Type::Object(_)) || ty.element().is_some_and(holds_object)
    }
    let stripped = || match ty {
        _ if !holds_object(ty) => None,
        Type::List(element) | Type::Set(element) => {
            let items: Vec<&RawValue> = serde_json::from_str(text).ok()?;
            Some(format!(
                "[{}]",
                Vec::from_iter(
                    items.iter().map(|item| without_unknown_attributes(item.get(), element))
                )
                .join(",")
            ))
        }
        _ => {
            let members: BTreeMap<String, &RawValue> = serde_json::from_str(text).ok()?;
            let kept = members.iter().filter_map(|(name, value)| {
                let inner =
                    if let Type::Object(object) = ty { object.get(name) } else { ty.element() }?;
                Some(format!(
                    "{}:{}",
                    serde_json::to_string(name).ok()?,
                    without_unknown_attributes(value.get(), inner)
                ))
            });
            Some(format!("{{{}}}", Vec::from_iter(kept).join(",")))
        }
    };
    stripped().unwrap_or_else(|| text.to_owned())
}

impl InstanceObject {
    pub fn new(value: Value, private: Vec<u8>) -> Self {
        Self {
            value,
            private,
            is_tainted: false,
            dependencies: [].into(),
            create_before_destroy: false,
            skip_destroy: false,
            identity: None,
        }
    }

    pub fn of(record: &StateObject, value: Value) -> Self {
        Self {
            value,
            private: record.private.clone(),
            is_tainted: record.is_tainted,
            dependencies: record.dependencies.clone(),
            create_before_destroy: record.create_before_destroy,
            skip_destroy: record.skip_destroy,
            identity: record.identity.clone(),
        }
    }

    pub fn record(
        &self,
        provider: &Arc<ProviderAddress>,
        resource_type: &ResourceType,
    ) -> Result<Arc<StateObject>> {
        let value = self.value.unmarked_deep().with_unknowns_as(Value::null);
        Ok(Arc::new(StateObject {
            provider: provider.clone(),
            is_tainted: self.is_tainted,
            schema_version: resource_type.version,
            attributes: Attributes::Json(json::encode(&value, &resource_type.block.ty)?),
            sensitive: self.value.paths_marked(Marks::SENSITIVE),
            private: self.private.clone(),
            dependencies: self.dependencies.clone(),
            create_before_destroy: self.create_before_destroy,
            skip_destroy: self.skip_destroy,
            identity: self.identity.clone(),
        }))
    }
}
