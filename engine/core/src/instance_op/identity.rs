//! Resource identities: the attributes by which a provider tells one object from another.

use sluice_engine_value::{Value, json};

use super::InstanceOp;
use crate::EngineResult;
use crate::object::{InstanceObject, StoredIdentity};

impl InstanceOp<'_> {
    /// The identity of an upgraded object, as its provider takes it.
    pub fn identity_of(&self, object: &InstanceObject) -> Option<Value> {
        let (schema, (_, stored)) =
            self.resource_type().identity.as_ref().zip(object.identity.as_ref())?;
        json::decode(&stored.to_string(), &schema.block.ty).ok().filter(|it| !it.is_null())
    }

    /// What the state keeps of the identity that the provider has given. A type that has no identity
    /// keeps what another engine or another version of the provider has stored.
    pub fn identity_to_store(&self, given: Option<&Value>, old: &StoredIdentity) -> StoredIdentity {
        let Some(schema) = &self.resource_type().identity else { return old.clone() };
        let text = json::encode(given?, &schema.block.ty).ok()?;
        Some((schema.version, serde_json::from_str(&text).ok()?))
    }

    pub(super) fn upgrade_identity(&self, old: &StoredIdentity) -> EngineResult<StoredIdentity> {
        let resource_type = self.resource_type();
        let stored = old.as_ref().filter(|(_, identity)| !identity.is_null());
        match stored.zip(resource_type.identity.as_ref()) {
            Some(((version, _), schema)) if *version > schema.version => {
                Err(self.newer_provider_error())
            }
            Some(((version, identity), schema)) if *version < schema.version => {
                let upgraded = self.call_provider(|provider, reported| {
                    provider.upgrade_identity(
                        resource_type,
                        *version,
                        &identity.to_string(),
                        reported,
                    )
                })?;
                Ok(self.identity_to_store(Some(&upgraded), old))
            }
            _ => Ok(old.clone()),
        }
    }
}
