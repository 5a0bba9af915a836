//! Handing objects to Pulumi. The previews have the shape that Pulumi 3.277.0 prints.

use super::*;

fn preview(imports: &[Value], op_of_table: &str) -> Edit {
    let step = |import: &Value| {
        let [kind, name] = ["type", "name"].map(|key| import[key].as_str().unwrap());
        let (urn, is_table) =
            (format!("urn:pulumi:prod::shop::{kind}::{name}"), kind.contains("dynamodb"));
        let mut new = json!({"urn": urn, "custom": true, "type": kind});
        if is_table {
            new["protect"] = json!(true);
        }
        let mut old = new.clone();
        old["id"] = import["id"].clone();
        old["outputs"] = json!({"id": import["id"]});
        json!({"op": if is_table { op_of_table } else { "same" }, "urn": urn, "oldState": old, "newState": new, "detailedDiff": null})
    };
    let urn = "urn:pulumi:prod::shop::pulumi:pulumi:Stack::shop-prod";
    let state = json!({"urn": urn, "custom": false, "type": "pulumi:pulumi:Stack"});
    let mut steps = vec![json!({"op": "same", "urn": urn, "oldState": state, "newState": state})];
    steps.extend(imports.iter().map(step));
    let mut preview = json!({"steps": steps, "changeSummary": {"same": steps.len()}});
    if op_of_table != "same" {
        preview["changeSummary"] = json!({"same": steps.len() - 1, op_of_table: 1});
        // Pulumi fails a preview that would replace a protected resource, and lists the step.
        let message = "error: unable to replace resource";
        preview["diagnostics"] = json!([{"message": message, "severity": "error"}]);
    }
    write("shop/pulumi-preview.json", preview.to_string())
}

#[tokio::test]
async fn a_handover_leaves_every_object_alive_and_a_preview_with_a_replace_stops_it() {
    let moto = Moto::start().await;
    let rig = moto.setup().await.file("modules/db/main.tf", table("", "\"orders\"")).start().await;
    let rest = AWS.to_owned() + &thing("stays", "1");
    let leaving = "module \"db\" {\n  source = \"../modules/db\"\n}\n\
        resource \"aws_ssm_parameter\" \"motd\" {\n  name = \"motd\"\n  type = \"String\"\n  insecure_value = \"hello\"\n}\n";
    rig.roll_out("add", &[write("shop/main.tf", rest), write("shop/leaving.tf", leaving)]).await;
    put_order(&moto, "orders").await;
    let before = rig.state("shop").await;

    let mr = rig.open("leave", &[write("docs/pulumi.md", "We move.")]).await;
    let summary = mr.command("sluice handover -p shop").await;
    assert_has(
        &summary,
        &[
            "the backup restores",
            "in no import file: `terraform_data`",
            "pulumi import --file import-protected.json --protect=true",
        ],
    );
    let file = |name: &str| {
        serde_json::from_str::<Value>(&copy_block(
            summary.split_once(&format!("`{name}`:")).unwrap().1,
            "json",
        ))
        .unwrap()
    };
    let imports = ["import-protected.json", "import-rest.json"]
        .map(|name| file(name)["resources"][0].clone());
    assert_eq!(
        imports[0],
        json!({"type": "aws:dynamodb/table:Table", "name": "db_main", "id": "orders"})
    );
    let snapshot =
        format!("runs/{}/backup", rig.runs("plan").await.last().unwrap()["id"].as_str().unwrap());
    assert_eq!(ids(&rig.get(&snapshot).await.json().await.unwrap()), ids(&before));
    let other = rig.open("other", &[write("shop/more.tf", thing("more", "1"))]).await;
    other.summary("Waiting for a lock").await;

    mr.push(&[preview(&imports, "replace"), delete("shop/leaving.tf")]).await;
    assert_has(
        &mr.summary("would create, delete or replace something").await,
        &["replace urn:pulumi:prod::shop::aws:dynamodb"],
    );
    assert_has(&mr.answer(WRITER, "apply").await, &["Nothing was applied"]);
    mr.push(&[preview(&imports, "same"), write("shop/leaving.tf", leaving)]).await;
    mr.summary("create module.db.aws_dynamodb_table.main").await;
    assert_eq!(rig.state("shop").await, before);

    mr.push(&[delete("shop/leaving.tf")]).await;
    let summary = mr.summary("`handover` dry run done").await;
    assert_eq!(
        copy_block(&summary, "diff"),
        "- aws_ssm_parameter.motd\n- module.db.aws_dynamodb_table.main\n"
    );
    assert_has(
        &mr.command("apply").await,
        &["`handover` is done in `shop`", "✅ Applied 1 project"],
    );
    assert_eq!(ids(&rig.state("shop").await).len(), 1);
    assert_eq!(count_orders(&moto, "orders").await, 1);
    assert_eq!(
        moto.call("ssm", "AmazonSSM.GetParameter", json!({"Name": "motd"})).await["Parameter"]["Value"],
        "hello"
    );
}
