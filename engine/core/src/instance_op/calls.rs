//! The provider calls that need no planning: validate, upgrade, refresh, import and read.

use sluice_engine_eval::Diagnostics;
use sluice_engine_module::address::Mode;
use sluice_engine_provider::{ImportTarget, MoveSource, ProviderObject, StoredAttributes};
use sluice_engine_state::{Attributes, StateObject};
use sluice_engine_value::{Marks, Value};

use super::InstanceOp;
use crate::object::{InstanceObject, with_marks, without_unknown_attributes};
use crate::{Activity, EngineResult, ProgressEvent};

impl<'a> InstanceOp<'a> {
    pub fn validate(&self, config: &Value) -> EngineResult {
        crate::secret_log::log_marked(&self.resource_type().block.mark(config));
        let schema = &self.resource_type().block;
        if self.resource_type().mode != Some(Mode::Ephemeral)
            && let Some(path) = config
                .paths_marked(Marks::EPHEMERAL)
                .iter()
                .find(|path| !schema.is_write_only(path))
        {
            return Err(self
                .error(
                    "Invalid use of ephemeral value",
                    format!("{path} is stored, so its value cannot be ephemeral."),
                )
                .into());
        }
        self.call_provider(|provider, reported| {
            provider.validate(self.resource_type(), &config.unmarked_deep(), reported)
        })
    }

    /// Upgrades a stored object to the current schema. `previous_type` is set if the object was
    /// moved from another resource type.
    pub fn upgrade(
        &self,
        record: &StateObject,
        previous: Option<&str>,
    ) -> EngineResult<InstanceObject> {
        let resource_type = self.resource_type();
        let version = record.schema_version;
        let stripped = &mut String::new();
        let stored = match &record.attributes {
            Attributes::Json(text) if version == resource_type.version && previous.is_none() => {
                *stripped = without_unknown_attributes(text, &resource_type.block.ty);
                StoredAttributes::Json(stripped)
            }
            Attributes::Json(text) => StoredAttributes::Json(text),
            Attributes::Flat(map) => StoredAttributes::Flat(map),
        };
        let (value, private) = match previous {
            Some(previous) => {
                let provider = record.provider.source.as_stored().to_string();
                let origin = MoveSource {
                    provider,
                    kind: previous,
                    version,
                    stored,
                    private: &record.private,
                };
                self.call_provider(|provider, reported| {
                    provider.move_state(resource_type, origin, reported)
                })
                .map(|moved| (moved.value, moved.private))?
            }
            None if version > resource_type.version => return Err(self.newer_provider_error()),
            None => (
                self.call_provider(|provider, reported| {
                    provider.upgrade(resource_type, version, stored, reported)
                })?,
                record.private.clone(),
            ),
        };
        let identity =
            self.upgrade_identity(&record.identity.clone().filter(|_| previous.is_none()))?;
        Ok(InstanceObject {
            private,
            identity,
            ..InstanceObject::of(record, with_marks(&value, record, resource_type))
        })
    }

    pub(super) fn newer_provider_error(&self) -> Diagnostics {
        let detail =
            format!("A newer {} stored it. Use that version, or a later one.", self.address.source);
        self.error("Resource instance managed by newer provider version", detail).into()
    }

    fn check_storable(&self, value: &Value) -> EngineResult {
        let problem = if !value.is_wholly_known() {
            "a value is unknown"
        } else if self.resource_type().block.holds_write_only(value) {
            "a write-only value was given back"
        } else {
            return Ok(());
        };
        Err(self
            .provider_bug(
                "Provider produced invalid object",
                &sluice_engine_value::Error::new(problem),
            )
            .into())
    }

    /// Reads the object's current value from the provider. Returns `None` if it no longer exists.
    pub fn refresh(&self, object: &InstanceObject) -> EngineResult<Option<InstanceObject>> {
        self.report(ProgressEvent::RefreshStart, Some(&object.value));
        let bare = ProviderObject {
            value: object.value.unmarked_deep(),
            private: object.private.clone(),
            identity: self.identity_of(object),
        };
        let read =
            self.call_provider(|provider, reported| provider.read(&self.subject, &bare, reported))?;
        let schema = &self.resource_type().block;
        self.check_storable(&read.value)?;
        let value = schema
            .with_empty_blocks(&read.value)
            .marked_at(&object.value.paths_marked(Marks::SENSITIVE), Marks::SENSITIVE);
        let value = schema.mark(&value);
        self.report(ProgressEvent::RefreshComplete, Some(&value));
        Ok((!value.is_null()).then(|| InstanceObject {
            value,
            private: read.private,
            identity: self.identity_to_store(read.identity.as_ref(), &object.identity),
            ..object.clone()
        }))
    }

    pub fn import(&self, target: &ImportTarget) -> EngineResult<InstanceObject> {
        self.report(ProgressEvent::Note(&format!("Preparing import... [{target}]")), None);
        let mut found = self.call_provider(|provider, reported| {
            provider.import(self.resource_type(), target, reported)
        })?;
        found.retain(|object| !object.value.is_null());
        if found.len() > 1 {
            return Err(self
                .error("Cannot import", format!("Several objects have {target}."))
                .into());
        }
        let object = found
            .pop()
            .map(|ProviderObject { value, private, identity }| {
                let identity = self.identity_to_store(identity.as_ref(), &None);
                self.refresh(&InstanceObject { identity, ..InstanceObject::new(value, private) })
            })
            .transpose()?;
        let detail = format!(
            "The provider finds no object with {target}. Check that, and the provider's \
             account and region."
        );
        Ok(object
            .flatten()
            .ok_or_else(|| self.error("Cannot import non-existent remote object", detail))?)
    }

    /// Reads a data source. The result has the marks of `config`, and not those of the schema.
    pub fn read_data(&self, config: &Value) -> EngineResult<InstanceObject> {
        self.validate(config)?;
        let read = || {
            let value = self.call_provider(|provider, reported| {
                provider.read_data(&self.subject, &config.unmarked_deep(), reported)
            })?;
            if value.is_null() {
                let why = sluice_engine_value::Error::new("the data source has no value");
                return Err(self.provider_bug("Provider produced null object", &why).into());
            }
            self.check_storable(&value)?;
            Ok(value.marked_at(&config.paths_marked(Marks::SENSITIVE), Marks::SENSITIVE))
        };
        let shown = |value: &Value| Some(self.resource_type().block.mark(value));
        let value =
            self.control.perform(&self.object_address, Activity::Read, None, read, shown)?;
        Ok(InstanceObject::new(value, Vec::new()))
    }
}
