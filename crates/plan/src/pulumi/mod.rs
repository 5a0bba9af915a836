//! Handing a state's objects to Pulumi: the files for its `import`, and the check of its preview.

mod matching;
mod preview;
mod providers;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::LazyLock;

use serde_json::json;
use sluice_model::address::Address;

pub use self::preview::{Adoption, PREVIEW_COMMAND, PREVIEW_FILE};
use self::providers::{Place, name_providers};
use crate::data_types::holds_data;
use crate::snapshot::object_id;
use crate::summary::shown;
use crate::value::Value;
use crate::{Masker, Snapshot};

/// `pulumi import` protects all of a file or none of it, so there are two.
const FILES: [(&str, bool); 2] = [("import-protected.json", true), ("import-rest.json", false)];

/// For each resource type: Pulumi's token, and the forms of the import ID.
static TYPES: LazyLock<HashMap<&str, (&str, Vec<&str>)>> = LazyLock::new(|| {
    let rows = include_str!("types.txt").lines().filter(|line| !line.starts_with('#'));
    let row = |line: &'static str| {
        let mut words = line.split(' ');
        Some((words.next()?, (words.next()?, words.collect())))
    };
    rows.filter_map(row).collect()
});

/// The objects that are to change hands.
pub struct Handover<'a> {
    objects: Vec<HandoverObject>,
    masker: &'a Masker,
}

struct HandoverObject {
    address: String,
    id: Option<String>,
    arn: Option<String>,
    region: Option<String>,
    /// Whether a resource with this object's id could be another object of the whole state.
    is_id_shared: bool,
    is_deposed: bool,
    holds_data: bool,
    import: Option<PulumiImport>,
}

struct PulumiImport {
    token: &'static str,
    name: String,
    id: String,
    /// The attributes that the type's import IDs are made of, with this object's values.
    parts: Vec<(&'static str, String)>,
    place: Place,
    /// `None` for Pulumi's default provider.
    provider: Option<String>,
}

impl<'a> Handover<'a> {
    /// A handover of the objects in or under `addresses`, or of all objects if there is no address.
    pub fn new(state: &Snapshot, addresses: &[String], masker: &'a Masker) -> Self {
        let mut objects = read_objects(state, masker);
        // Objects that stay count too, since Pulumi could import one of them by mistake.
        mark_shared_ids(&mut objects);
        let mut names = Names::default();
        let places = objects.iter().flat_map(|object| &object.import).map(|import| &import.place);
        let providers = name_providers(&places.collect(), &mut names);
        let chosen: HashSet<_> = addresses.iter().map(String::as_str).collect();
        objects.retain(|object| {
            let address = Address::of(&object.address);
            chosen.is_empty() || address.containers().any(|container| chosen.contains(container))
        });
        for object in &mut objects {
            let Some(import) = &mut object.import else { continue };
            let address = Address::of(&object.address);
            let own = &address.local[address.kind.len()..];
            import.name = names.unique(address.modules().split("module.").chain([own]));
            import.provider = providers.get(&import.place).cloned();
        }
        Self { objects, masker }
    }

    /// The names and contents of the files for `pulumi import --file`.
    pub fn files(&self) -> Vec<(String, String)> {
        let file = |(name, has_data): (&str, bool)| {
            let objects = self.objects.iter().filter(|object| object.holds_data == has_data);
            let mut resources = Vec::new();
            let mut urns = BTreeMap::new();
            for import in objects.flat_map(|object| &object.import) {
                let mut entry = json!({"type": import.token, "name": import.name, "id": import.id});
                if let Some(provider) = &import.provider {
                    entry["provider"] = json!(provider);
                    let kind = format!("pulumi:providers:{}", import.place.package);
                    urns.insert(provider, format!("urn:pulumi:STACK::PROJECT::{kind}::{provider}"));
                }
                resources.push(entry);
            }
            let mut file = json!({"resources": resources});
            if !urns.is_empty() {
                file["nameTable"] = json!(urns);
            }
            (!resources.is_empty()).then(|| (name.to_owned(), format!("{file:#}\n")))
        };
        FILES.into_iter().filter_map(file).collect()
    }

    /// What to do before the imports, if the files name providers. Code is in backticks.
    pub fn providers_note(&self) -> Option<String> {
        let imports = self.objects.iter().flat_map(|object| &object.import);
        let mut providers = BTreeMap::new();
        for import in imports {
            let Some(name) = &import.provider else { continue };
            let (_, region) = providers.entry(name).or_insert((&import.place.configuration, None));
            *region = region.or(import.place.region.as_ref());
        }
        let describe = |(name, (configuration, region)): (&String, (&String, Option<&String>))| {
            let region = region.map(|region| format!(" in `{}`", shown(region, self.masker)));
            let configuration = shown(configuration, self.masker);
            format!("`{name}` for `{configuration}`{}", region.unwrap_or_default())
        };
        let providers = Vec::from_iter(providers.into_iter().map(describe)).join(", ");
        (!providers.is_empty()).then(|| {
            format!(
                "The import files name these providers: {providers}. Before you import, declare \
                 them in the Pulumi program, run `pulumi up`, and replace `STACK::PROJECT` in the \
                 files with the names of your stack and project."
            )
        })
    }

    /// One `pulumi import` command for each file.
    pub fn commands(&self) -> Vec<String> {
        let is_used = |(_, has_data): &(_, bool)| {
            self.objects
                .iter()
                .any(|object| object.holds_data == *has_data && object.import.is_some())
        };
        let command =
            |(name, has_data)| format!("pulumi import --file {name} --protect={has_data}");
        FILES.into_iter().filter(is_used).map(command).collect()
    }

    /// The types of the objects that are in no file.
    pub fn unmapped(&self) -> BTreeSet<String> {
        let left_out =
            self.objects.iter().filter(|object| object.import.is_none() && !object.is_deposed);
        left_out.map(|object| shown(Address::of(&object.address).kind, self.masker)).collect()
    }
}

/// All managed objects. Their imports have no name or provider yet.
fn read_objects(state: &Snapshot, masker: &Masker) -> Vec<HandoverObject> {
    let file = state.file();
    // The files are shown to whoever may read the merge request.
    let is_plain = |text: &str| masker.mask_value(text) == text;
    let mut objects = Vec::new();
    for instance in file.objects().filter(|object| object.mode != "data") {
        let id = object_id(&instance).ok().flatten();
        let attributes = Value::parse_field(instance.attributes.or(instance.flat_attributes)).ok();
        let filled = |form: &str| fill(form, attributes.as_ref()?);
        // The ids of Azure and Google Cloud say where an object is.
        let of_aws = |form: &str| filled(form).filter(|_| instance.kind.starts_with("aws_"));
        let (arn, region) = (of_aws("{arn}"), of_aws("{region}"));
        let import = TYPES.get(instance.kind).and_then(|(token, forms)| {
            let by_parts = forms.iter().find_map(|form| filled(form));
            let id = if forms.is_empty() { id.clone() } else { by_parts }?;
            let configuration: String = instance
                .provider
                .and_then(|raw| serde_json::from_str(raw.get()).ok())
                .unwrap_or_default();
            let texts = [&id, &instance.address, &configuration];
            let is_shown = texts.into_iter().chain(&region).all(|text| is_plain(text));
            let place =
                Place { package: token.split(':').next()?, configuration, region: region.clone() };
            let names = forms.iter().flat_map(|form| form.split(['{', '}']).skip(1).step_by(2));
            let part = |name| (name, filled(&format!("{{{name}}}")).unwrap_or_default());
            let parts = names.map(part).collect();
            let import =
                PulumiImport { token, name: String::new(), id, parts, place, provider: None };
            (is_shown && !instance.is_deposed).then_some(import)
        });
        objects.push(HandoverObject {
            holds_data: holds_data(instance.kind),
            is_deposed: instance.is_deposed,
            address: instance.address,
            is_id_shared: false,
            id,
            arn,
            region,
            import,
        });
    }
    objects
}

/// An object with an import can be taken only for one of its own type, and any other for any.
fn mark_shared_ids(objects: &mut [HandoverObject]) {
    let keys = |object: &HandoverObject| {
        let import = object.import.as_ref().map(|import| (Some(import.token), import.id.clone()));
        [import, Some((None, object.id.clone().unwrap_or_default()))].into_iter().flatten()
    };
    let mut uses = HashMap::<_, usize>::new();
    for key in objects.iter().flat_map(keys) {
        *uses.entry(key).or_default() += 1;
    }
    for object in objects {
        object.is_id_shared = keys(object).next().is_some_and(|key| uses[&key] > 1);
    }
}

/// Fills `form` with attributes. `None` if an attribute that `form` names is not set.
fn fill(form: &str, attributes: &Value) -> Option<String> {
    let part = |(at, part)| match attributes.get(part) {
        _ if at % 2 == 0 => Some(part),
        Some(Value::String(text)) if !text.is_empty() => Some(text.as_str()),
        _ => None,
    };
    form.split(['{', '}']).enumerate().map(part).collect()
}

/// The names that were given to resources and providers, and how often each was asked for.
#[derive(Default)]
struct Names(HashMap<String, usize>);

impl Names {
    /// A new name from the words in `parts`. Pulumi makes a variable of it, so it is an identifier.
    fn unique<'p>(&mut self, parts: impl Iterator<Item = &'p str>) -> String {
        let words = parts.flat_map(|part| part.split(|c: char| !c.is_ascii_alphanumeric()));
        let mut name = Vec::from_iter(words.filter(|word| !word.is_empty())).join("_");
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) {
            name.insert(0, 'r');
        }
        let uses = self.0.entry(name.clone()).or_default();
        *uses += 1;
        // No name is made with two underscores otherwise.
        if *uses == 1 { name } else { format!("{name}__{uses}") }
    }
}
