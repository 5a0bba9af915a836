//! Access that widens, on plans that are written here. Those of the real AWS provider are in
//! `plan_engines`.

mod azure;
mod case;
mod google;

use serde_json::{Value, json};
use sluice_model::review::FindingKind::{self, *};
use sluice_plan::{Plan, ReviewInputs};

use self::case::{Case, check};
use crate::support::{masker, plan, resource};

fn check_written(groups: Vec<(FindingKind, Vec<Case>)>) {
    let change = |Case { address, before, after, .. }: &Case| {
        let action = match (before, after) {
            (None, _) => "create",
            (_, None) => "delete",
            _ => "update",
        };
        resource(address, json!({"actions": [action], "before": before, "after": after}))
    };
    let changes = Vec::from_iter(groups.iter().flat_map(|(_, cases)| cases).map(change));
    let plan = plan(json!({"resource_changes": changes}));
    groups.iter().for_each(|(kind, cases)| check(&plan, *kind, cases));
}

fn reasons(plan: &Plan, secrets: &[&str]) -> Vec<String> {
    let findings = plan.review(&masker(secrets), ReviewInputs::default()).findings;
    let findings = findings.into_iter().filter(|it| (OpenNetwork..Rename).contains(&it.kind));
    findings.flat_map(|finding| finding.reasons).collect()
}

fn one(address: &str, change: Value) -> Plan {
    plan(json!({"resource_changes": [resource(address, change)]}))
}

#[test]
fn google_cloud() {
    check_written(google::cases());
}

#[test]
fn azure() {
    check_written(azure::cases());
}

#[test]
fn terraform_0_11_is_judged_by_the_rows_that_it_prints() {
    let text = r#"  + aws_security_group.new
      ingress.#:                        "1"
      ingress.2541437006.cidr_blocks.#: "1"
      ingress.2541437006.cidr_blocks.0: "0.0.0.0/0"
      ingress.2541437006.from_port:     "22"
      ingress.2541437006.protocol:      "tcp"
      ingress.2541437006.to_port:       "22"
      vpc_id:                           "${aws_vpc.main.id}"

  ~ aws_security_group.described
      ingress.1.cidr_blocks.#: "1" => "0"
      ingress.1.cidr_blocks.0: "0.0.0.0/0" => ""
      ingress.1.from_port:     "22" => "0"
      ingress.1.protocol:      "tcp" => ""
      ingress.1.to_port:       "22" => "0"
      ingress.2.cidr_blocks.#: "0" => "1"
      ingress.2.cidr_blocks.0: "" => "0.0.0.0/0"
      ingress.2.description:   "" => "SSH"
      ingress.2.from_port:     "" => "22"
      ingress.2.protocol:      "" => "tcp"
      ingress.2.to_port:       "" => "22"

  ~ aws_db_instance.main
      deletion_protection: "true" => "false"

  ~ aws_db_instance.later
      deletion_protection: "true" => "${random_id.x.dec}"

  - aws_s3_bucket_public_access_block.unprinted
"#;
    assert_eq!(
        reasons(&Plan::parse_text(text.as_bytes()).unwrap(), &[]),
        [
            "`aws_security_group.new` opens TCP port 22 to `0.0.0.0/0`.",
            "`aws_db_instance.main` turns off deletion protection (`deletion_protection`).",
        ]
    );
}

#[test]
fn an_object_that_only_leaves_the_state_keeps_its_safeguards() {
    let before = json!({"bucket": "logs", "block_public_acls": true});
    let count = |action| {
        let change = json!({"actions": [action], "before": before});
        reasons(&one("aws_s3_bucket_public_access_block.x", change), &[]).len()
    };
    assert_eq!([count("delete"), count("forget")], [1, 0]);
}

#[test]
fn an_unmarked_copy_of_a_secret_is_masked() {
    let rule = json!({"cidr_ipv4": "0.0.0.0/0", "ip_protocol": "tcp", "from_port": 48213, "to_port": 48213});
    let change = json!({"actions": ["create"], "after": rule});
    assert_eq!(
        reasons(&one("aws_vpc_security_group_ingress_rule.x", change), &["48213"]),
        ["`aws_vpc_security_group_ingress_rule.x` opens TCP port (sensitive) to `0.0.0.0/0`."]
    );
}

#[test]
fn values_that_make_no_sense_open_nothing() {
    let rule = |cidr, first: i64, last: i64| {
        let rule =
            json!({"cidr_ipv4": cidr, "ip_protocol": "tcp", "from_port": first, "to_port": last});
        ("aws_vpc_security_group_ingress_rule.x", rule)
    };
    let policy = |text: &str| ("aws_iam_policy.x", json!({"policy": text}));
    for (address, after) in [
        rule("0.0.0.0/99999999999", 22, 22),
        rule("/0", 22, 22),
        rule("0.0.0.0/0", 23, 22),
        policy(r#"{"Statement": [1, null, {"Effect": "Allow", "Action": {}, "Condition": 2}]}"#),
        policy(&"[".repeat(10_000)),
        ("aws_security_group.x", json!({"ingress": [[], "x", null]})),
    ] {
        let change = json!({"actions": ["create"], "after": after});
        assert_eq!(reasons(&one(address, change), &[]), [""; 0], "{after}");
    }
}
