//! What `plan` and `apply` write for programs: `-json`, and generated configuration.

use serde_json::Value;

use crate::workdir::Engine::{Ours, Tofu};
use crate::workdir::{CommandOutput, LAB, Workdir};

crate::trials![
    json_messages_are_opentofus,
    generated_configuration_is_opentofus,
    import_takes_a_block_that_is_not_written_yet
];

/// The messages in a fixed order, without their wording, their times, and what a later release added.
fn messages(done: CommandOutput) -> Vec<String> {
    assert_eq!(done.err, "");
    let message = |line| {
        let mut message: Value = serde_json::from_str(line).unwrap();
        for varying in
            ["/@timestamp", "/@message", "/tofu", "/hook/elapsed_seconds", "/hook/output"]
        {
            message.pointer_mut(varying).map(Value::take);
        }
        if let Some(diagnostic) = message.get_mut("diagnostic") {
            *diagnostic = serde_json::json!([diagnostic["severity"], diagnostic["address"]]);
        }
        (message["type"] != "log").then(|| message.to_string())
    };
    let mut all = Vec::from_iter(done.out.lines().filter_map(message));
    all.push(format!("{:?}", done.code));
    all.sort();
    all
}

fn json_messages_are_opentofus() {
    let first = "resource \"lab_thing\" \"a\" {\nfor_each = toset([\"k\"])\nname = \"a\"\n\
        provisioner \"local-exec\" { command = \"echo hello\" }\n}\n\
        resource \"lab_thing\" \"old\" {}\nresource \"lab_thing\" \"gone\" {}\n\
        output \"open\" { value = [1] }\noutput \"hidden\" {\nvalue = \"x\"\nsensitive = true\n}\n";
    let second = "resource \"lab_thing\" \"a\" {\nfor_each = toset([\"k\"])\nname = \"b\"\n\
        fault = \"fails with nothing\"\n}\nresource \"lab_thing\" \"new\" {}\n\
        moved {\nfrom = lab_thing.old\nto = lab_thing.new\n}\n";
    let [ours, theirs] = [Ours, Tofu].map(|engine| {
        let workdir = Workdir::with(&format!("{LAB}{first}"));
        workdir.run(engine, "init").ok();
        let created = workdir.run(engine, "apply -json -auto-approve");
        workdir.write("main.tf", &format!("{LAB}{second}"));
        let planned = workdir.run(engine, "plan -json -out=saved");
        let [failed, unapproved, destroyed] =
            ["apply -json saved", "apply -json", "destroy -json -auto-approve"]
                .map(|line| workdir.run(engine, line));
        assert_eq!(
            workdir.run(engine, "show -json").json(),
            serde_json::json!({"format_version": "1.0"})
        );
        [created, planned, failed, unapproved, destroyed].map(messages)
    });
    for (ours, theirs) in ours.iter().zip(&theirs) {
        assert!(ours == theirs, "{}\nOpenTofu:\n{}", ours.join("\n"), theirs.join("\n"));
    }
}

fn generated_configuration_is_opentofus() {
    let imports = "provider \"lab\" { alias = \"other\" }\n\
        import {\nto = lab_thing.a\nid = \"{\\\"a\\\":[1]}\"\nprovider = lab.other\n}\n\
        import {\nto = random_integer.a\nid = \"5,1,9\"\n}\n";
    let [ours, theirs] = [Ours, Tofu].map(|engine| {
        let workdir = Workdir::with(&format!("{LAB}{imports}"));
        workdir.run(engine, "init").ok();
        workdir.run(engine, "plan").fails(&["lab_thing.a"]);
        workdir.write("elsewhere/empty", "");
        for file in ["elsewhere/generated", "generated.tf"] {
            workdir.run(engine, &format!("plan -generate-config-out={file}")).ok();
        }
        workdir.run(engine, "plan -generate-config-out=generated.tf").fails(&["exists"]);
        let text = workdir.read("generated.tf");
        let mut blocks = Vec::from_iter(text.split("\nresource ").skip(1).map(|block| {
            Vec::from_iter(block.lines().filter(|line| !line.is_empty() && !line.starts_with('#')))
                .join("\n")
        }));
        blocks.sort();
        blocks.join("\n")
    });
    assert!(ours == theirs && ours.contains("jsonencode"), "{ours}\nOpenTofu:\n{theirs}");
}

fn import_takes_a_block_that_is_not_written_yet() {
    let workdir = Workdir::with("resource \"random_integer\" \"a\" {}");
    workdir.ours("init").ok();
    workdir.ours("import random_integer.a 5,1,9").ok();
    assert_eq!(workdir.ours("state list").ok(), "random_integer.a\n");
}
