//! Import files, and previews in the shape that Pulumi 3.277.0 prints.

use serde_json::{Value, json};
use sluice_plan::Snapshot;
use sluice_plan::pulumi::{Adoption, Handover};

use crate::support::masker;

const TABLE: &str = "aws:dynamodb/table:Table";
const TOPIC: &str = "aws:sns/topic:Topic";
const AWS: &str = "provider[\"registry.opentofu.org/hashicorp/aws\"]";

/// `alias` follows the provider's address, with its dot.
fn resource(kind: &str, name: &str, alias: &str, attributes: Value) -> Value {
    json!({"mode": "managed", "type": kind, "name": name, "provider": format!("{AWS}{alias}"), "instances": [{"attributes": attributes}]})
}

fn snapshot(resources: &[Value]) -> Snapshot {
    let file = json!({"version": 4, "serial": 1, "lineage": "l", "resources": resources});
    Snapshot::parse(file.to_string().into_bytes()).unwrap()
}

fn state() -> Snapshot {
    let mut table = resource("aws_dynamodb_table", "orders", "", json!({"id": "orders"}));
    table["module"] = json!("module.shop[\"eu\"]");
    snapshot(&[
        table,
        resource("aws_sns_topic", "news", "", json!({"id": "arn:news"})),
        resource("acme_widget", "one", "", json!({"id": "w-1"})),
    ])
}

fn urn(kind: &str, name: &str) -> String {
    format!("urn:pulumi:prod::shop::{kind}::{name}")
}

/// A protected resource that stays the same. Only its old state has an id and outputs.
fn same(kind: &str, name: &str, provider: &str, outputs: Value) -> Value {
    let (urn, provider) = (urn(kind, name), urn("pulumi:providers:aws", provider) + "::b5b709ba");
    let new = json!({"urn": urn, "custom": true, "type": kind, "inputs": {}, "protect": true, "provider": provider});
    let mut old = new.clone();
    old["id"] = outputs["id"].clone();
    old["outputs"] = outputs;
    json!({"op": "same", "urn": urn, "provider": provider, "oldState": old, "newState": new, "detailedDiff": null})
}

fn step(op: &str, kind: &str, id: &str) -> Value {
    let mut step = same(kind, id, "default_7_0_0", json!({"id": id}));
    step["op"] = json!(op);
    let fields = step.as_object_mut().unwrap();
    fields
        .retain(|key, _| !matches!((op, &**key), ("create", "oldState") | ("delete", "newState")));
    step
}

fn digest(steps: &[Value]) -> Value {
    let urn = urn("pulumi:pulumi:Stack", "shop-prod");
    let state = json!({"urn": urn, "custom": false, "type": "pulumi:pulumi:Stack"});
    let stack = json!({"op": "same", "urn": urn, "oldState": state, "newState": state, "detailedDiff": null});
    let steps = [&[stack], steps].concat();
    let mut summary = json!({});
    for op in steps.iter().map(|step| step["op"].as_str().unwrap()) {
        summary[op] = json!(summary[op].as_u64().unwrap_or_default() + 1);
    }
    let warning = json!({"message": "warning: a property is deprecated\n", "severity": "warning"});
    json!({"steps": steps, "diagnostics": [warning], "duration": 28734191263_u64, "changeSummary": summary})
}

fn preview(steps: &[Value]) -> Vec<u8> {
    digest(steps).to_string().into_bytes()
}

fn check(state: &Snapshot, preview: &[u8]) -> Adoption {
    Handover::new(state, &[], &masker(&[])).check(preview)
}

#[track_caller]
fn assert_passes(state: &Snapshot, steps: &[Value]) {
    let adoption = check(state, &preview(steps));
    assert_eq!((adoption.blockers, adoption.adopted.len()), (vec![], steps.len()));
}

#[track_caller]
fn assert_blocked(state: &Snapshot, preview: &[u8], words: &str) {
    let blockers = check(state, preview).blockers;
    assert!(blockers.iter().any(|blocker| blocker.message.contains(words)), "{blockers:#?}");
}

/// The value of `key` in each entry of the first import file.
fn imported(handover: &Handover, key: &str) -> Vec<Value> {
    let file: Value = serde_json::from_str(&handover.files()[0].1).unwrap();
    file["resources"].as_array().unwrap().iter().map(|entry| entry[key].clone()).collect()
}

#[test]
fn the_files_hold_modules_too_and_protect_data_and_unmapped_types_are_listed() {
    let state = state();
    let masker = masker(&[]);
    let handover = Handover::new(&state, &[], &masker);
    let files = handover
        .files()
        .into_iter()
        .map(|(name, text)| (name, serde_json::from_str::<Value>(&text).unwrap()));
    assert_eq!(
        Value::Object(files.collect()),
        json!({
            "import-protected.json": {"resources": [{"type": TABLE, "name": "shop_eu_orders", "id": "orders"}]},
            "import-rest.json": {"resources": [{"type": TOPIC, "name": "news", "id": "arn:news"}]},
        })
    );
    assert_eq!(handover.commands()[0], "pulumi import --file import-protected.json --protect=true");
    assert_eq!(handover.providers_note(), None);
    assert_eq!(handover.unmapped(), ["acme_widget".to_owned()].into());
    assert_eq!(Handover::new(&state, &["module.shop".into()], &masker).files().len(), 1);
}

#[test]
fn only_a_whole_preview_that_keeps_every_object_passes() {
    let state = state();
    let (table, topic) = (step("same", TABLE, "orders"), step("update", TOPIC, "arn:news"));
    let good = preview(&[table.clone(), topic.clone()]);
    for text in [good.clone(), [&b"\xef\xbb\xbf"[..], &good, b"\r\n"].concat()] {
        let adoption = check(&state, &text);
        assert_eq!(
            (adoption.adopted.len(), adoption.blockers, adoption.notes.len()),
            (2, vec![], 1)
        );
    }
    for op in ["create", "delete", "replace", "create-replacement", "import"] {
        let steps = [table.clone(), topic.clone(), step(op, TOPIC, "other")];
        assert_blocked(&state, &preview(&steps), op);
    }
    let mut failed = digest(&[table.clone(), topic.clone()]);
    failed["diagnostics"] = json!([{"message": "error: EOF\n", "severity": "error"}]);
    assert_blocked(&state, failed.to_string().as_bytes(), "reports an error");
    let mut without_sames = digest(std::slice::from_ref(&topic));
    without_sames["changeSummary"]["same"] = json!(2);
    assert_blocked(&state, without_sames.to_string().as_bytes(), "without `--show-sames`");
    let mut unprotected = table.clone();
    unprotected["newState"].as_object_mut().unwrap().remove("protect");
    assert_blocked(&state, &preview(&[unprotected, topic]), "does not protect");
    assert_blocked(&state, &preview(&[table]), "aws_sns_topic.news");
    assert_blocked(&state, &good[..good.len() / 2], "no finished preview");
    assert_blocked(&state, b"{}", "changeSummary");
    assert_blocked(&state, b"\xff\xfe{\0}\0", "UTF-16");
}

#[test]
fn objects_in_several_regions_or_accounts_name_their_provider_and_match_only_there() {
    let orders = |region: &str, account: u8| {
        let arn = format!("arn:aws:dynamodb:{region}:{account}:table/orders");
        json!({"id": "orders", "region": region, "arn": arn})
    };
    let places = [
        ("home", "", "aws_default_us_east_1", orders("us-east-1", 1)),
        ("west", "", "aws_default_us_west_2", orders("us-west-2", 1)),
        ("eu", ".eu", "aws_eu", orders("eu-west-1", 1)),
        ("audit", ".audit", "aws_audit", orders("us-east-1", 2)),
    ];
    let state = snapshot(&places.clone().map(|(name, alias, _, attributes)| {
        resource("aws_dynamodb_table", name, alias, attributes)
    }));
    let masker = masker(&[]);
    let handover = Handover::new(&state, &[], &masker);
    assert_eq!(imported(&handover, "provider"), places.each_ref().map(|place| place.2));
    let entry = r#""aws_eu": "urn:pulumi:STACK::PROJECT::pulumi:providers:aws::aws_eu""#;
    assert!(handover.files()[0].1.contains(entry));
    let note = handover.providers_note().unwrap();
    assert!(note.contains(&format!("`aws_eu` for `{AWS}.eu` in `eu-west-1`")), "{note}");
    let only_eu = Handover::new(&state, &["aws_dynamodb_table.eu".into()], &masker);
    assert_eq!(imported(&only_eu, "provider"), ["aws_eu"]);

    let steps = places.map(|(name, _, provider, outputs)| same(TABLE, name, provider, outputs));
    assert_passes(&state, &steps);
    // Through a provider for the wrong place, Pulumi imports the first table again.
    for (at, name) in [(1, "west"), (2, "eu"), (3, "audit")] {
        let mut steps = steps.clone();
        steps[at]["oldState"]["outputs"] = orders("us-east-1", 1);
        assert_blocked(&state, &preview(&steps), &format!("these:\naws_dynamodb_table.{name}"));
    }
}

#[test]
fn without_an_arn_only_the_providers_name_tells_accounts_apart() {
    let inline =
        |name, alias| resource("aws_iam_role_policy", name, alias, json!({"id": "app:s3"}));
    let state = snapshot(&[inline("home", ""), inline("audit", ".audit")]);
    let step = |name, provider| {
        same("aws:iam/rolePolicy:RolePolicy", name, provider, json!({"id": "app:s3"}))
    };
    assert_passes(&state, &[step("home", "aws_default"), step("audit", "aws_audit")]);
    let steps = [step("home", "aws_default"), step("audit", "aws_default")];
    assert_blocked(&state, &preview(&steps), "same id:\naws_iam_role_policy.audit");
    // One resource does not stand for two addresses.
    let twice = snapshot(&[inline("home", ""), inline("again", "")]);
    assert_blocked(&twice, &preview(&steps[..1]), "same id:");
}

#[test]
fn providers_are_named_from_a_state_of_terraform_0_11() {
    let table = |provider| json!({"provider": provider, "primary": {"id": "orders"}});
    let resources = json!({
        "aws_dynamodb_table.a": table("provider.aws"),
        "aws_dynamodb_table.b": table("module.shop.provider.aws.eu"),
    });
    let modules = json!([{"path": ["root"], "resources": resources}]);
    let file = json!({"version": 3, "serial": 1, "lineage": "l", "modules": modules});
    let state = Snapshot::parse(file.to_string().into_bytes()).unwrap();
    let masker = masker(&[]);
    let handover = Handover::new(&state, &[], &masker);
    assert_eq!(imported(&handover, "provider"), ["aws_default", "aws_shop_eu"]);
}

#[test]
fn an_object_that_is_imported_by_its_parts_is_matched_by_them() {
    let permission = |name, function: &str, qualifier: &str| {
        let attributes = json!({"id": "Sns", "statement_id": "Sns", "function_name": function, "qualifier": qualifier});
        resource("aws_lambda_permission", name, "", attributes)
    };
    let attachment = json!({"id": "app-2024", "role": "app", "policy_arn": "arn:read"});
    let state = snapshot(&[
        permission("one", "one", ""),
        permission("live", "one", "live"),
        permission("two", "two", ""),
        resource("aws_iam_role_policy_attachment", "read", "", attachment),
    ]);
    let masker = masker(&[]);
    assert_eq!(
        imported(&Handover::new(&state, &[], &masker), "id"),
        ["one/Sns", "one:live/Sns", "two/Sns", "app/arn:read"]
    );
    let permission = |name, function: &str, qualifier: &str| {
        let outputs = json!({"id": "Sns", "statementId": "Sns", "function": function, "qualifier": qualifier});
        same("aws:lambda/permission:Permission", name, "default", outputs)
    };
    let attachment = |policy: &str| {
        let outputs = json!({"id": format!("app-{policy}"), "role": "app", "policyArn": policy});
        same("aws:iam/rolePolicyAttachment:RolePolicyAttachment", "read", "default", outputs)
    };
    let mut steps = [
        permission("two", "arn:aws:lambda:us-east-1:1:function:two", ""),
        permission("one", "one", ""),
        permission("live", "one", "live"),
        attachment("arn:read"),
    ];
    assert_passes(&state, &steps);
    assert_blocked(&state, &preview(&steps[1..]), "these:\naws_lambda_permission.two");
    steps[3] = attachment("arn:write");
    assert_blocked(&state, &preview(&steps), "these:\naws_iam_role_policy_attachment.read");
}
