//! The plan memory: digests of the instances that are known to match their configuration.
//!
//! A digest covers the configuration and the stored object alike. So a memory that is out of date
//! only matches fewer instances. Nothing but a quick preview relies on it.

use std::collections::BTreeSet;
use std::sync::Mutex;

use aws_lc_rs::digest::{Context, SHA256};
use sluice_engine_module::IgnoreChanges;
use sluice_engine_state::{Attributes, ProviderAddress, StateObject, write_paths};
use sluice_engine_value::{Marks, Value, msgpack};

use crate::graph::DeclaredResource;
use crate::walk::WalkContext;
use crate::{LoadedProject, locked};

const DIGEST_BYTES: usize = 16;

pub(crate) type Digest = [u8; DIGEST_BYTES];

/// What earlier operations have left, and what this one has found.
pub struct PlanMemory {
    earlier: BTreeSet<Digest>,
    found: Mutex<BTreeSet<Digest>>,
}

impl PlanMemory {
    /// The stored form is one digest after another, so any bytes are a valid memory.
    pub fn decode(bytes: &[u8]) -> Self {
        let earlier = bytes.as_chunks().0.iter().copied().collect();
        Self { earlier, found: Mutex::default() }
    }

    /// The memory after a full plan, which has looked at every instance.
    pub fn after_plan(&self) -> Vec<Digest> {
        locked(&self.found).iter().copied().collect()
    }

    /// The memory after an apply, which has looked only at the instances that change.
    pub fn after_apply(&self) -> Vec<Digest> {
        locked(&self.found).union(&self.earlier).copied().collect()
    }
}

fn digest(parts: &[&[u8]]) -> Digest {
    let mut hash = Context::new(&SHA256);
    for part in parts {
        hash.update(&(part.len() as u64).to_le_bytes());
        hash.update(part);
    }
    std::array::from_fn({
        let whole = hash.finish();
        move |index| whole.as_ref()[index]
    })
}

/// The state file indents the JSON that the engine holds in one line.
fn without_indentation(json: &str) -> Vec<u8> {
    let (mut is_in_string, mut is_escaped) = (false, false);
    let is_kept = |byte: &u8| {
        is_in_string ^= *byte == b'"' && !is_escaped;
        is_escaped = *byte == b'\\' && !is_escaped;
        is_in_string || !byte.is_ascii_whitespace()
    };
    json.bytes().filter(is_kept).collect()
}

fn without_secrets(value: &Value) -> Value {
    if !value.marks().is_empty() {
        Value::null(value.ty().clone())
    } else if value.deep_marks().is_empty() {
        value.clone()
    } else {
        value.rebuilt(|_, part| without_secrets(part))
    }
}

/// Covers a provider's program and settings, since those such as `default_tags` change every
/// resource. Credentials are left out: they differ between runs, and change nothing.
pub(crate) fn provider_digest(
    project: &LoadedProject,
    address: &ProviderAddress,
    marked_config: &Value,
) -> Option<Digest> {
    let (schema, program) = project.providers.0.get(&address.source)?;
    let program = program.as_ref().and_then(|path| path.file_name()).unwrap_or_default();
    let config = without_secrets(marked_config).unmarked_deep();
    let config = msgpack::encode(&config, &schema.own.block.ty).ok()?;
    Some(digest(&[address.source.to_string().as_bytes(), program.as_encoded_bytes(), &config]))
}

impl WalkContext<'_> {
    /// Whether an earlier operation found that `record` matches `config`.
    pub(crate) fn remembers(
        &self,
        declared: &DeclaredResource,
        config: &Value,
        record: &StateObject,
    ) -> bool {
        self.control.memory.as_ref().is_some_and(|memory| {
            self.instance_digest(declared, config, record)
                .is_some_and(|digest| memory.earlier.contains(&digest))
        })
    }

    /// Notes that `record` matches `config`.
    pub(crate) fn remember(
        &self,
        declared: &DeclaredResource,
        config: &Value,
        record: &StateObject,
    ) {
        if let Some(memory) = &self.control.memory
            && let Some(digest) = self.instance_digest(declared, config, record)
        {
            locked(&memory.found).insert(digest);
        }
    }

    fn instance_digest(
        &self,
        declared: &DeclaredResource,
        config: &Value,
        record: &StateObject,
    ) -> Option<Digest> {
        let schema = &declared.subject.resource_type.block;
        let Attributes::Json(attributes) = &record.attributes else { return None };
        // A value that the state may not hold must not be stored as a digest either.
        let is_storable =
            !schema.holds_write_only(config) && !config.deep_marks().has(Marks::EPHEMERAL);
        if record.is_tainted || !config.is_wholly_known() || !is_storable {
            return None;
        }
        let ignored = match &declared.block.lifecycle.ignored {
            IgnoreChanges::Nothing => String::new(),
            IgnoreChanges::All => "*".to_owned(),
            IgnoreChanges::Paths(paths) => {
                Vec::from_iter(paths.iter().map(|(path, _)| path.to_string())).join("\n")
            }
        };
        let mut sensitive = Vec::from_iter(record.sensitive.iter().map(ToString::to_string));
        sensitive.sort();
        Some(digest(&[
            &self.pool.digest_of(&declared.provider.with_key(record.provider.key.clone()))?,
            declared.block.name.kind.as_bytes(),
            &[declared.is_managed().into()],
            &msgpack::encode(&config.unmarked_deep(), &schema.ty).ok()?,
            write_paths(&config.paths_marked(Marks::SENSITIVE)).get().as_bytes(),
            ignored.as_bytes(),
            &record.schema_version.to_le_bytes(),
            &without_indentation(attributes),
            sensitive.join("\n").as_bytes(),
        ]))
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_space_outside_strings_is_left_out() {
        let json = "{\n  \"a b\": \"c \\\" d \\\\\",\n  \"e\": [ 1 ]\n}";
        assert_eq!(super::without_indentation(json), br#"{"a b":"c \" d \\","e":[1]}"#);
    }
}
