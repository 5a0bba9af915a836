//! The providers that a project needs.

mod mirror;
mod registry;
mod supply;

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::Serialize;
use sluice_config::{Code, Place, ProviderNeed};
use sluice_model::engine::{Engine, Version};

pub use self::supply::{ProviderSource, Supply, Verdict};
use crate::lock::Lock;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Provider {
    /// `namespace/type`, after its host if the code names one or it is not a public registry.
    pub source: String,
    pub constraints: Vec<String>,
    pub locked: Option<Version>,
    /// Where it is locked, or else where it is first needed.
    #[serde(flatten)]
    pub place: Place,
}

/// As the engines complete it.
pub fn source_of(need: &ProviderNeed) -> String {
    let source = need.source.as_ref().unwrap_or(&need.name).to_lowercase();
    if source.contains('/') { source } else { format!("hashicorp/{source}") }
}

/// Those in `code`, and those that only the lock file knows of, since a remote module needs them.
/// Of two entries for one provider, that of `engine` counts.
pub fn of_project(
    code: &[Rc<Code>],
    lock: &Lock,
    lock_path: &str,
    engine: Engine,
) -> Vec<Provider> {
    let mut all: BTreeMap<String, Provider> = BTreeMap::new();
    let new = |source: &String, place| Provider {
        source: source.clone(),
        constraints: Vec::new(),
        locked: None,
        place,
    };
    for need in code.iter().flat_map(|code| &code.providers) {
        let provider =
            all.entry(source_of(need)).or_insert_with_key(|it| new(it, need.place.clone()));
        provider.constraints.extend(need.constraints.iter().cloned());
    }
    for locked in &lock.providers {
        let address = format!("{}/{}", locked.host, locked.name);
        let is_public = Engine::PUBLISHED.iter().any(|engine| engine.registry() == locked.host);
        let is_spelt_out = !is_public || all.contains_key(&address);
        let is_implied = is_public && (!is_spelt_out || all.contains_key(&locked.name));
        let sources = [is_spelt_out.then_some(address), is_implied.then(|| locked.name.clone())];
        for source in sources.into_iter().flatten() {
            let place = Place::new(lock_path, locked.line);
            let provider = all.entry(source).or_insert_with_key(|it| new(it, place.clone()));
            if provider.locked.is_none() || locked.host == engine.registry() {
                (provider.locked, provider.place) = (Some(locked.version.clone()), place);
            }
        }
    }
    for provider in all.values_mut() {
        provider.constraints.sort();
        provider.constraints.dedup();
    }
    all.into_values().collect()
}
