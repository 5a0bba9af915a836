//! `console` and `graph`, compared with OpenTofu's.

use std::collections::{BTreeMap, BTreeSet};

use crate::workdir::Engine::{self, Ours, Tofu};
use crate::workdir::{CommandOutput, LAB, Workdir};

crate::trials![
    the_console_reads_the_state_as_opentofus_does,
    the_console_goes_on_after_an_error_in_the_configuration,
    the_graph_has_opentofus_dependencies,
];

const CHILD: &str = r#"
variable "text" {}
resource "terraform_data" "inner" { input = var.text }
resource "terraform_data" "apart" {}
output "text" { value = terraform_data.inner.output }
output "hidden" {
  value     = "x"
  sensitive = true
}
"#;

const ROOT: &str = r#"
variable "name" { default = "web" }
provider "lab" { label = terraform_data.one.output }
locals { loud = upper(terraform_data.one.output) }
resource "terraform_data" "one" { input = var.name }
resource "terraform_data" "counted" {
  count = 2
  input = "${local.loud}${count.index}"
}
resource "lab_thing" "keyed" {
  for_each = toset(["a", "b"])
  name     = each.key
  secret   = "hunter22"
  note     = sensitive("marked")
}
resource "terraform_data" "off" {
  lifecycle { enabled = false }
}
data "lab_fact" "read" { depends_on = [module.many] }
module "single" {
  source = "./child"
  text   = terraform_data.counted[1].output
}
module "many" {
  source     = "./child"
  for_each   = { k = 1 }
  text       = each.key
  depends_on = [lab_thing.keyed]
}
resource "terraform_data" "last" { input = module.single.text }
"#;

fn initialised() -> Workdir {
    let workdir = Workdir::with(&format!("{LAB}{ROOT}"));
    workdir.write("child/main.tf", CHILD);
    workdir.run(Tofu, "init").ok();
    workdir
}

fn console(workdir: &Workdir, engine: Engine, typed: &str) -> CommandOutput {
    workdir.write("typed", typed);
    let input = std::fs::File::open(workdir.path("typed")).unwrap();
    CommandOutput::of(
        workdir.command(engine, "console -var name=db").stdin(input).output().unwrap(),
    )
}

fn the_console_reads_the_state_as_opentofus_does() {
    let workdir = initialised();
    workdir.ours("apply -auto-approve").ok();
    let later = r#"
        variable "unset" { type = string }
        resource "terraform_data" "new" {}
        resource "terraform_data" "new_list" { count = 1 }
        locals { called = provider::terraform::encode_expr([1]) }
    "#;
    let built_in = "terraform = { source = \"terraform.io/builtin/terraform\" }\nlab =";
    workdir.write("main.tf", &format!("{}{ROOT}{later}", LAB.replace("lab =", built_in)));
    workdir.write("child/later.tf", "output \"later\" { value = 1 }");
    let typed = "var.name\nvar.unset\nlocal.loud\nterraform_data.one\nterraform_data.counted[*].output\n\
        lab_thing.keyed\nterraform_data.off\ndata.lab_fact.read\nmodule.single\nmodule.many\n\
        terraform_data.new.id\nterraform_data.new_list\nlocal.called\n\
        length(timestamp())\nterraform.workspace\n";
    let (before, log) = (workdir.read("terraform.tfstate"), workdir.read("order.log"));
    let ours = console(&workdir, Ours, typed).ok();
    assert_eq!((workdir.read("terraform.tfstate"), workdir.read("order.log")), (before, log));
    assert_eq!(ours, console(&workdir, Tofu, typed).ok());
    assert!(ours.contains("\"WEB1\"") && !ours.contains("hunter22") && !ours.contains("marked"));
    console(&workdir, Ours, "true ? 1 : terraform_data.oen").fails(&["Did you mean"]);
}

fn the_console_goes_on_after_an_error_in_the_configuration() {
    let workdir = Workdir::with(
        "variable \"name\" {}\nlocals {\nbad = tonumber(var.name)\nafter = [local.bad]\ngood = 1\n}",
    );
    for engine in [Ours, Tofu] {
        let done = console(&workdir, engine, "local.after\nlocal.good\n");
        assert!(done.err.contains("main.tf line 3"), "{done:?}");
        assert!(done.ok().ends_with("(known after apply)\n1\n"));
    }
}

/// For each resource in a graph, the resources that it depends on, however indirectly.
fn dependencies(dot: &str) -> BTreeMap<&str, BTreeSet<&str>> {
    let lines = || dot.lines().map(str::trim);
    let edges = Vec::from_iter(lines().filter_map(|line| line.split_once(" -> ")));
    let boxes = lines().filter(|line| line.ends_with("shape = \"box\"]"));
    let resources =
        BTreeSet::from_iter(boxes.filter_map(|line| Some(line.split_once(" [label")?.0)));
    let reached = |start| {
        let (mut seen, mut open) = (BTreeSet::new(), vec![start]);
        while let Some(node) = open.pop() {
            let next = edges.iter().filter(|(from, _)| *from == node).map(|(_, to)| *to);
            open.extend(next.filter(|to| seen.insert(*to)));
        }
        &seen & &resources
    };
    resources.iter().map(|resource| (*resource, reached(*resource))).collect()
}

fn the_graph_has_opentofus_dependencies() {
    let workdir = initialised();
    let [ours, theirs] = [Ours, Tofu].map(|engine| workdir.run(engine, "graph").ok());
    assert_eq!(dependencies(&ours), dependencies(&theirs));
    assert_eq!(dependencies(&ours)["\"[root] terraform_data.last (expand)\""].len(), 3);
    // All but the edges is the same text, so the quoting and the frame are OpenTofu's.
    let frame = |dot: &str| {
        String::from_iter(dot.split_inclusive('\n').filter(|line| !line.contains(" -> ")))
    };
    assert_eq!(frame(&ours).trim(), frame(&theirs).trim());
}
