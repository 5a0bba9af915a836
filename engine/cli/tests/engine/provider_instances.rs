//! Each object stays with its own instance of a provider that has `for_each`.

use crate::workdir::{LAB, Workdir};

crate::trials![state_mv_keeps_the_instance, a_target_cannot_split_a_resource_between_providers];

fn code(keys: &str, provider: &str) -> String {
    format!(
        "{LAB}provider \"lab\" {{\nalias = \"by\"\nfor_each = toset([\"a\", \"b\"])\nlabel = each.key\n}}\n\
         resource \"lab_thing\" \"x\" {{\nfor_each = toset({keys})\nname = each.key\n{provider}\n}}"
    )
}

fn applied() -> Workdir {
    let workdir = Workdir::with(&code(r#"["a", "b"]"#, "provider = lab.by[each.key]"));
    workdir.ours("init").ok();
    workdir.ours("apply -auto-approve").ok();
    workdir
}

fn state_mv_keeps_the_instance() {
    let workdir = applied();
    workdir.ours(r#"state mv 'lab_thing.x["b"]' 'lab_thing.x["c"]'"#).ok();
    workdir.write("main.tf", &code(r#"["a"]"#, "provider = lab.by[each.key]"));
    workdir.write("order.log", "");
    workdir.ours("apply -auto-approve").ok();
    assert!(workdir.read("order.log").starts_with("delete b by \"b\""));
}

fn a_target_cannot_split_a_resource_between_providers() {
    let workdir = applied();
    workdir.write("main.tf", &code(r#"["a", "b"]"#, ""));
    workdir.ours(r#"plan '-target=lab_thing.x["a"]'"#).fails(&["Plan all instances"]);
    workdir.ours("plan -target=lab_thing.x").ok();
}
