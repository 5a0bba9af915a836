//! Pairs each change with the thing whose access it sets, its target. Changes with one target are
//! compared together, so a rule that only moves to another resource or key widens nothing.

use std::collections::HashSet;

use sluice_model::address::Address;

use super::field::Field;
use super::is_among;
use crate::change::{PlannedAction, PlannedChange};

/// Types that are a target themselves: the sort of target, and the attributes that name it.
const OWNERS: [(&str, &str, &str); 12] = [
    ("aws_security_group aws_default_security_group", "security group", "id"),
    ("aws_network_acl aws_default_network_acl", "network acl", "id"),
    ("aws_s3_bucket", "s3", "bucket"),
    ("aws_iam_role", "role", "name"),
    ("aws_iam_policy", "policy", "name"),
    ("aws_organizations_policy", "organization policy", "name"),
    ("aws_sqs_queue", "queue", "id"),
    ("aws_sns_topic", "topic", "arn"),
    ("aws_kms_key", "key", "id"),
    ("aws_secretsmanager_secret", "secret", "arn"),
    ("azurerm_network_security_group", "nsg", "resource_group_name name"),
    ("azurerm_storage_account", "storage account", "id"),
];

/// Types that set the access of something else, in the same form.
const ATTACHMENTS: [(&str, &str, &str); 25] = [
    ("aws_security_group_rule aws_vpc_security_group_*", "security group", "security_group_id"),
    ("aws_network_acl_rule", "network acl", "network_acl_id"),
    ("aws_s3_object aws_s3_bucket_object", "s3 object", "bucket key"),
    ("aws_s3_bucket_*", "s3", "bucket"),
    ("aws_s3_account_public_access_block", "account", "account_id"),
    ("aws_ebs_encryption_by_default aws_*_block_public_access", "region", "region"),
    ("aws_iam_role_policy aws_iam_role_policy_attachment", "role", "role"),
    ("aws_iam_user_policy aws_iam_user_policy_attachment", "user", "user"),
    ("aws_iam_group_policy aws_iam_group_policy_attachment", "group", "group"),
    ("aws_sqs_queue_policy", "queue", "queue_url"),
    ("aws_sns_topic_policy", "topic", "arn"),
    ("aws_kms_key_policy", "key", "key_id"),
    ("aws_secretsmanager_secret_policy", "secret", "secret_arn"),
    ("aws_lambda_permission aws_lambda_function_url", "function", "function_name"),
    ("google_compute_firewall", "network", "project network"),
    ("google_compute_*firewall_policy_rule", "firewall policy", "firewall_policy"),
    ("google_storage_bucket_iam_* google_storage_bucket_ac*", "gcs", "bucket"),
    ("google_cloud_run_service_iam_*", "cloud run", "location service"),
    ("google_cloud_run_v2_service_iam_*", "cloud run", "location name"),
    ("google_cloudfunctions*_function_iam_*", "cloud function", "cloud_function"),
    ("google_resource_manager_lien", "project", "parent"),
    ("azurerm_network_security_rule", "nsg", "resource_group_name network_security_group_name"),
    ("azurerm_mssql_firewall_rule azurerm_*_server_firewall_rule", "server", "server_id"),
    (
        "azurerm_storage_account_network_rules azurerm_storage_account_customer_managed_key",
        "storage account",
        "storage_account_id",
    ),
    ("azurerm_management_lock", "scope", "scope"),
];

pub struct Subject<'a> {
    pub address: &'a str,
    pub kind: &'a str,
    pub before: Option<Field<'a>>,
    pub after: Option<Field<'a>>,
    /// The address stands in for a target that is not known.
    pub target: String,
    /// Whether this is an attachment that is destroyed, while its target stays.
    pub is_detached: bool,
}

pub fn all(changes: &[PlannedChange]) -> Vec<Subject<'_>> {
    let changes = changes.iter().filter(|change| change.deposed.is_none());
    let changes = changes.map(|change| (change, Address::of(&change.address).kind));
    let changes = Vec::from_iter(changes.filter(|it| is_among(it.1, "aws_* google_* azurerm_*")));
    let row = |table: &[(&str, &'static str, &'static str)], kind| {
        table.iter().find(|row| is_among(kind, row.0)).map(|row| (row.1, row.2))
    };
    let mut destroyed = HashSet::new();
    for (change, kind) in changes.iter().filter(|(change, _)| change.destroys()) {
        // An attachment often has its target's id.
        if row(&ATTACHMENTS, kind).is_none() {
            destroyed.extend(names(kind, Field::new(&change.before), "id arn number").flatten());
        }
    }

    let mut subjects = Vec::new();
    for (change, kind) in changes {
        let side = |value, is_missing: bool| (!is_missing).then(|| Field::new(value));
        let before = side(&change.before, change.verb == PlannedAction::Create);
        let after = match change.verb {
            // An object that only leaves the state stays as it is.
            PlannedAction::Forget => before,
            verb => side(&change.after, verb == PlannedAction::Delete),
        };
        let attachment = row(&ATTACHMENTS, kind);
        let (sort, attributes) = attachment.or_else(|| row(&OWNERS, kind)).unwrap_or_default();
        let [old, new] = [before, after].map(|side| {
            let names = names(kind, side?, attributes).collect::<Option<Vec<_>>>()?;
            (!names.is_empty()).then_some(names)
        });
        let is_left = attachment.is_some()
            && change.destroys()
            && !old.iter().flatten().any(|name| destroyed.contains(name));
        let subject = |before, after: Option<_>, names: Option<Vec<String>>| Subject {
            address: &change.address,
            kind,
            before,
            after,
            target: names.map_or_else(|| change.address.clone(), |it| format!("{sort} {it:?}")),
            is_detached: is_left && after.is_none(),
        };
        // An attachment that goes to another target leaves the old one, and is new to the other.
        if is_left && old.is_some() && new.is_some() && old != new {
            subjects.extend([subject(before, None, old), subject(None, after, new)]);
        } else {
            subjects.push(subject(before, after, old.or(new)));
        }
    }
    subjects
}

/// The attributes in one spelling. Google's state has a path where the code has a bare name, and
/// Azure ignores case.
fn names(kind: &str, value: Field, attributes: &str) -> impl Iterator<Item = Option<String>> {
    let is_path = kind.starts_with("google_");
    value.all(attributes).into_iter().map(move |field| {
        let text = field.text()?;
        Some(text.rsplit('/').next().filter(|_| is_path).unwrap_or(text).to_lowercase())
    })
}
