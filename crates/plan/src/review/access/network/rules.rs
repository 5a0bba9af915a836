//! Reads each cloud's firewalls into one form of rule.

use std::borrow::Cow;

use super::ports::Ports;
use super::sources::{self, Family, Source};
use crate::review::access::field::Field;
use crate::review::access::is_among;

/// A rule with more scopes counts as one for all machines, which bounds the work for each port.
const MAX_SCOPES: usize = 70;

/// An inbound rule for traffic from the internet.
pub struct Rule<'a> {
    pub allows: bool,
    pub sources: Vec<Source<'a>>,
    /// None if they are unknown until the apply.
    pub ports: Option<Vec<Ports>>,
    pub scopes: Vec<Scope<'a>>,
    /// Whether it lists who may reach a service, and names no ports.
    pub is_allow_list: bool,
    pub is_sensitive: bool,
    priority: Option<u32>,
}

impl<'a> Rule<'a> {
    pub fn sources(&self, family: Family) -> impl Iterator<Item = &Source<'a>> {
        self.sources.iter().filter(move |source| source.family == family)
    }
}

/// The machines behind a firewall to which a rule applies.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Scope<'a> {
    All,
    Named(&'a str),
    Unknown,
}

/// The rules of a resource, in the order in which the firewall tries them.
pub fn of<'a>(kind: &str, value: Option<Field<'a>>) -> Vec<Rule<'a>> {
    let Some(value) = value else { return Vec::new() };
    let each = |path, read: fn(Field<'a>) -> Option<Rule<'a>>| {
        Vec::from_iter(value.all(path).into_iter().filter_map(read))
    };
    let mut rules = match kind {
        "aws_security_group" | "aws_default_security_group" => each("ingress", security_group),
        "aws_security_group_rule" if value.get("type").is("ingress") => {
            Vec::from_iter(security_group(value))
        }
        "aws_vpc_security_group_ingress_rule" => Vec::from_iter(security_group(value)),
        "aws_network_acl" | "aws_default_network_acl" => each("ingress", network_acl),
        "aws_network_acl_rule" if value.get("egress").is_off() => {
            Vec::from_iter(network_acl(value))
        }
        "aws_eks_cluster" => each("vpc_config", |config| {
            let is_public = config.get("endpoint_public_access").is("true");
            is_public.then(|| allow_list(config, "public_access_cidrs"))
        }),
        "google_compute_firewall" => Vec::from_iter(google_firewall(value)),
        "google_sql_database_instance" => {
            vec![allow_list(value, "settings.ip_configuration.authorized_networks.value")]
        }
        "azurerm_network_security_group" => each("security_rule", azure_rule),
        "azurerm_network_security_rule" => Vec::from_iter(azure_rule(value)),
        _ if is_among(kind, "google_compute_*firewall_policy_rule") => {
            Vec::from_iter(google_policy_rule(value))
        }
        _ if is_among(kind, "azurerm_*_firewall_rule") => Vec::from_iter(azure_range(value)),
        _ => Vec::new(),
    };
    rules.retain(|rule| !rule.sources.is_empty());
    // A `deny` of unknown priority may come first.
    rules.sort_by_key(|rule| rule.priority.unwrap_or(if rule.allows { u32::MAX } else { 0 }));
    rules
}

/// A rule that allows `ports` from the addresses at `paths`, to all machines.
fn allow<'a>(block: Field<'a>, paths: &str, ports: Option<Vec<Ports>>) -> Rule<'a> {
    let ranges = block.all(paths).into_iter().filter_map(Field::text);
    let priority = block.all("rule_no rule_number priority").into_iter().find_map(Field::text);
    Rule {
        allows: true,
        sources: ranges.flat_map(sources::public).collect(),
        ports,
        scopes: vec![Scope::All],
        is_allow_list: false,
        is_sensitive: block.is_sensitive(),
        priority: priority.and_then(|text| text.parse().ok()),
    }
}

fn allow_list<'a>(block: Field<'a>, path: &str) -> Rule<'a> {
    let is_sensitive = block.all(path).into_iter().any(Field::is_sensitive);
    Rule { is_allow_list: true, is_sensitive, ..allow(block, path, Some(vec![Ports::ALL])) }
}

/// Whether the action allows or denies. None if it is unknown, or hands the traffic on.
fn allows(block: Field, paths: &str) -> Option<bool> {
    let action = block.all(paths).into_iter().find(|it| it.is("allow") || it.is("deny"))?;
    Some(action.is("allow"))
}

fn ports(block: Field, protocol: &str, ranges: &str) -> Option<Vec<Ports>> {
    let ranges = block.all(ranges).into_iter().filter(|range| !range.is_off());
    let ranges = Vec::from_iter(ranges.map(|range| range.text().map(str::to_owned)));
    Ports::parse(block.get(protocol).text()?, &ranges)
}

fn scopes<'a>(block: Field<'a>, paths: &str) -> Vec<Scope<'a>> {
    let scope = |field: Field<'a>| match field.text() {
        Some("*" | "0.0.0.0/0") => Scope::All,
        text => text.map_or(Scope::Unknown, Scope::Named),
    };
    let scopes = Vec::from_iter(block.all(paths).into_iter().filter(|it| !it.is_off()).map(scope));
    if (1..=MAX_SCOPES).contains(&scopes.len()) { scopes } else { vec![Scope::All] }
}

fn aws_ports(block: Field) -> Option<Vec<Ports>> {
    let protocol = block.all("protocol ip_protocol").into_iter().find_map(Field::text)?;
    let range = block.get("from_port").text().zip(block.get("to_port").text());
    Ports::parse(protocol, &[range.map(|(first, last)| format!("{first}-{last}"))])
}

fn security_group(block: Field<'_>) -> Option<Rule<'_>> {
    // Terraform 0.11 prints only what changes, which may be the addresses alone.
    let is_whole = !block.all("protocol ip_protocol").into_iter().all(Field::is_absent);
    is_whole
        .then(|| allow(block, "cidr_blocks ipv6_cidr_blocks cidr_ipv4 cidr_ipv6", aws_ports(block)))
}

fn network_acl(block: Field<'_>) -> Option<Rule<'_>> {
    let allows = allows(block, "action rule_action")?;
    let mut ports = aws_ports(block);
    // An ACL keeps no state, so it must let the answers to outbound connections in.
    if let Some(ports) = ports.as_mut().filter(|_| allows) {
        ports.retain(|ports| !ports.are_ephemeral());
    }
    Some(Rule { allows, ..allow(block, "cidr_block ipv6_cidr_block", ports) })
}

fn google_ports(blocks: Vec<Field>, protocol: &str) -> Option<Vec<Ports>> {
    let blocks = blocks.into_iter().filter(|block| !block.is_off());
    let each = Vec::from_iter(blocks.map(|block| ports(block, protocol, "ports")));
    let is_known = each.is_empty() || each.iter().any(Option::is_some);
    is_known.then(|| each.into_iter().flatten().flatten().collect())
}

fn google_firewall(value: Field<'_>) -> Option<Rule<'_>> {
    // A direction that is left out is inbound, and the provider plans it as unknown.
    let applies = !value.get("direction").is("EGRESS") && value.get("disabled").is_off();
    applies.then(|| Rule {
        scopes: scopes(value, "target_tags target_service_accounts"),
        ..allow(value, "source_ranges", google_ports(value.all("allow"), "protocol"))
    })
}

fn google_policy_rule(value: Field<'_>) -> Option<Rule<'_>> {
    let applies = value.get("direction").is("INGRESS") && value.get("disabled").is_off();
    let ports = google_ports(value.all("match.layer4_configs"), "ip_protocol");
    Some(Rule {
        allows: allows(value, "action").filter(|_| applies)?,
        scopes: scopes(value, "target_resources target_service_accounts target_secure_tags.name"),
        ..allow(value, "match.src_ip_ranges", ports)
    })
}

fn azure_rule(block: Field<'_>) -> Option<Rule<'_>> {
    let ports = ports(block, "protocol", "destination_port_range destination_port_ranges");
    Some(Rule {
        allows: allows(block, "access").filter(|_| block.get("direction").is("Inbound"))?,
        scopes: scopes(
            block,
            "destination_address_prefix destination_address_prefixes \
             destination_application_security_group_ids",
        ),
        ..allow(block, "source_address_prefix source_address_prefixes", ports)
    })
}

/// The firewall rule of a database or a cache.
fn azure_range(value: Field<'_>) -> Option<Rule<'_>> {
    let address = |paths| value.all(paths).into_iter().find_map(Field::text);
    let (first, last) = (address("start_ip_address start_ip")?, address("end_ip_address end_ip")?);
    let text = Cow::Owned(format!("{first}-{last}"));
    sources::is_wide(first, last).then(|| Rule {
        sources: vec![Source { text, family: Family::V4, is_everyone: false }],
        is_sensitive: value.is_sensitive(),
        ..allow_list(value, "")
    })
}
