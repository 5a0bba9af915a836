//! Settings that were on, and that the plan turns off: encryption, deletion protection, and the
//! blocks on public access.

use std::collections::HashSet;

use sluice_model::review::FindingKind::{self, *};

use super::field::Field;
use super::{Subject, Widening, is_among};
use crate::Masker;
use crate::review::list;

/// Safeguards of one sort.
struct Group {
    kind: FindingKind,
    name: &'static str,
    /// The types, their settings, and the values with which a setting is on. `a|b` is on if either
    /// is, and `*` is any value but false.
    rows: &'static [(&'static str, &'static str, &'static str)],
}

const GROUPS: [Group; 7] = [
    Group {
        kind: DeletionProtectionOff,
        name: "deletion protection",
        rows: &[
            (
                "*",
                "deletion_protection deletion_protection_enabled enable_deletion_protection \
                 delete_protection disable_api_termination termination_protection \
                 termination_protection_enabled",
                "true ACTIVE ENABLED PROTECTED",
            ),
            ("google_*", "deletion_policy", "PREVENT"),
            ("google_sql_database_instance", "settings.deletion_protection_enabled", "true"),
            ("google_firestore_database", "delete_protection_state", "DELETE_PROTECTION_ENABLED"),
            ("google_resource_manager_lien", "restrictions", "resourcemanager.projects.delete"),
            ("azurerm_*", "purge_protection_enabled", "true"),
            ("azurerm_management_lock", "lock_level", "CanNotDelete ReadOnly"),
        ],
    },
    Group {
        kind: EncryptionOff,
        name: "encryption",
        rows: &[
            ("aws_*", "storage_encrypted encrypted at_rest_encryption_enabled", "true"),
            ("aws_instance aws_launch_configuration", "root_block_device.encrypted", "true"),
            ("aws_ebs_encryption_by_default", "enabled", "true"),
            ("aws_opensearch_domain aws_elasticsearch_domain", "encrypt_at_rest.enabled", "true"),
            (
                "aws_dax_cluster aws_kinesis_firehose_delivery_stream",
                "server_side_encryption.enabled",
                "true",
            ),
            ("aws_kinesis_stream", "encryption_type", "KMS"),
            ("aws_sqs_queue", "sqs_managed_sse_enabled|kms_master_key_id", "*"),
            ("aws_sns_topic", "kms_master_key_id", "*"),
            (
                "azurerm_*",
                "encryption_at_host_enabled host_encryption_enabled disk_encryption_enabled \
                 infrastructure_encryption_enabled transparent_data_encryption_enabled",
                "true",
            ),
        ],
    },
    // Without these, the cloud still encrypts, with a key of its own.
    Group {
        kind: EncryptionOff,
        name: "encryption with your own key",
        rows: &[
            (
                "aws_s3_bucket_server_side_encryption_configuration",
                "rule.apply_server_side_encryption_by_default.sse_algorithm",
                "aws:kms*",
            ),
            ("aws_dynamodb_table", "server_side_encryption.enabled", "true"),
            ("aws_cloudwatch_log_group aws_cloudtrail", "kms_key_id", "*"),
            ("google_storage_bucket", "encryption.default_kms_key_name", "*"),
            ("google_bigquery_dataset", "default_encryption_configuration.kms_key_name", "*"),
            ("google_pubsub_topic", "kms_key_name", "*"),
            ("google_container_cluster", "database_encryption.state", "ENCRYPTED ALL_OBJECTS_*"),
            ("azurerm_storage_account_customer_managed_key", "key_name|key_vault_key_id", "*"),
            ("azurerm_managed_disk", "disk_encryption_set_id", "*"),
        ],
    },
    Group {
        kind: EncryptionOff,
        name: "encryption in transit",
        rows: &[
            ("aws_elasticache_*", "transit_encryption_enabled", "true"),
            (
                "aws_opensearch_domain aws_elasticsearch_domain",
                "node_to_node_encryption.enabled domain_endpoint_options.enforce_https",
                "true",
            ),
            ("aws_msk_cluster", "encryption_info.encryption_in_transit.client_broker", "TLS"),
            (
                "google_sql_database_instance",
                "settings.ip_configuration.ssl_mode",
                "ENCRYPTED_ONLY TRUSTED_CLIENT_CERTIFICATE_REQUIRED",
            ),
            ("google_redis_instance", "transit_encryption_mode", "SERVER_AUTHENTICATION"),
            (
                "azurerm_*",
                "https_traffic_only_enabled|enable_https_traffic_only https_only \
                 ssl_enforcement_enabled",
                "true",
            ),
            ("azurerm_redis_cache", "non_ssl_port_enabled|enable_non_ssl_port", "false"),
        ],
    },
    Group {
        kind: PublicAccess,
        name: "the block on public access",
        rows: &[
            (
                "aws_s3_bucket_public_access_block aws_s3_account_public_access_block",
                "block_public_acls block_public_policy ignore_public_acls restrict_public_buckets",
                "true",
            ),
            ("aws_*_block_public_access", "state", "block-*"),
            ("google_storage_bucket", "public_access_prevention", "enforced"),
            (
                "azurerm_storage_account",
                "allow_nested_items_to_be_public|allow_blob_public_access",
                "false",
            ),
        ],
    },
    Group {
        kind: OpenNetwork,
        name: "the block on public networks",
        rows: &[("azurerm_*", "public_network_access_enabled", "false")],
    },
    Group {
        kind: OpenNetwork,
        name: "its firewall",
        rows: &[
            ("azurerm_storage_account", "network_rules.default_action", "Deny"),
            ("azurerm_storage_account_network_rules", "default_action", "Deny"),
            ("azurerm_key_vault azurerm_cognitive_account", "network_acls.default_action", "Deny"),
        ],
    },
];

/// AWS blocks public access to each new bucket, so this type can turn a setting off when created.
const ON_BY_DEFAULT: &str = "aws_s3_bucket_public_access_block";

struct Setting {
    paths: &'static str,
    on: &'static str,
}

impl Setting {
    /// None if the plan does not tell.
    fn is_on(&self, value: Field) -> Option<bool> {
        let fields = Vec::from_iter(self.paths.split('|').flat_map(|path| value.all(path)));
        let is_on = |field: &Field| match self.on {
            "*" => field.text().is_some() && !field.is_off(),
            // A flag that is unset opens nothing either.
            "false" => field.is_off() && !field.is_absent(),
            on => field.text().is_some_and(|text| is_among(text, on)),
        };
        if fields.iter().any(is_on) {
            return Some(true);
        }
        let is_absent = !fields.is_empty() && fields.iter().all(|field| field.is_absent());
        (!is_absent && !fields.iter().any(|field| field.is_unknown())).then_some(false)
    }
}

pub fn find<'a>(subjects: &[Subject<'a>], masker: &Masker) -> Vec<Widening<'a>> {
    GROUPS.iter().flat_map(|group| group.turned_off(subjects, masker)).collect()
}

impl Group {
    fn settings(&self, kind: &str) -> impl Iterator<Item = Setting> {
        let rows = self.rows.iter().filter(move |row| is_among(kind, row.0));
        rows.flat_map(|&(_, paths, on)| paths.split(' ').map(move |paths| Setting { paths, on }))
    }

    fn turned_off<'a>(&self, subjects: &[Subject<'a>], masker: &Masker) -> Vec<Widening<'a>> {
        // A resource that is destroyed and one that is created may be the same setting, renamed.
        let mut created = HashSet::new();
        let mut was_off = HashSet::new();
        for subject in subjects {
            for setting in self.settings(subject.kind) {
                let key = (&subject.target, setting.paths);
                match (subject.before, subject.after) {
                    (None, Some(after)) if setting.is_on(after) != Some(false) => {
                        created.insert(key)
                    }
                    (Some(before), None) if setting.is_on(before) == Some(false) => {
                        was_off.insert(key)
                    }
                    _ => false,
                };
            }
        }
        let widening = |subject: &Subject<'a>| {
            let goes_off = |setting: &Setting| {
                let key = (&subject.target, setting.paths);
                let was_on = match subject.before {
                    Some(before) => setting.is_on(before) == Some(true),
                    None => subject.kind == ON_BY_DEFAULT && !was_off.contains(&key),
                };
                was_on
                    && match subject.after {
                        Some(after) => setting.is_on(after) == Some(false),
                        None => subject.is_detached && !created.contains(&key),
                    }
            };
            let off = Vec::from_iter(self.settings(subject.kind).filter(goes_off));
            let predicate = match (subject.before, subject.after) {
                _ if off.is_empty() => return None,
                (Some(before), None) if before.get("skip_destroy").is("true") => return None,
                (Some(_), None) => format!("is destroyed, which turns off {}", self.name),
                (before, after) => {
                    // Of `a|b`, only the one that was on.
                    let was_on = |setting: &Setting| {
                        let is_on = |paths| Setting { paths, ..*setting }.is_on(before.or(after)?);
                        let mut paths = setting.paths.split('|');
                        paths.find(|path| is_on(path) == Some(true)).unwrap_or(setting.paths)
                    };
                    format!("turns off {} ({})", self.name, list(off.iter().map(was_on), masker))
                }
            };
            Some(subject.widens(self.kind, predicate))
        };
        subjects.iter().filter_map(widening).collect()
    }
}
