//! The commands around plan and apply, and what the engine refuses.

use serde_json::json;

use crate::workdir::Engine::{Ours, Tofu};
use crate::workdir::{CommandOutput, LAB, Workdir, tools};

crate::trials![
    what_is_unsupported_is_refused_before_a_provider_runs,
    validate_needs_no_values_and_reports_as_json,
    a_command_follows_init_only_if_that_succeeds,
    a_saved_plan_holds_only_for_its_state_and_code,
    apply_asks_before_it_changes_anything,
    outputs_and_objects_hide_what_is_sensitive,
    import_stores_one_object,
    state_mv_and_rm,
    state_push_guards_lineage_and_serial,
    terraform_reads_and_writes_the_state_in_turn,
    an_identity_is_kept,
    terraforms_identity_versions_are_kept,
    state_mv_accepts_and_stores_what_opentofu_does,
    independent_errors_are_all_reported,
    import_marks_what_the_configuration_makes_sensitive,
    a_data_source_of_another_schema_version_is_shown,
    a_target_leaves_an_object_of_an_older_schema_as_it_is,
    a_target_works_beside_objects_of_an_older_schema,
    the_configuration_in_a_plan_is_as_opentofu_gives_it,
];

fn what_is_unsupported_is_refused_before_a_provider_runs() {
    let cases = [
        ("terraform {\nbackend \"consul\" {}\n}", 2, "not consul"),
        ("terraform {\ncloud {}\n}", 2, "not cloud"),
        ("language {\ncompatible_with { opentofu = \">= 2\" }\n}", 2, "counts as OpenTofu"),
        ("terraform {\nbackend \"local\" {\ncolour = 1\n}\n}", 3, "no setting \"colour\""),
        (
            "terraform {\nencryption {\nkey_provider \"other\" \"a\" {}\nmethod \"aes_gcm\" \
             \"a\" { keys = key_provider.other.a }\nstate { method = method.aes_gcm.a }\n}\n}",
            3,
            "the key provider other",
        ),
        (
            "resource \"terraform_data\" \"a\" {\nprovisioner \"remote-exec\" {}\n}",
            2,
            "remote-exec",
        ),
        ("module \"m\" {\nsource = \"hg::https://example.test/m\"\n}", 2, "such a source"),
        ("data \"terraform_remote_state\" \"a\" {\nbackend = \"consul\"\n}", 2, "not consul"),
    ];
    for (code, line, words) in cases {
        let mut workdir = Workdir::with(code);
        workdir.set(sluice_engine_cli::REFUSAL_FILE, "refusal");
        workdir.write("sound.tf", &format!("{LAB}resource \"lab_thing\" \"sound\" {{}}"));
        workdir.ours("init").fails(&[
            words,
            &format!("main.tf line {line}"),
            sluice_engine_cli::REFUSAL,
        ]);
        assert!(workdir.path("refusal").exists());
        assert!(
            !workdir.ours("apply -auto-approve").is_ok() && workdir.read("order.log").is_empty()
        );
    }
}

fn validate_needs_no_values_and_reports_as_json() {
    let workdir =
        Workdir::with("variable \"n\" {}\nresource \"random_string\" \"a\" {\nlength = var.n\n}");
    workdir.ours("init -backend=false").ok();
    workdir.ours("validate").ok();
    workdir.write("more.tf", "resource \"random_string\" \"b\" {\nlength = 0\n}");
    let done = workdir.ours("validate -json");
    let report: serde_json::Value = serde_json::from_str(&done.out).unwrap();
    let range = &report["diagnostics"][0]["range"];
    assert_eq!(
        (done.code, json!([report["valid"], range["filename"], range["start"]["line"]])),
        (Some(1), json!([false, "more.tf", 2]))
    );
}

fn a_saved_plan_holds_only_for_its_state_and_code() {
    let code = "variable \"a\" {}\nvariable \"token\" { ephemeral = true }\nresource \
        \"terraform_data\" \"a\" { input = var.a }";
    let mut workdir = Workdir::with(code);
    workdir.set("TF_CLI_ARGS_plan", "-var 'a=one two' -var token=t0ken");
    workdir.ours("plan -out=first").ok();
    workdir.ours("plan -out=second").ok();
    assert!(!workdir.read("first").contains("t0ken"));
    workdir.ours("apply first").fails(&["No value for required variable", "token"]);
    workdir.set("TF_VAR_token", "t0ken");
    workdir.ours("apply -var a=other first").fails(&["another value of var.a"]);
    workdir.write("main.tf", &code.replace("var.a", "2"));
    workdir.ours("apply first").fails(&["Saved plan is stale", "configuration"]);
    workdir.write("main.tf", code);
    workdir.ours("apply first").ok();
    assert!(workdir.read("terraform.tfstate").contains("one two"));
    workdir.ours("apply second").fails(&["Saved plan is stale", "state has changed"]);
    workdir.run(Tofu, "plan -out=theirs").ok();
    workdir.ours("apply theirs").fails(&["another engine"]);
}

fn apply_asks_before_it_changes_anything() {
    let workdir = Workdir::with("resource \"terraform_data\" \"a\" {}");
    let answered = |answer: &str| {
        workdir.shell(&format!("echo {answer} | {:?} apply", env!("CARGO_BIN_EXE_sluice-engine")))
    };
    answered("y").fails(&["Cancelled"]);
    workdir.ours("apply -input=false").fails(&["-auto-approve"]);
    assert!(!workdir.path("terraform.tfstate").exists());
    assert!(answered("yes").ok().contains("1 added"));
    assert!(workdir.ours("destroy -auto-approve").ok().contains("1 destroyed"));
    Workdir::new().ours("plan").fails(&["No configuration files"]);
}

fn outputs_and_objects_hide_what_is_sensitive() {
    let workdir = Workdir::with(&format!(
        "{LAB}resource \"lab_thing\" \"a\" {{\nsecret = \"hunter22\"\nprovisioner \
         \"local-exec\" {{ command = \"echo ${{self.secret}}\" }}\n}}\noutput \"secret\" {{\n\
         value = lab_thing.a.secret\nsensitive = true\n}}\noutput \"list\" {{ value = [1] }}"
    ));
    workdir.ours("init").ok();
    workdir.ours("plan -out=saved").ok();
    for command in ["apply saved", "show", "output", "state show lab_thing.a"] {
        let shown = workdir.ours(command).ok();
        assert!(shown.contains("sensitive") && !shown.contains("hunter22"), "{shown}");
    }
    for command in ["output -json", "show -json", "output -json list"] {
        assert_eq!(workdir.ours(command).json(), workdir.run(Tofu, command).json());
    }
    assert_eq!(workdir.ours("output -raw secret").ok(), "hunter22");
    workdir.ours("output -raw list").fails(&["-json"]);
}

fn import_stores_one_object() {
    let workdir = Workdir::with(
        "resource \"random_integer\" \"a\" {\ncount = 2\nmin = 1\nmax = 9\n}\nresource \
         \"terraform_data\" \"other\" {}",
    );
    workdir.ours("init").ok();
    workdir.ours("import random_integer.a[1] nonsense").fails(&["random_integer.a[1]"]);
    workdir.ours("import random_integer.b 5,1,9").fails(&["has no resource random_integer.b"]);
    workdir.ours("import random_integer.a[1] 5,1,9").ok();
    workdir.ours("import random_integer.a[1] 5,1,9").fails(&["already managed"]);
    assert_eq!(workdir.ours("state list").ok(), "random_integer.a[1]\n");
    workdir.run(Tofu, "plan -target=random_integer.a[1] -detailed-exitcode").ok();
}

fn state_mv_and_rm() {
    let [ours, theirs] = [(); 2].map(|()| {
        let workdir = Workdir::with(
            "module \"m\" {\nsource = \"./m\"\ncount = 2\n}\nresource \"terraform_data\" \"a\" \
             { count = 2 }",
        );
        workdir.write("m/main.tf", "resource \"terraform_data\" \"x\" {}");
        workdir.run(Tofu, "init").ok();
        workdir.ours("apply -auto-approve").ok();
        workdir
    });
    let edits = [
        "mv terraform_data.a terraform_data.b",
        "mv terraform_data.b[1] 'module.n[\"k\"].terraform_data.c'",
        "mv module.m[0] module.o",
        "rm -dry-run module.o",
        "rm module.m[1]",
    ];
    for edit in edits.map(|edit| format!("state {edit}")) {
        ours.ours(&edit).ok();
        theirs.run(Tofu, &edit).ok();
        assert_eq!(ours.ours("state list").ok(), theirs.run(Tofu, "state list").ok(), "{edit}");
    }
    let before = ours.read("terraform.tfstate");
    ours.ours("state mv terraform_data.b[0] module.o.terraform_data.x").fails(&["two objects"]);
    ours.ours("state mv terraform_data.b null_resource.b").fails(&["one resource type"]);
    ours.ours("state rm terraform_data.nothing").fails(&["No matching objects"]);
    assert_eq!(ours.read("terraform.tfstate"), before);
}

fn state_push_guards_lineage_and_serial() {
    let workdir = Workdir::with("variable \"a\" {}\noutput \"a\" { value = var.a }");
    workdir.ours("apply -auto-approve -var a=old").ok();
    workdir.write("older", &workdir.ours("state pull").ok());
    workdir.ours("apply -auto-approve -var a=new").ok();
    workdir.ours("apply -auto-approve -var a=new").ok();
    let now = workdir.ours("state pull").ok();
    assert!(now.contains("\"serial\": 2"), "an apply with no changes writes nothing");
    workdir.write("twin", &now.replace("\"new\"", "\"twin\""));
    workdir.write("stranger", &now.replace("\"lineage\": \"", "\"lineage\": \"x"));
    for (file, words) in
        [("older", "higher serial"), ("twin", "other content"), ("stranger", "another lineage")]
    {
        workdir.ours(&format!("state push {file}")).fails(&[words]);
    }
    workdir.ours("state push -force older").ok();
    assert_eq!(workdir.ours("output -raw a").ok(), "old");
}

fn terraform_reads_and_writes_the_state_in_turn() {
    for set in ["terraform", "terraform-1.15"] {
        let workdir =
            Workdir::with("variable \"n\" {}\nresource \"random_pet\" \"a\" { count = var.n }");
        let terraform = |line: &str| {
            CommandOutput::of(
                workdir
                    .program(tools().join(set).join("bin/terraform"))
                    .args(line.split(' '))
                    .output()
                    .unwrap(),
            )
            .ok()
        };
        workdir.ours("init").ok();
        workdir.ours("apply -auto-approve -var n=1").ok();
        terraform("init");
        terraform("plan -detailed-exitcode -var n=1");
        terraform("apply -auto-approve -var n=2");
        workdir.ours("init").ok();
        workdir.ours("plan -detailed-exitcode -var n=2").ok();
    }
}

fn an_identity_is_kept() {
    let workdir =
        Workdir::with("variable \"a\" {}\nresource \"terraform_data\" \"a\" { input = var.a }");
    workdir.ours("apply -auto-approve -var a=old").ok();
    let identity =
        "\"identity_schema_version\": 3, \"identity\": {\"arn\": \"x\"}, \"schema_version\"";
    workdir.write(
        "terraform.tfstate",
        &workdir.read("terraform.tfstate").replace("\"schema_version\"", identity),
    );
    workdir.ours("apply -auto-approve -var a=new").ok();
    let object = &workdir.ours("state pull").json()["resources"][0]["instances"][0];
    assert_eq!(
        json!([object["identity_schema_version"], object["identity"]]),
        json!([3, {"arn": "x"}])
    );
}

fn terraforms_identity_versions_are_kept() {
    let workdir = Workdir::with(
        "resource \"terraform_data\" \"kept\" {}\nresource \"terraform_data\" \"replaced\" {}\n\
         data \"local_file\" \"read\" { filename = \"main.tf\" }",
    );
    let terraform = tools().join("terraform-1.15/bin/terraform");
    workdir.shell(&format!("{terraform:?} init\n{terraform:?} apply -auto-approve")).ok();
    let versions =
        || workdir.read("terraform.tfstate").matches("\"identity_schema_version\": 0").count();
    assert_eq!(versions(), 3);
    workdir.ours("init").ok();
    workdir.ours("apply -auto-approve -replace=terraform_data.replaced").ok();
    assert_eq!(versions(), 3);
    assert!(!workdir.read("terraform.tfstate").contains("\"identity\""));
}

fn state_mv_accepts_and_stores_what_opentofu_does() {
    let workdir = Workdir::with(
        "module \"many\" {\nsource = \"./m\"\ncount = 2\n}\nmodule \"one\" { source = \"./m\" \
         }\nresource \"terraform_data\" \"many\" { count = 2 }\nresource \"terraform_data\" \
         \"one\" {}\nresource \"terraform_data\" \"on_resources\" { depends_on = \
         [terraform_data.many, terraform_data.one] }\nresource \"terraform_data\" \
         \"on_modules\" { depends_on = [module.many, module.one] }",
    );
    workdir.write("m/main.tf", "resource \"terraform_data\" \"x\" {}");
    workdir.run(Tofu, "init").ok();
    workdir.ours("apply -auto-approve").ok();
    let before = workdir.read("terraform.tfstate");
    for (edit, is_valid) in [
        ("terraform_data.one terraform_data.new", true),
        ("terraform_data.one terraform_data.many[2]", true),
        ("terraform_data.many[0] terraform_data.new", true),
        ("terraform_data.many module.new.terraform_data.many", true),
        ("module.many[0].terraform_data.x terraform_data.x", true),
        ("module.one module.new[0]", true),
        ("module.many[1] module.new", true),
        ("terraform_data.one module.new", false),
        ("terraform_data.one terraform_data.one", false),
        ("terraform_data.many terraform_data.one", false),
        ("terraform_data.many terraform_data.new[0]", false),
        ("module.many module.new", false),
        ("module.one module.many[0]", false),
        ("module.one terraform_data.new", false),
    ] {
        let [ours, theirs] = [Ours, Tofu].map(|engine| {
            workdir.write("terraform.tfstate", &before);
            let done = workdir.run(engine, &format!("state mv {edit}"));
            assert_eq!(done.is_ok(), is_valid, "{engine:?} {edit}: {}", done.err);
            serde_json::from_str::<serde_json::Value>(&workdir.read("terraform.tfstate")).unwrap()
        });
        assert_eq!(ours["resources"], theirs["resources"], "{edit}");
    }
}

fn independent_errors_are_all_reported() {
    let faults = [
        "resource \"terraform_data\" \"argument\" { colour = 1 }",
        "resource \"terraform_data\" \"reference\" { input = var.nothing }",
        "resource \"random_string\" \"value\" { length = 0 }",
        "resource \"random_nothing\" \"type\" {}",
        "locals { call = upper(1, 2) }",
    ];
    // A block that only refers to blocks with errors has no error of its own.
    let valid = "output \"a\" { value = [random_nothing.type.id, terraform_data.reference.id] }";
    let workdir = Workdir::with(&faults.join("\n"));
    workdir.run(Tofu, "init").ok();
    for (code, count) in
        [(format!("{}\n{valid}", faults.join("\n")), 5), ([faults[0], faults[2]].join("\n"), 2)]
    {
        workdir.write("main.tf", &code);
        for (engine, command) in [(Tofu, "plan"), (Ours, "plan"), (Ours, "validate")] {
            let stderr = workdir.run(engine, command).fails(&[]);
            let lines =
                stderr.split("main.tf line ").skip(1).map(|rest| rest[..1].parse().unwrap());
            let mut lines: Vec<usize> = lines.collect();
            lines.sort();
            assert_eq!(lines, Vec::from_iter(1..=count), "{engine:?} {command}: {stderr}");
        }
    }
}

fn import_marks_what_the_configuration_makes_sensitive() {
    let workdir =
        Workdir::with("resource \"random_integer\" \"a\" {\nmin = 1\nmax = sensitive(987654)\n}");
    workdir.ours("init").ok();
    workdir.ours("import random_integer.a 5,1,987654").ok();
    assert!(!workdir.ours("state show random_integer.a").ok().contains("987654"));
    workdir.run(Tofu, "plan -detailed-exitcode").ok();
}

/// Earlier releases stored the version of the data source's schema.
fn a_data_source_of_another_schema_version_is_shown() {
    let workdir = Workdir::with("data \"local_file\" \"a\" { filename = \"main.tf\" }");
    workdir.ours("init").ok();
    workdir.ours("apply -auto-approve").ok();
    let state = workdir.read("terraform.tfstate");
    workdir.write(
        "terraform.tfstate",
        &state.replace("\"schema_version\": 0", "\"schema_version\": 2"),
    );
    assert_eq!(
        workdir.ours("show -json").json()["values"]["root_module"]["resources"][0]["schema_version"],
        0
    );
}

fn a_target_leaves_an_object_of_an_older_schema_as_it_is() {
    let workdir = Workdir::with("resource \"random_string\" \"old\" { length = 4 }");
    workdir.write("pin.tf", "provider \"random\" { version = \"2.3.0\" }");
    workdir.ours("init").ok();
    workdir.ours("apply -auto-approve").ok();
    let old = || workdir.ours("state pull").json()["resources"][0].take();
    let before = old();
    workdir.write("pin.tf", "resource \"terraform_data\" \"new\" {}");
    workdir.ours("init -upgrade").ok();
    assert!(
        workdir.ours("apply -auto-approve -target=terraform_data.new").ok().contains("1 added")
    );
    assert_eq!(old(), before);
}

fn a_target_works_beside_objects_of_an_older_schema() {
    let workdir = Workdir::with(
        "resource \"terraform_data\" \"base\" { input = 4 }\n\
         resource \"random_string\" \"a\" {\ncount = 2\nlength = terraform_data.base.output\n}",
    );
    workdir.write("pin.tf", "provider \"random\" { version = \"2.3.0\" }");
    workdir.ours("init").ok();
    workdir.ours("apply -auto-approve").ok();
    workdir.write("pin.tf", "");
    workdir.ours("init -upgrade").ok();
    let one = "apply -auto-approve -target=random_string.a[0] -replace=random_string.a[0]";
    assert!(workdir.ours(one).ok().contains("1 added, 0 changed, 1 destroyed"));
    // No refresh reaches what depends on the target, and one of those is still of the old schema.
    assert!(
        workdir
            .ours("destroy -auto-approve -target=terraform_data.base")
            .ok()
            .contains("3 destroyed")
    );
}

fn the_configuration_in_a_plan_is_as_opentofu_gives_it() {
    let workdir = Workdir::with(&format!(
        "{LAB}variable \"n\" {{\ntype = number\ndefault = 1\ndescription = \"How many\"\n}}\n\
         provider \"lab\" {{ label = \"x\" }}\nresource \"lab_thing\" \"a\" {{\ncount = var.n\n\
         name = \"a\"\nlist_block {{ key = module.m.out }}\nsingle_block {{ key = \"k\" }}\n}}\n\
         module \"m\" {{\nsource = \"./m\"\nkey = \"hunter22\"\n}}\noutput \"a\" {{\nvalue = \
         lab_thing.a[0].id\ndepends_on = [module.m]\n}}"
    ));
    workdir.write(
        "m/main.tf",
        "variable \"key\" { sensitive = true }\noutput \"out\" { value = [1] == [2] }",
    );
    workdir.run(Tofu, "init").ok();
    let [ours, theirs] = [crate::workdir::Engine::Ours, Tofu].map(|engine| {
        workdir.run(engine, "plan -out=saved").ok();
        workdir.run(engine, "show -json saved").json()["configuration"].take()
    });
    crate::comparison::same("configuration", &ours, &theirs).unwrap();
}

fn a_command_follows_init_only_if_that_succeeds() {
    let workdir = Workdir::with("resource \"null_resource\" \"a\" {}\n");
    let missing = workdir.run(Ours, "init -plugin-dir=nowhere -then version");
    assert!(missing.code == Some(1) && !missing.out.contains("1.12.6"), "{missing:?}");

    let planned = workdir.run(Ours, "init -then plan -out=saved -detailed-exitcode");
    assert_eq!(planned.code, Some(2), "{planned:?}");
    assert!(workdir.run(Ours, "apply saved").ok().contains("1 added"));
    assert!(workdir.run(Ours, "-chdir=. init -then version").ok().contains("1.12.6"));
    workdir.run(Ours, "plan -then version").fails(&["unexpected argument"]);
}
