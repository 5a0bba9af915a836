//! The real AWS provider, on moto. It stands for the providers that are built on the legacy SDK.

use serde_json::{Value, json};

use crate::comparison::{as_opentofu_knows_it, same_plans};
use crate::services::Moto;
use crate::workdir::Engine::{Ours, Tofu};
use crate::workdir::Workdir;

crate::trials![
    rules_from_an_unknown_for_each_are_narrowed,
    a_replacement_gets_a_resource_identity_of_its_own
];

/// `ingress`, `egress` and `route` are arguments that may be written as blocks.
const NETWORK: &str = r#"
variable "cidrs" { type = list(string) }
resource "terraform_data" "allowed" { input = var.cidrs }
resource "aws_vpc" "main" { cidr_block = "172.16.0.0/16" }
resource "aws_internet_gateway" "main" { vpc_id = aws_vpc.main.id }

resource "aws_security_group" "main" {
  vpc_id = aws_vpc.main.id
  dynamic "ingress" {
    for_each = terraform_data.allowed.output
    content {
      from_port   = 22
      to_port     = 22
      protocol    = "tcp"
      cidr_blocks = [ingress.value]
    }
  }
  egress {
    from_port   = 443
    to_port     = 443
    protocol    = "tcp"
    cidr_blocks = ["192.168.0.0/16"]
  }
}

resource "aws_route_table" "main" {
  vpc_id = aws_vpc.main.id
  route {
    cidr_block = "192.168.0.0/16"
    gateway_id = aws_internet_gateway.main.id
  }
  dynamic "route" {
    for_each = terraform_data.allowed.output
    content {
      cidr_block = route.value
      gateway_id = aws_internet_gateway.main.id
    }
  }
}

resource "aws_network_acl" "main" {
  vpc_id = aws_vpc.main.id
  dynamic "ingress" {
    for_each = terraform_data.allowed.output
    content {
      rule_no    = 100 + ingress.key
      action     = "allow"
      from_port  = 22
      to_port    = 22
      protocol   = "tcp"
      cidr_block = ingress.value
    }
  }
}
"#;

/// Prints the ranges that the group, the table and the ACL have on moto, except those that never
/// change.
const RANGES: &str = r#"
import boto3, json
ec2 = boto3.client("ec2")
vpc = ec2.describe_vpcs(Filters=[{"Name": "cidr", "Values": ["172.16.0.0/16"]}])["Vpcs"][0]["VpcId"]
own = {"Filters": [{"Name": "vpc-id", "Values": [vpc]}]}
groups = ec2.describe_security_groups(**own)["SecurityGroups"]
tables = ec2.describe_route_tables(**own)["RouteTables"]
acls = ec2.describe_network_acls(**own)["NetworkAcls"]
found = [
    [it["CidrIp"] for group in groups for rule in group["IpPermissions"] for it in rule["IpRanges"]],
    [it["DestinationCidrBlock"] for table in tables for it in table["Routes"]],
    [it["CidrBlock"] for acl in acls for it in acl["Entries"] if it.get("PortRange", {}).get("From") == 22],
]
print(json.dumps([sorted(set(it) - {"172.16.0.0/16", "192.168.0.0/16"}) for it in found]))
"#;

fn rules_from_an_unknown_for_each_are_narrowed() {
    let moto = Moto::start();
    let mut workdir = Workdir::with(NETWORK);
    moto.serve(&mut workdir);
    let ranges = || serde_json::from_str::<Value>(&moto.python(RANGES)).unwrap();
    workdir.write("terraform.tfvars", r#"cidrs = ["0.0.0.0/0"]"#);
    workdir.ours("init").ok();
    workdir.ours("apply -auto-approve").ok();
    assert_eq!(ranges(), json!(vec![["0.0.0.0/0"]; 3]));

    workdir.write("terraform.tfvars", r#"cidrs = ["10.1.0.0/16"]"#);
    let [theirs, mut ours] = [Tofu, Ours].map(|engine| {
        workdir.run(engine, "plan -out=saved").ok();
        workdir.run(engine, "show -json saved").json()
    });
    as_opentofu_knows_it(&mut ours);
    same_plans(&ours, &theirs).unwrap_or_else(|why| panic!("{why}"));
    assert!(workdir.ours("apply saved").ok().contains("0 added, 4 changed, 0 destroyed"));
    assert_eq!(ranges(), json!(vec![["10.1.0.0/16"]; 3]));

    // As on OpenTofu, more rules than the plan showed take a second plan.
    workdir.write("terraform.tfvars", r#"cidrs = ["10.1.0.0/16", "10.2.0.0/16"]"#);
    workdir.ours("apply -auto-approve").fails(&[
        "dynamic \"ingress\"",
        "dynamic \"route\"",
        "Plan and apply again",
    ]);
    workdir.ours("apply -auto-approve").ok();
    assert_eq!(ranges(), json!(vec![["10.1.0.0/16", "10.2.0.0/16"]; 3]));
}

fn a_replacement_gets_a_resource_identity_of_its_own() {
    let moto = Moto::start();
    let mut workdir = Workdir::with("resource \"aws_security_group\" \"a\" {}");
    moto.serve(&mut workdir);
    let object = || workdir.ours("state pull").json()["resources"][0]["instances"][0].take();
    workdir.ours("init").ok();
    workdir.ours("apply -auto-approve").ok();
    let old = object();
    let identity = |object: &Value| {
        let id = &object["attributes"]["id"];
        json!({"account_id": "123456789012", "id": id, "region": "us-east-1"})
    };
    assert_eq!(old["identity"], identity(&old));
    workdir.ours("apply -auto-approve -replace=aws_security_group.a").ok();
    let new = object();
    assert_ne!(new["attributes"]["id"], old["attributes"]["id"]);
    assert_eq!(
        json!([new["identity_schema_version"], new["identity"]]),
        json!([0, identity(&new)])
    );
}
