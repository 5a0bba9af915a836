//! Changes on Google Cloud.

use serde_json::{Value, json};
use sluice_model::review::FindingKind::{self, *};

use super::case::{Case, changed, created, destroyed, with};

pub fn cases() -> Vec<(FindingKind, Vec<Case>)> {
    let firewall = |network: &str, edits| {
        let allow = json!([{"protocol": "tcp", "ports": ["22", "8000-8080"]}]);
        let base = json!({"name": network, "project": "shop", "network": network, "source_ranges": ["0.0.0.0/0"], "allow": allow});
        with(&base, edits)
    };
    let policy_rule = |action: &str| {
        let matches =
            json!([{"src_ip_ranges": ["::/0"], "layer4_configs": [{"ip_protocol": "udp"}]}]);
        json!({"firewall_policy": action, "priority": 1, "direction": "INGRESS", "action": action, "match": matches})
    };
    let settings = |edits| json!([with(&json!({"tier": "db-f1-micro"}), edits)]);
    let sql = |edits| json!({"name": "db", "region": "europe-west1", "database_version": "POSTGRES_16", "settings": settings(edits)});
    let admits = |range: &str| {
        sql(json!({"ip_configuration": [{"authorized_networks": [{"value": range}]}]}))
    };
    let bucket = |edits| with(&json!({"name": "assets", "location": "EU"}), edits);
    let role = |bucket: &str, edits| {
        with(&json!({"bucket": bucket, "role": "roles/storage.objectViewer"}), edits)
    };
    let bindings = json!({"bindings": [{"role": "roles/run.invoker", "members": ["allUsers"]}]});
    let key = |name: &str| -> Value { json!({"encryption": [{"default_kms_key_name": name}]}) };

    let network = vec![
        created("google_compute_firewall.ssh", firewall("a", json!({})))
            .says("opens TCP port 22, TCP ports 8000-8080 to `0.0.0.0/0`"),
        changed(
            "google_compute_firewall.enabled",
            firewall("b", json!({"disabled": true, "allow": [{"protocol": "all"}]})),
            json!({"disabled": false}),
        )
        .says("opens all ports to `0.0.0.0/0`"),
        changed(
            "google_compute_firewall.untagged",
            firewall("c", json!({"target_tags": ["web"]})),
            json!({"target_tags": []}),
        )
        .says("opens TCP port 22, TCP ports 8000-8080 to `0.0.0.0/0`"),
        changed(
            "google_compute_firewall.tagged",
            firewall("d", json!({})),
            json!({"target_tags": ["web"]}),
        ),
        created(
            "google_compute_firewall.iap",
            firewall("e", json!({"source_ranges": ["35.235.240.0/20"]})),
        ),
        created("google_compute_firewall.out", firewall("f", json!({"direction": "EGRESS"}))),
        created(
            "google_compute_firewall.deny",
            json!({"name": "g", "network": "g", "source_ranges": ["0.0.0.0/0"], "deny": [{"protocol": "all"}]}),
        ),
        destroyed(
            "google_compute_firewall.old",
            firewall(
                "h",
                json!({"network": "https://www.googleapis.com/compute/v1/projects/shop/global/networks/h"}),
            ),
        ),
        created("google_compute_firewall.renamed", firewall("h", json!({}))),
        created("google_compute_network_firewall_policy_rule.allow", policy_rule("allow"))
            .says("opens all UDP ports to `::/0`"),
        created("google_compute_network_firewall_policy_rule.deny", policy_rule("deny")),
        created("google_sql_database_instance.open", admits("0.0.0.0/0"))
            .says("admits connections from `0.0.0.0/0`"),
        created("google_sql_database_instance.office", admits("203.0.113.0/24")),
    ];
    let public = vec![
        created("google_storage_bucket_iam_member.all", role("aaa", json!({"member": "allUsers"})))
            .says("grants `roles/storage.objectViewer` to anyone"),
        changed(
            "google_storage_bucket_iam_binding.more",
            role("bbb", json!({"members": ["group:a@example.com"]})),
            json!({"members": ["allAuthenticatedUsers"]}),
        )
        .says("grants `roles/storage.objectViewer` to any Google account"),
        changed(
            "google_storage_bucket_iam_binding.fewer",
            role("ccc", json!({"members": ["allUsers"]})),
            json!({"members": ["allAuthenticatedUsers"]}),
        ),
        destroyed(
            "google_storage_bucket_iam_member.old",
            role("b/ddd", json!({"member": "allUsers"})),
        ),
        created(
            "google_storage_bucket_iam_binding.moved",
            role("ddd", json!({"members": ["allUsers"]})),
        ),
        created(
            "google_cloud_run_v2_service_iam_policy.all",
            json!({"name": "api", "location": "europe-west1", "policy_data": bindings.to_string()}),
        )
        .says("grants `roles/run.invoker` to anyone"),
        created(
            "google_storage_bucket_acl.canned",
            json!({"bucket": "eee", "predefined_acl": "publicRead"}),
        )
        .says("grants `READER` to anyone"),
        created(
            "google_storage_default_object_acl.entry",
            json!({"bucket": "fff", "role_entity": ["READER:allUsers"]}),
        )
        .says("grants `READER` to anyone"),
        changed(
            "google_storage_bucket.inherits",
            bucket(json!({"public_access_prevention": "enforced"})),
            json!({"public_access_prevention": "inherited"}),
        )
        .says("turns off the block on public access (`public_access_prevention`)"),
    ];
    let encryption = vec![
        changed("google_storage_bucket.keyless", bucket(key("a")), json!({"encryption": []}))
            .says("turns off encryption with your own key (`encryption.default_kms_key_name`)"),
        changed("google_storage_bucket.rekeyed", bucket(key("a")), key("b")),
    ];
    let deletion = vec![
        changed(
            "google_sql_database_instance.bare",
            sql(json!({"deletion_protection_enabled": true})),
            sql(json!({"deletion_protection_enabled": false})),
        )
        .says("turns off deletion protection (`settings.deletion_protection_enabled`)"),
        changed(
            "google_project.bare",
            json!({"name": "shop", "project_id": "shop-prod", "deletion_policy": "PREVENT"}),
            json!({"deletion_policy": "DELETE"}),
        )
        .says("turns off deletion protection (`deletion_policy`)"),
        created(
            "google_sql_database_instance.new",
            with(&sql(json!({})), json!({"deletion_protection": false})),
        ),
    ];
    vec![
        (OpenNetwork, network),
        (PublicAccess, public),
        (EncryptionOff, encryption),
        (DeletionProtectionOff, deletion),
    ]
}
