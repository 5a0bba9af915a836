//! New policies that are unknown until the apply, as one is that names the ARN of a new bucket.

use std::collections::HashSet;

use serde_json::{Value as Json, json};
use sluice_model::address::Address;
use sluice_model::review::FindingKind;

use super::compare::Change;
use super::predicate;
use super::statement::Statement;
use crate::change::PlannedChange;
use crate::review::access::field::Field;
use crate::review::access::{Subject, Widening, is_among};
use crate::{Masker, Plan};

/// The types that hold nothing but a policy, which could make their target public.
const RESOURCE_POLICIES: &str = "aws_s3_bucket_policy aws_sqs_queue_policy aws_sns_topic_policy \
    aws_kms_key_policy aws_ecr_repository_policy aws_secretsmanager_secret_policy \
    aws_efs_file_system_policy aws_api_gateway_rest_api_policy";
/// Bounds the work of comparing statements in pairs. The policy is named as not checked in any case.
const MAX_STATEMENTS: usize = 200;

/// Names each such policy. A plan does not say which `aws_iam_policy_document` a policy takes, so
/// this also reports the public ones that its module reads during the apply.
pub fn find<'a>(plan: &'a Plan, subjects: &[Subject<'a>], masker: &Masker) -> Vec<Widening<'a>> {
    let unknown = Vec::from_iter(subjects.iter().filter(|it| {
        is_among(it.kind, RESOURCE_POLICIES)
            && it.before.is_none()
            && it.after.is_some_and(|after| after.get("policy").is_unknown())
    }));
    if unknown.is_empty() {
        return Vec::new();
    }
    let modules: HashSet<_> = unknown.iter().map(|it| Address::of(it.address).modules()).collect();
    let documents = plan.resources.iter().filter(|it| {
        let address = Address::of(&it.address);
        address.local.starts_with("data.aws_iam_policy_document.")
            && modules.contains(address.modules())
    });
    let not_checked = unknown.iter().map(|it| {
        let why = "has a policy that is known only after the apply";
        it.widens(FindingKind::UnknownPolicy, why.to_owned())
    });
    documents.filter_map(|it| public_document(it, masker)).chain(not_checked).collect()
}

fn public_document<'a>(read: &'a PlannedChange, masker: &Masker) -> Option<Widening<'a>> {
    let document = Field::new(&read.after);
    let blocks = document.all("statement");
    let statements = blocks.iter().take(MAX_STATEMENTS).map(|block| as_json(*block));
    let statements = Vec::from_iter(statements.filter_map(|json| Statement::read(&json)));
    let all = Vec::from_iter(&statements);
    let public = Vec::from_iter(statements.iter().flat_map(|statement| {
        statement.actions.parts().into_iter().filter(|it| statement.makes_public(*it, &all))
    }));
    (!public.is_empty()).then(|| {
        let predicate = predicate(Change::Public, public, document.is_sensitive(), masker);
        Widening { kind: FindingKind::PublicAccess, address: &read.address, predicate }
    })
}

/// A `statement` block as the provider would write it. All unknown values count as the same name.
fn as_json(block: Field) -> Json {
    let texts = |fields: Vec<Field>| {
        let set = fields.into_iter().filter(|it| it.is_unknown() || it.text().is_some());
        Vec::from_iter(set.map(|it| it.text().unwrap_or("(known after apply)").to_owned()))
    };
    let effect = texts(block.all("effect")).pop().unwrap_or("Allow".to_owned());
    let mut json = json!({"Effect": effect});
    for (key, path) in [
        ("Action", "actions"),
        ("NotAction", "not_actions"),
        ("Resource", "resources"),
        ("NotResource", "not_resources"),
        ("Principal", "principals.identifiers"),
        ("NotPrincipal", "not_principals.identifiers"),
    ] {
        let names = texts(block.all(path));
        if !names.is_empty() {
            json[key] = names.into();
        }
    }
    for condition in block.all("condition") {
        if let [test, key] = &texts(condition.all("test variable"))[..] {
            json["Condition"][test][key] = texts(condition.all("values")).into();
        }
    }
    json
}
