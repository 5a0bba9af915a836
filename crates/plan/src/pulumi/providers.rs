//! The Pulumi provider for each object, since an id means something only in one account and region.

use std::collections::{BTreeSet, HashMap};

use super::Names;

/// What decides where an object is looked up.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    /// Pulumi's package, such as `aws`.
    pub package: &'static str,
    /// The provider configuration's address, as the state has it.
    pub configuration: String,
    /// From version 6 of the AWS provider, a resource may override its provider's region.
    pub region: Option<String>,
}

/// Names a provider for each place. A package with one place needs none but Pulumi's default.
pub fn name_providers(places: &BTreeSet<&Place>, names: &mut Names) -> HashMap<Place, String> {
    let label = |place: &Place| {
        let same = places.iter().filter(|other| other.configuration == place.configuration);
        let has_regions = same.filter(|other| other.region.is_some()).count() > 1;
        (place.package, place.configuration.clone(), place.region.clone().filter(|_| has_regions))
    };
    let labels: BTreeSet<_> = places.iter().map(|place| label(place)).collect();
    let mut named = HashMap::new();
    for key @ (package, configuration, region) in &labels {
        if labels.iter().filter(|other| other.0 == *package).count() > 1 {
            let (module, alias) = module_and_alias(configuration);
            // The bare name of the package is taken in a Pulumi program.
            let alias = alias.unwrap_or("default");
            let parts = [*package].into_iter().chain(module.split("module.")).chain([alias]);
            named.insert(key, names.unique(parts.chain(region.as_deref())));
        }
    }
    let name = |place: &&Place| Some(((*place).clone(), named.get(&label(place))?.clone()));
    places.iter().filter_map(name).collect()
}

/// Reads `module.a.provider["HOST/hashicorp/aws"].eu`, or `module.a.provider.aws.eu` from before
/// Terraform 0.13.
fn module_and_alias(configuration: &str) -> (&str, Option<&str>) {
    let ((module, rest), end_of_type) = match configuration.split_once("provider[") {
        Some(halves) => (halves, "]."),
        None => (configuration.rsplit_once("provider.").unwrap_or_default(), "."),
    };
    (module, rest.split_once(end_of_type).map(|(_, alias)| alias))
}
