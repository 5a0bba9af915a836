//! Changes on Azure.

use serde_json::{Value, json};
use sluice_model::review::FindingKind::{self, *};

use super::case::{Case, changed, created, destroyed, with};

fn rule(edits: Value) -> Value {
    let base = json!({
        "name": "in", "priority": 200, "direction": "Inbound", "access": "Allow", "protocol": "Tcp",
        "source_address_prefix": "*", "source_port_range": "*",
        "destination_address_prefix": "*", "destination_port_range": "3389",
    });
    with(&base, edits)
}

pub fn cases() -> Vec<(FindingKind, Vec<Case>)> {
    let separate = |group: &str, edits| {
        with(
            &rule(edits),
            json!({"resource_group_name": "shop", "network_security_group_name": group}),
        )
    };
    let group = |name: &str, rules| json!({"name": name, "resource_group_name": "shop", "location": "westeurope", "security_rule": rules});
    let deny = |priority: u32| rule(json!({"name": "no", "access": "Deny", "priority": priority}));
    let range = |server: &str, first: &str, last: &str| {
        let server = format!(
            "/subscriptions/0/resourceGroups/shop/providers/Microsoft.Sql/servers/{server}"
        );
        json!({"name": "in", "server_id": server, "start_ip_address": first, "end_ip_address": last})
    };
    let account = |edits| {
        with(
            &json!({"name": "shop", "resource_group_name": "shop", "location": "westeurope", "account_tier": "Standard", "account_replication_type": "LRS"}),
            edits,
        )
    };
    let flip = |address, name: &str, was: bool| {
        changed(address, account(json!({name: was})), json!({name: !was}))
    };
    let container = |access: &str| json!({"name": "assets", "storage_account_name": "shop", "container_access_type": access});
    let lock = |scope: &str| json!({"name": "keep", "scope": scope, "lock_level": "CanNotDelete"});

    let network = vec![
        created(
            "azurerm_network_security_rule.rdp",
            separate("a", json!({"protocol": "*", "source_address_prefix": "Internet"})),
        )
        .says("opens TCP port 3389, UDP port 3389 to `Internet`"),
        changed(
            "azurerm_network_security_rule.turned",
            separate("b", json!({"access": "Deny"})),
            json!({"access": "Allow"}),
        )
        .says("opens TCP port 3389 to `*`"),
        changed(
            "azurerm_network_security_rule.respelled",
            separate("c", json!({})),
            json!({"source_address_prefix": "0.0.0.0/0"}),
        ),
        created(
            "azurerm_network_security_rule.out",
            separate("d", json!({"direction": "Outbound"})),
        ),
        created(
            "azurerm_network_security_rule.inside",
            separate("e", json!({"source_address_prefix": "VirtualNetwork"})),
        ),
        created(
            "azurerm_network_security_group.denied",
            group("f", json!([rule(json!({})), deny(100)])),
        ),
        changed(
            "azurerm_network_security_group.reordered",
            group("g", json!([rule(json!({})), deny(100)])),
            json!({"security_rule": [rule(json!({})), deny(300)]}),
        )
        .says("opens TCP port 3389 to `*`"),
        created("azurerm_mssql_firewall_rule.all", range("a", "0.0.0.0", "255.255.255.255"))
            .says("admits connections from `0.0.0.0-255.255.255.255`"),
        created("azurerm_mssql_firewall_rule.azure", range("b", "0.0.0.0", "0.0.0.0"))
            .says("admits all of Azure, including other customers (`end_ip_address = 0.0.0.0`)"),
        created("azurerm_mssql_firewall_rule.private", range("c", "10.0.0.0", "10.255.255.255")),
        flip("azurerm_storage_account.reachable", "public_network_access_enabled", false)
            .says("turns off the block on public networks (`public_network_access_enabled`)"),
        flip("azurerm_storage_account.unreachable", "public_network_access_enabled", true),
    ];
    let public = vec![
        changed("azurerm_storage_container.listed", container("blob"), container("container"))
            .says("lets anyone read its blobs (`container_access_type = container`)"),
        changed("azurerm_storage_container.unlisted", container("container"), container("blob")),
        created("azurerm_storage_container.private", container("private")),
        flip("azurerm_storage_account.public", "allow_nested_items_to_be_public", false)
            .says("turns off the block on public access (`allow_nested_items_to_be_public`)"),
    ];
    let encryption = vec![
        flip("azurerm_storage_account.http", "https_traffic_only_enabled", true)
            .says("turns off encryption in transit (`https_traffic_only_enabled`)"),
        changed(
            "azurerm_redis_cache.unset",
            json!({"non_ssl_port_enabled": false}),
            json!({"non_ssl_port_enabled": null}),
        ),
        flip("azurerm_storage_account.https", "https_traffic_only_enabled", false),
    ];
    let deletion = vec![
        destroyed("azurerm_management_lock.alone", lock("/subscriptions/0/resourceGroups/kept"))
            .says("is destroyed, which turns off deletion protection"),
        destroyed(
            "azurerm_management_lock.with_group",
            lock("/subscriptions/0/resourcegroups/gone"),
        ),
        destroyed(
            "azurerm_resource_group.gone",
            json!({"id": "/subscriptions/0/resourceGroups/gone", "name": "gone", "location": "westeurope"}),
        ),
    ];
    vec![
        (OpenNetwork, network),
        (PublicAccess, public),
        (EncryptionOff, encryption),
        (DeletionProtectionOff, deletion),
    ]
}
