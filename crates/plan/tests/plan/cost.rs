//! Reading Infracost's output. The samples follow its JSON schema, and no real run has printed them.

use serde_json::{Value, json};
use sluice_model::cost::{CostSettings, Estimate};
use sluice_model::plan::{Action, PlanSummary, ResourceChange};
use sluice_plan::cost::{masked_plan, parse_estimate};

fn estimate(edit: impl FnOnce(&mut Value)) -> Result<Estimate, String> {
    let resource = |name: &str, lacks_price: bool| {
        let disk = json!({"name": "disk", "costComponents": [{"priceNotFound": lacks_price}]});
        json!({"name": name, "costComponents": [{"priceNotFound": false}], "subresources": [disk]})
    };
    let resources = [resource("aws_instance.new", false), resource("aws_instance.old", true)];
    let mut output = json!({
        "version": "0.2",
        "currency": "USD",
        "projects": [{"metadata": {"type": "terraform_plan_json"}, "breakdown": {"resources": resources}}],
        "diffTotalMonthlyCost": "-742.638",
    });
    edit(&mut output);
    let address = "aws_instance.new".to_owned();
    let change =
        ResourceChange { address, action: Action::Create, reason: None, diff: String::new() };
    let plan = PlanSummary { resources: vec![change], ..PlanSummary::default() };
    let settings = CostSettings { currency: "USD".into(), monthly_limit: Some(0) };
    parse_estimate(output.to_string().as_bytes(), &settings, &plan)
}

#[test]
fn a_missing_price_counts_only_for_a_resource_that_changes() {
    let whole = estimate(|_| {}).unwrap();
    assert_eq!((whole.amount().unwrap(), whole.needs_approval()), ("-742.64 USD".into(), false));
    let name = "/projects/0/breakdown/resources/1/name";
    let partial = estimate(|it| *it.pointer_mut(name).unwrap() = json!("aws_instance.new"));
    assert!(partial.unwrap().needs_approval());
}

#[test]
fn an_output_that_gives_no_difference_is_not_taken_for_free() {
    for (at, value) in [
        ("/diffTotalMonthlyCost", Value::Null),
        ("/diffTotalMonthlyCost", json!("NaN")),
        ("/currency", json!("EUR")),
        ("/projects", json!([])),
        ("/projects/0/metadata", json!({"errors": [{"code": 101, "message": "bad plan"}]})),
    ] {
        assert!(estimate(|it| *it.pointer_mut(at).unwrap() = value).is_err(), "{at}");
    }
}

#[test]
fn infracost_gets_no_secret() {
    let plan = json!({"after": [{"password": "hunter2-secret", "size": "large"}]}).to_string();
    let masked =
        masked_plan(plan.as_bytes(), &crate::support::masker(&["hunter2-secret"])).unwrap();
    assert!(masked.contains("large") && !masked.contains("hunter2"), "{masked}");
}
