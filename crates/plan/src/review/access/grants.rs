//! Values that give access to everyone, or give every right: ACLs, Google's IAM members, and
//! settings like `publicly_accessible`.

use std::collections::HashMap;

use sluice_model::review::FindingKind::{self, *};

use super::field::Field;
use super::{Subject, Widening, is_among, phrases};
use crate::review::code;
use crate::{HIDDEN, Masker};

/// A setting that opens a resource.
struct Switch {
    kind: FindingKind,
    types: &'static str,
    paths: &'static str,
    /// The values that open it, from the least open to the most.
    values: &'static [&'static str],
    /// Attributes that limit the access if they are set.
    unless: &'static str,
    says: &'static str,
}

const PUBLIC: Switch =
    Switch { kind: PublicAccess, types: "", paths: "", values: &["true"], unless: "", says: "" };

const SWITCHES: [Switch; 10] = [
    Switch {
        kind: OpenNetwork,
        types: "aws_*",
        paths: "publicly_accessible",
        says: "gets a public address",
        ..PUBLIC
    },
    // Azure gives the range from 0.0.0.0 to 0.0.0.0 this meaning.
    Switch {
        kind: OpenNetwork,
        types: "azurerm_*sql*_firewall_rule azurerm_synapse_firewall_rule",
        paths: "end_ip_address",
        values: &["0.0.0.0"],
        says: "admits all of Azure, including other customers",
        ..PUBLIC
    },
    Switch {
        types: "aws_lambda_function_url",
        paths: "authorization_type",
        values: &["NONE"],
        says: "lets anyone call the function",
        ..PUBLIC
    },
    Switch {
        types: "aws_lambda_permission",
        paths: "principal",
        values: &["*"],
        unless: "source_arn source_account principal_org_id event_source_token",
        says: "lets anyone call the function",
        ..PUBLIC
    },
    Switch {
        types: "aws_db_snapshot aws_db_cluster_snapshot aws_ami_launch_permission",
        paths: "shared_accounts group",
        values: &["all"],
        says: "is shared with every AWS account",
        ..PUBLIC
    },
    Switch {
        types: "google_cloud_run_v2_service",
        paths: "invoker_iam_disabled",
        says: "lets anyone call the service",
        ..PUBLIC
    },
    Switch {
        types: "azurerm_storage_container",
        paths: "container_access_type",
        values: &["blob", "container"],
        says: "lets anyone read its blobs",
        ..PUBLIC
    },
    Switch {
        types: "azurerm_container_registry",
        paths: "anonymous_pull_enabled",
        says: "lets anyone pull its images",
        ..PUBLIC
    },
    Switch {
        kind: WiderPolicy,
        types: "aws_iam_* aws_ssoadmin_managed_policy_attachment",
        paths: "policy_arn managed_policy_arn managed_policy_arns",
        values: &[
            "arn:aws:iam::aws:policy/AdministratorAccess",
            "arn:aws-cn:iam::aws:policy/AdministratorAccess",
            "arn:aws-us-gov:iam::aws:policy/AdministratorAccess",
        ],
        says: "allows every action",
        ..PUBLIC
    },
    Switch {
        kind: WiderPolicy,
        types: "azurerm_role_definition",
        paths: "permissions.actions",
        values: &["*"],
        says: "allows actions by wildcard",
        ..PUBLIC
    },
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Audience {
    AnyAccount,
    Anyone,
}

/// A right that an ACL or an IAM binding gives to the public.
struct Grant {
    audience: Audience,
    right: String,
    is_sensitive: bool,
}

pub fn find<'a>(subjects: &[Subject<'a>], masker: &Masker) -> Vec<Widening<'a>> {
    let switched = SWITCHES.iter().flat_map(|switch| switch.turned_on(subjects, masker));
    switched.chain(newly_granted(subjects, masker)).collect()
}

impl Switch {
    /// How open the value is, and the attribute that makes it so.
    fn level<'a>(&self, value: Field<'a>) -> Option<(usize, &'static str, Field<'a>)> {
        if !value.all(self.unless).into_iter().all(Field::is_off) {
            return None;
        }
        let paths = self.paths.split(' ');
        let fields = paths.flat_map(|path| value.all(path).into_iter().map(move |it| (path, it)));
        let level = |(path, field): (_, Field<'a>)| {
            Some((self.values.iter().position(|open| field.is(open))?, path, field))
        };
        fields.filter_map(level).max_by_key(|found| found.0)
    }

    fn turned_on<'a>(&self, subjects: &[Subject<'a>], masker: &Masker) -> Vec<Widening<'a>> {
        let subjects = Vec::from_iter(subjects.iter().filter(|it| is_among(it.kind, self.types)));
        let mut before = HashMap::<_, Option<usize>>::new();
        for subject in &subjects {
            let most = before.entry(&subject.target).or_default();
            *most = subject.before.and_then(|it| self.level(it)).map(|found| found.0).max(*most);
        }
        let widening = |subject: &Subject<'a>| {
            let (level, path, field) = self.level(subject.after?)?;
            let value = field.text().filter(|_| !field.is_sensitive()).unwrap_or(HIDDEN);
            (Some(level) > before[&subject.target]).then(|| {
                let setting = code(&format!("{path} = {value}"), masker);
                subject.widens(self.kind, format!("{} ({setting})", self.says))
            })
        };
        subjects.into_iter().filter_map(widening).collect()
    }
}

fn newly_granted<'a>(subjects: &[Subject<'a>], masker: &Masker) -> Vec<Widening<'a>> {
    let mut before = HashMap::new();
    for subject in subjects {
        for grant in grants(subject.kind, subject.before) {
            for right in included_in(&grant.right).iter().copied().chain([grant.right.as_str()]) {
                let most =
                    before.entry((&subject.target, right.to_owned())).or_insert(grant.audience);
                *most = grant.audience.max(*most);
            }
        }
    }
    let widening = |subject: &Subject<'a>| {
        let mut new = grants(subject.kind, subject.after);
        new.retain(|it| before.get(&(&subject.target, it.right.clone())) < Some(&it.audience));
        let audience = new.iter().map(|grant| grant.audience).max()?;
        let whom = match audience {
            Audience::Anyone => "anyone",
            Audience::AnyAccount if subject.kind.starts_with("aws_") => "any AWS account",
            Audience::AnyAccount => "any Google account",
        };
        let rights = new.iter().filter(|grant| grant.audience == audience);
        let rights =
            rights.map(|it| code(if it.is_sensitive { HIDDEN } else { &it.right }, masker));
        Some(subject.widens(PublicAccess, format!("grants {} to {whom}", phrases(rights))))
    };
    subjects.iter().filter_map(widening).collect()
}

fn grants(kind: &str, value: Option<Field>) -> Vec<Grant> {
    let Some(value) = value else { return Vec::new() };
    let mut grants = Vec::new();
    let mut add = |member: Option<&str>, right: Option<&str>, is_sensitive| {
        let Some((audience, right)) = member.and_then(audience).zip(right) else { return };
        grants.push(Grant { audience, right: right.to_owned(), is_sensitive });
    };
    // The blocks, or the resource itself, and in each the members and their rights.
    let pairs = match kind {
        "aws_s3_bucket" => Some(("grant", "uri", "permissions")),
        "aws_s3_bucket_acl" => Some(("access_control_policy.grant", "grantee.uri", "permission")),
        "google_bigquery_dataset" => Some(("access", "special_group iam_member", "role")),
        "google_bigquery_dataset_access" => Some(("", "special_group iam_member", "role")),
        _ if is_among(kind, "google_storage_*_access_control") => Some(("", "entity", "role")),
        _ if is_among(kind, "google_*_iam_member google_*_iam_binding") => {
            Some(("", "member members", "role"))
        }
        _ => None,
    };
    if let Some((blocks, members, rights)) = pairs {
        for block in if blocks.is_empty() { vec![value] } else { value.all(blocks) } {
            for member in
                block.all(members).into_iter().filter(|it| it.text().and_then(audience).is_some())
            {
                for right in block.all(rights) {
                    add(member.text(), right.text(), member.is_sensitive() || right.is_sensitive());
                }
            }
        }
    }
    if is_among(kind, "aws_s3_* google_storage_*_acl") {
        for acl in value.all("acl predefined_acl default_acl role_entity") {
            let text = acl.text().unwrap_or_default();
            for (right, member) in canned(text).iter().copied().chain(text.split_once(':')) {
                add(Some(member), Some(right), acl.is_sensitive());
            }
        }
    }
    if is_among(kind, "google_*_iam_policy") {
        let data = value.get("policy_data");
        let policy: serde_json::Value =
            data.text().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let is_sensitive = data.is_sensitive();
        for binding in policy["bindings"].as_array().into_iter().flatten() {
            for member in binding["members"].as_array().into_iter().flatten() {
                add(member.as_str(), binding["role"].as_str(), is_sensitive);
            }
        }
    }
    grants
}

fn audience(member: &str) -> Option<Audience> {
    match member.trim_start_matches("http://acs.amazonaws.com/groups/global/") {
        "allUsers" | "AllUsers" => Some(Audience::Anyone),
        "allAuthenticatedUsers" | "AuthenticatedUsers" => Some(Audience::AnyAccount),
        _ => None,
    }
}

/// The rights and members that a canned ACL stands for.
fn canned(acl: &str) -> &'static [(&'static str, &'static str)] {
    match acl {
        "authenticated-read" => &[("READ", "AuthenticatedUsers")],
        "public-read" => &[("READ", "AllUsers")],
        "public-read-write" => &[("READ", "AllUsers"), ("WRITE", "AllUsers")],
        "authenticatedRead" => &[("READER", "allAuthenticatedUsers")],
        "publicRead" => &[("READER", "allUsers")],
        "publicReadWrite" => &[("WRITER", "allUsers")],
        _ => &[],
    }
}

/// The lesser rights that come with one, so that a step down to them widens nothing.
fn included_in(right: &str) -> &'static [&'static str] {
    match right {
        "FULL_CONTROL" => &["READ", "WRITE", "READ_ACP", "WRITE_ACP"],
        "OWNER" => &["READER", "WRITER"],
        "WRITER" => &["READER"],
        "roles/storage.admin" => &["roles/storage.objectViewer", "roles/storage.objectAdmin"],
        "roles/storage.objectAdmin" => &["roles/storage.objectViewer"],
        _ => &[],
    }
}
