//! Access that widens, and its near misses, as the real AWS provider plans them. The provider is slow
//! to start, so all cases share one plan. It is made from a written state, with no call to AWS.

#[path = "../../plan/access/case.rs"]
mod case;
mod network;
mod policies;
mod public;
mod safeguards;

use std::sync::LazyLock;

use serde_json::{Value, json};
use sluice_model::review::FindingKind::*;
use sluice_plan::{Plan, ReviewInputs};

use self::case::{Case, check, with};
use crate::engine::{Engine, OPENTOFU};

/// A value that is unknown until the apply.
const UNKNOWN: &str = "${terraform_data.later.output}";

const PROVIDER: &str = r#"
provider "aws" {
  region                      = "eu-west-1"
  access_key                  = "none"
  secret_key                  = "none"
  skip_credentials_validation = true
  skip_metadata_api_check     = true
  skip_requesting_account_id  = true
  # No call is expected. One that is made all the same stays on this machine, and fails.
  https_proxy = "http://127.0.0.1:1"
  max_retries = 1
}
resource "terraform_data" "later" { input = "x" }
"#;

/// Documents that are read during the apply, and a new policy that takes one of them.
const LATE_DOCUMENTS: &str = r#"
data "aws_iam_policy_document" "late" {
  for_each = toset(["anyone", "account", "organization"])
  statement {
    actions   = ["s3:GetObject"]
    resources = ["${terraform_data.later.output}/*"]
    principals {
      type        = "AWS"
      identifiers = [each.key == "account" ? terraform_data.later.output : "*"]
    }
    dynamic "condition" {
      for_each = each.key == "organization" ? [1] : []
      content {
        test     = "StringEquals"
        variable = "aws:PrincipalOrgID"
        values   = [terraform_data.later.output]
      }
    }
  }
}
resource "aws_s3_bucket_policy" "late" {
  bucket = "late"
  policy = data.aws_iam_policy_document.late["anyone"].json
}
"#;

static PLAN: LazyLock<Plan> = LazyLock::new(|| {
    let groups = [
        network::cases,
        public::cases,
        policies::cases,
        safeguards::encryption,
        safeguards::deletion,
    ];
    let mut code = json!({});
    let mut stored = Vec::new();
    for Case { address, before, after, .. } in groups.iter().flat_map(|cases| cases()) {
        let (kind, name) = address.split_once('.').unwrap();
        if let Some(mut after) = after {
            after.as_object_mut().unwrap().remove("id");
            code["resource"][kind][name] = after;
        }
        stored.extend(before.map(|before| stored_resource(kind, name, before)));
    }
    let state = json!({"version": 4, "serial": 1, "lineage": "access", "resources": stored});
    let engine = Engine::new(OPENTOFU);
    engine.write("provider.tf", PROVIDER);
    engine.write("late.tf", LATE_DOCUMENTS);
    engine.write("main.tf.json", &code.to_string());
    engine.write("terraform.tfstate", &state.to_string());
    engine.run(&["init"]);
    engine.plan(&["-refresh=false"]).plan
});

fn stored_resource(kind: &str, name: &str, attributes: Value) -> Value {
    let version = match kind {
        "aws_db_instance" | "aws_security_group_rule" => 2,
        "aws_security_group" => 1,
        _ => 0,
    };
    let attributes = with(&json!({"id": name, "region": "eu-west-1"}), attributes);
    json!({
        "mode": "managed", "type": kind, "name": name,
        "provider": "provider[\"registry.opentofu.org/hashicorp/aws\"]",
        "instances": [{"schema_version": version, "attributes": attributes}],
    })
}

fn database(edits: Value) -> Value {
    with(&json!({"instance_class": "db.t3.micro", "engine": "postgres"}), edits)
}

/// A policy document, from statements that allow `s3:GetObject` on one bucket but for their edits.
fn document(statements: &[Value]) -> String {
    let base =
        json!({"Effect": "Allow", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::shop/*"});
    let statements = statements.iter().map(|edits| {
        let mut statement = with(&base, edits.clone());
        statement.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        statement
    });
    json!({"Version": "2012-10-17", "Statement": Vec::from_iter(statements)}).to_string()
}

#[test]
fn ports_count_only_if_they_are_newly_open_to_the_internet() {
    check(&PLAN, OpenNetwork, &network::cases());
}

#[test]
fn a_bucket_counts_only_if_it_is_newly_public() {
    check(&PLAN, PublicAccess, &public::cases());
}

#[test]
fn a_new_policy_that_is_unknown_is_named_and_its_documents_are_read() {
    let review = PLAN.review(&PLAN.secrets().masker(), ReviewInputs::default());
    let reasons = |kind| {
        let all = review.findings.iter().filter(|it| it.kind == kind).flat_map(|it| &it.reasons);
        Vec::from_iter(all.filter(|reason| kind == UnknownPolicy || reason.contains(".late")))
    };
    assert_eq!(
        reasons(UnknownPolicy),
        ["`aws_s3_bucket_policy.late` has a policy that is known only after the apply."]
    );
    assert_eq!(
        reasons(PublicAccess),
        ["`data.aws_iam_policy_document.late[\"anyone\"]` allows `s3:GetObject` to anyone."]
    );
}

#[test]
fn a_policy_counts_only_if_it_allows_more() {
    check(&PLAN, WiderPolicy, &policies::cases());
}

#[test]
fn encryption_counts_only_if_it_was_on() {
    check(&PLAN, EncryptionOff, &safeguards::encryption());
}

#[test]
fn deletion_protection_counts_only_if_it_was_on() {
    check(&PLAN, DeletionProtectionOff, &safeguards::deletion());
}
