//! What the search for resources may know of a state.

use sluice_formats::state::StoredObject;
use sluice_model::resources::IndexedResource;

use super::attributes;
use crate::progress::whole_id;
use crate::summary::shown;
use crate::value::Value;
use crate::{Secrets, Snapshot};

/// The attributes that hold a resource's name in the cloud. The first that is set counts.
const NAMES: [&[&str]; 11] = [
    &["name"],
    &["bucket"],
    &["identifier"],
    &["cluster_identifier"],
    &["function_name"],
    &["domain_name"],
    &["alarm_name"],
    &["display_name"],
    &["tags", "Name"],
    &["metadata", "name"],
    &["manifest", "metadata", "name"],
];
/// The id of these types is their random value, which people use as a secret although no schema says so.
const RANDOM_VALUES: [&str; 4] = ["random_bytes", "random_id", "random_password", "random_string"];

/// The state's managed resources. A value is left out if the state marks it as sensitive, or if it
/// holds one of the state's secrets or of `secrets`.
pub fn searchable_resources(state: &Snapshot, mut secrets: Secrets) -> Vec<IndexedResource> {
    let file = state.file();
    secrets.add_stored_outputs(&file);
    let read = |object: StoredObject| {
        let attributes = attributes::compare([None, Some(&object)], &mut secrets).after;
        let resource = IndexedResource {
            id: text_at(&attributes, &["id"]).filter(|_| !RANDOM_VALUES.contains(&object.kind)),
            name: NAMES.iter().find_map(|path| text_at(&attributes, path)),
            arn: text_at(&attributes, &["arn"]),
            address: object.address,
        };
        (object.mode != "data" && !object.is_deposed).then_some(resource)
    };
    let resources = Vec::from_iter(file.objects().filter_map(read));
    let masker = secrets.masker();
    let public = |text: Option<String>| whole_id(&text?, &masker);
    let masked = |IndexedResource { address, id, name, arn }| IndexedResource {
        address: shown(&address, &masker),
        id: public(id),
        name: public(name),
        arn: public(arn),
    };
    resources.into_iter().map(masked).collect()
}

/// The text at `path`, unless anything on the way is sensitive. A block is a list of one object.
fn text_at(value: &Value, path: &[&str]) -> Option<String> {
    match (value, path) {
        (Value::String(text) | Value::Number(text), []) if !text.is_empty() => Some(text.clone()),
        (Value::Object(fields), [name, rest @ ..]) => text_at(fields.get(*name)?, rest),
        (Value::List(blocks), [_, ..]) => text_at(blocks.first()?, path),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn no_secret_can_be_searched_for() {
        let resource = |mode: &str, kind: &str, attributes: serde_json::Value, marked: &[&str]| {
            let path = |name: &&str| json!([{"type": "get_attr", "value": name}]);
            let marks = Vec::from_iter(marked.iter().map(path));
            let instance = json!({"attributes": attributes, "sensitive_attributes": marks});
            json!({"mode": mode, "type": kind, "name": "it", "instances": [instance]})
        };
        let resources = [
            resource("managed", "a_plain", json!({"id": 7, "tags": {"Name": "web"}}), &[]),
            resource("managed", "a_block", json!({"metadata": [{"name": "shop"}]}), &[]),
            resource(
                "managed",
                "a_marked",
                json!({"id": "db-codename", "name": "codename"}),
                &["name"],
            ),
            resource("managed", "a_short", json!({"id": "1", "tags": {"Name": "x"}}), &["tags"]),
            resource("managed", "a_given", json!({"id": "u-from-the-run", "arn": "arn:ok"}), &[]),
            resource("managed", "a_copy", json!({"name": "from-a-data-source"}), &[]),
            resource("data", "a_vault", json!({"value": "from-a-data-source"}), &["value"]),
            resource("managed", "random_string", json!({"id": "Zx81kQ"}), &[]),
        ];
        let state = json!({"version": 4, "serial": 1, "lineage": "l", "resources": resources});
        let mut secrets = Secrets::default();
        secrets.add("from-the-run");
        let found =
            searchable_resources(&Snapshot::parse(state.to_string().into()).unwrap(), secrets);
        let shown = |it: &IndexedResource| {
            let values = [&it.id, &it.name, &it.arn].into_iter().flatten().cloned();
            Vec::from_iter([it.kind().to_owned()].into_iter().chain(values)).join(" ")
        };
        assert_eq!(
            Vec::from_iter(found.iter().map(shown)),
            [
                "a_plain 7 web",
                "a_block shop",
                "a_marked",
                "a_short 1",
                "a_given arn:ok",
                "a_copy",
                "random_string"
            ]
        );
    }
}
