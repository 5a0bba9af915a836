//! Compares a state that could not be saved with what its backend holds.

use std::collections::{BTreeMap, BTreeSet};

use sluice_model::created::Created;
use sluice_model::unsaved::{Digests, Outline};

use super::{STAYS_READABLE, Snapshot, object_id};
use crate::Masker;
use crate::digest::Digest;
use crate::format::Raw;
use crate::progress::whole_id;
use crate::summary::shown;
use crate::value::Value;

fn digest(value: &Value) -> String {
    let mut digest = Digest::default();
    digest.value(value);
    digest.finish()
}

fn digest_of_json(json: Raw) -> String {
    digest(&Value::parse_field(json).expect(STAYS_READABLE))
}

impl Snapshot {
    /// Digests of the state's objects and outputs. Deposed objects are left out, since an apply
    /// creates and drops them on its way.
    pub fn outline(&self) -> Outline {
        let file = self.file();
        let mut parts = BTreeMap::new();
        for instance in file.objects().filter(|object| object.mode != "data" && !object.is_deposed)
        {
            let id =
                object_id(&instance).expect(STAYS_READABLE).map(|id| digest(&Value::String(id)));
            let content = digest_of_json(instance.attributes.or(instance.flat_attributes));
            parts.insert(instance.address, Digests { id, content });
        }
        for (name, output) in file.root_outputs() {
            let content = digest_of_json(output.value);
            parts.insert(format!("output.{name}"), Digests { id: None, content });
        }
        Outline(parts)
    }

    /// The addresses of the tainted objects. An apply stores a resource as tainted while its
    /// provisioners run, with the same attributes.
    pub fn tainted(&self) -> BTreeSet<String> {
        self.file()
            .objects()
            .filter(|object| object.is_tainted)
            .map(|object| object.address)
            .collect()
    }

    /// This state's resources that `other` lacks, or has under another id.
    pub fn missing_from(&self, other: Option<&Snapshot>, masker: &Masker) -> Vec<Created> {
        let known = BTreeSet::from_iter(other.iter().flat_map(|state| state.objects.iter()));
        let missing = self.objects.iter().filter(|object| !known.contains(object));
        missing
            .map(|object| Created {
                address: shown(object.address(), masker),
                is_complete: true,
                id: object.id().and_then(|id| whole_id(id, masker)),
                is_id_private: false,
            })
            .collect()
    }
}
