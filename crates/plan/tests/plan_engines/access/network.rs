//! Security groups, network ACLs and databases.

use serde_json::{Value, json};

use super::case::{Case, changed, created, destroyed, with};
use super::{UNKNOWN, database};

const WORLD: &str = "0.0.0.0/0";

/// A rule within a security group.
fn inline(ranges: &[&str], first: u16, last: u16) -> Value {
    json!({
        "protocol": "tcp", "from_port": first, "to_port": last, "cidr_blocks": ranges, "self": false,
        "description": "", "ipv6_cidr_blocks": [], "prefix_list_ids": [], "security_groups": [],
    })
}

/// A rule within a network ACL, for all addresses.
fn entry(number: u16, action: &str, protocol: &str, first: u16, last: u16) -> Value {
    json!({
        "rule_no": number, "action": action, "protocol": protocol, "from_port": first, "to_port": last,
        "cidr_block": WORLD, "ipv6_cidr_block": null, "icmp_code": 0, "icmp_type": 0,
    })
}

pub fn cases() -> Vec<Case> {
    let group =
        |rule| json!({"ingress": [rule], "description": "web", "revoke_rules_on_delete": false});
    let ssh = || inline(&[WORLD], 22, 22);
    let old_rule = |group: &str, edits| {
        let base = json!({"security_group_id": group, "type": "ingress", "protocol": "tcp", "from_port": 22, "to_port": 22, "cidr_blocks": [WORLD]});
        with(&base, edits)
    };
    let rule = |group: &str, edits| {
        with(
            &json!({"security_group_id": group, "ip_protocol": "6", "from_port": 22, "to_port": 22, "cidr_ipv4": WORLD}),
            edits,
        )
    };
    let acl = |entries| json!({"vpc_id": "vpc-1", "ingress": entries});
    let acl_rule = |acl: &str, edits| {
        with(
            &json!({"network_acl_id": acl, "rule_number": 1, "rule_action": "allow", "protocol": "tcp", "from_port": 22, "to_port": 22, "cidr_block": WORLD}),
            edits,
        )
    };
    let all = || entry(200, "allow", "-1", 0, 0);
    vec![
        created("aws_security_group.ssh", group(ssh())).says("opens TCP port 22 to `0.0.0.0/0`"),
        created(
            "aws_security_group.halves",
            group(inline(&["0.0.0.0/1", "128.0.0.0/1"], 0, 65535)),
        )
        .says("opens all TCP ports to `0.0.0.0/1`, `128.0.0.0/1`"),
        changed(
            "aws_security_group.more_ports",
            group(inline(&[WORLD], 80, 80)),
            group(inline(&[WORLD], 80, 90)),
        )
        .says("opens TCP ports 81-90 to `0.0.0.0/0`"),
        changed(
            "aws_security_group.ipv6",
            group(ssh()),
            group(with(&ssh(), json!({"ipv6_cidr_blocks": ["::/0"]}))),
        )
        .says("opens TCP port 22 to `::/0`"),
        created(
            "aws_security_group.partly_unknown",
            group(with(&ssh(), json!({"security_groups": [UNKNOWN]}))),
        )
        .says("opens TCP port 22 to `0.0.0.0/0`"),
        created(
            "aws_security_group.secret",
            group(with(&inline(&["64.0.0.0/2"], 22, 22), json!({"to_port": "${sensitive(23)}"}))),
        )
        .says("opens ports to the internet, and its rules hold a sensitive value"),
        created(
            "aws_security_group.private",
            group(inline(&["10.0.0.0/8", "224.0.0.0/4"], 22, 22)),
        ),
        created("aws_security_group.out", json!({"egress": [ssh()]})),
        changed("aws_security_group.fewer_ports", group(inline(&[WORLD], 20, 30)), group(ssh())),
        changed("aws_security_group.replaced", group(ssh()), json!({"description": "other"})),
        // The rule moves out of its group.
        changed("aws_security_group.emptied", group(ssh()), json!({"ingress": []})),
        created("aws_vpc_security_group_ingress_rule.moved", rule("emptied", json!({}))),
        changed(
            "aws_security_group_rule.opened",
            old_rule("a", json!({"cidr_blocks": ["10.0.0.0/16"]})),
            json!({"cidr_blocks": [WORLD]}),
        )
        .says("opens TCP port 22 to `0.0.0.0/0`"),
        changed(
            "aws_security_group_rule.other_group",
            old_rule("b", json!({})),
            json!({"security_group_id": "c"}),
        )
        .says("opens TCP port 22 to `0.0.0.0/0`"),
        changed(
            "aws_security_group_rule.follows",
            old_rule("replaced", json!({})),
            json!({"security_group_id": "${aws_security_group.replaced.id}"}),
        ),
        created("aws_security_group_rule.out", old_rule("d", json!({"type": "egress"}))),
        destroyed("aws_security_group_rule.old_type", old_rule("e", json!({}))),
        created("aws_vpc_security_group_ingress_rule.new_type", rule("e", json!({}))),
        created(
            "aws_vpc_security_group_ingress_rule.all",
            json!({"security_group_id": UNKNOWN, "ip_protocol": "-1", "cidr_ipv6": "::/0"}),
        )
        .says("opens all ports to `::/0`"),
        created(
            "aws_vpc_security_group_ingress_rule.unknown_port",
            rule("f", json!({"to_port": UNKNOWN})),
        )
        .says("opens ports that are not known yet to `0.0.0.0/0`"),
        created(
            "aws_vpc_security_group_ingress_rule.unknown_range",
            rule("g", json!({"cidr_ipv4": UNKNOWN})),
        ),
        created("aws_vpc_security_group_egress_rule.out", rule("h", json!({}))),
        changed(
            "aws_network_acl.undenied",
            acl(json!([entry(100, "deny", "6", 22, 22), all()])),
            acl(json!([all()])),
        )
        .says("opens TCP port 22 to `0.0.0.0/0`"),
        created("aws_network_acl.denied", acl(json!([entry(100, "deny", "-1", 0, 0), all()]))),
        created("aws_network_acl.answers", acl(json!([entry(100, "allow", "tcp", 1024, 65535)]))),
        created(
            "aws_default_network_acl.adopted",
            json!({"default_network_acl_id": "acl-1", "ingress": [all()]}),
        ),
        created("aws_network_acl_rule.ssh", acl_rule("a", json!({})))
            .says("opens TCP port 22 to `0.0.0.0/0`"),
        created("aws_network_acl_rule.deny", acl_rule("b", json!({"rule_action": "deny"}))),
        created("aws_network_acl_rule.out", acl_rule("c", json!({"egress": true}))),
        changed(
            "aws_db_instance.public",
            database(json!({"publicly_accessible": false})),
            json!({"publicly_accessible": true}),
        )
        .says("gets a public address (`publicly_accessible = true`)"),
        changed(
            "aws_db_instance.still_public",
            database(json!({"publicly_accessible": true})),
            json!({"engine": "mysql"}),
        ),
    ]
}
