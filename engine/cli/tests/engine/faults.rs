//! Whatever goes wrong in an apply, each object that was created is in a state.

use std::process::Stdio;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::services::StateServer;
use crate::workdir::{CommandOutput, Engine, LAB, Workdir};

crate::trials![
    a_provider_is_killed_in_an_apply,
    a_provider_freezes_in_an_apply,
    a_provider_cannot_start,
    a_signal_stops_the_apply_and_saves_its_state,
    the_state_is_saved_while_the_apply_runs,
    the_backend_refuses_the_write,
    the_disk_is_full,
    a_corrupt_or_newer_state_is_left_untouched,
];

/// A directory with three resources in a chain: `first`, then `second` with the fault, then
/// `third`.
fn chain(fault: &str) -> Workdir {
    let workdir = Workdir::with(&format!(
        "{LAB}resource \"lab_thing\" \"first\" {{}}\nresource \"lab_thing\" \"second\" {{\nname \
         = \"second\"\nnote = lab_thing.first.id\nfault = \"{fault}\"\n}}\nresource \
         \"lab_thing\" \"third\" {{ note = lab_thing.second.id }}\n"
    ));
    workdir.ours("init").ok();
    workdir
}

fn names(state: &str) -> Vec<String> {
    let state: Value = serde_json::from_str(state).unwrap();
    let name = |resource: &Value| {
        format!(
            "{}{}",
            resource["name"].as_str().unwrap(),
            if resource["instances"][0]["status"] == "tainted" { " (tainted)" } else { "" }
        )
    };
    state["resources"].as_array().unwrap().iter().map(name).collect()
}

fn a_provider_is_killed_in_an_apply() {
    let workdir = chain("is killed");
    workdir.ours("apply -auto-approve").fails(&[
        "lab_thing.second",
        "ApplyResourceChange",
        "crashed",
        "SIGKILL",
        "main.tf line",
    ]);
    assert_eq!(names(&workdir.read("terraform.tfstate")), ["first"]);
    assert_eq!(workdir.run(Engine::Tofu, "plan -detailed-exitcode").code, Some(2));
}

fn a_provider_freezes_in_an_apply() {
    let mut workdir = chain("freezes");
    workdir.ours("plan -out=saved").ok();
    workdir.set("SLUICE_PROVIDER_PATIENCE", 5);
    workdir.ours("apply saved").fails(&["lab_thing.second", "no sign of life"]);
    assert_eq!(names(&workdir.read("terraform.tfstate")), ["first"]);
}

fn a_provider_cannot_start() {
    let workdir = Workdir::with(LAB);
    let home = format!(
        "plugins/example.test/sluice/lab/1.0.0/{}/terraform-provider-lab",
        sluice_engine_install::platform()
    );
    crate::workdir::write_program(
        &workdir.path(&home),
        "#!/bin/sh\necho 'wrong architecture' >&2\n",
    );
    workdir.ours("init -plugin-dir=plugins").ok();
    workdir.ours("plan").fails(&["example.test/sluice/lab", "cannot start", "wrong architecture"]);
}

fn a_signal_stops_the_apply_and_saves_its_state() {
    for signal in [Signal::INT, Signal::TERM] {
        let workdir = chain("waits to be stopped");
        let mut child = workdir
            .command(Engine::Ours, "apply -auto-approve")
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        workdir.wait_for(&mut child, || workdir.read("order.log").contains("write second"));
        kill_process(Pid::from_child(&child), signal).unwrap();
        CommandOutput::of(child.wait_with_output().unwrap()).fails(&["Interrupted"]);
        assert_eq!(names(&workdir.read("terraform.tfstate")), ["first", "second (tainted)"]);
        assert!(!workdir.path(".terraform.tfstate.lock.info").exists());
    }
}

fn the_state_is_saved_while_the_apply_runs() {
    let server = StateServer::start();
    let mut workdir = Workdir::new();
    let backend = server.serve(&mut workdir);
    workdir.set("TF_STATE_PERSIST_INTERVAL", 0);
    workdir.write(
        "main.tf",
        &format!(
            "terraform {{\n{backend}\n}}\nresource \"terraform_data\" \"first\" {{}}\nresource \
             \"terraform_data\" \"second\" {{\ninput = terraform_data.first.id\nprovisioner \
             \"local-exec\" {{ command = \"until [ -e go ]; do sleep 0.05; done\" }}\n}}"
        ),
    );
    workdir.ours("init").ok();
    let mut child =
        workdir.command(Engine::Ours, "apply -auto-approve").stdout(Stdio::null()).spawn().unwrap();
    let stored = || {
        server
            .stored_state
            .lock()
            .unwrap()
            .state
            .as_deref()
            .map(|state| names(str::from_utf8(state).unwrap()))
            .unwrap_or_default()
    };
    workdir.wait_for(&mut child, || stored() == ["first", "second (tainted)"]);
    workdir.write("go", "");
    assert!(child.wait().unwrap().success());
    assert_eq!(stored(), ["first", "second"]);
}

fn the_backend_refuses_the_write() {
    let server = StateServer::start();
    let mut workdir = Workdir::new();
    let backend = server.serve(&mut workdir);
    workdir.write(
        "main.tf",
        &format!("terraform {{\n{backend}\n}}\nresource \"terraform_data\" \"first\" {{}}"),
    );
    workdir.ours("init").ok();
    workdir.ours("apply -auto-approve").ok();
    workdir.write("more.tf", "resource \"terraform_data\" \"second\" {}");
    server.stored_state.lock().unwrap().refuses_writes = true;
    workdir.set("SLUICE_STATE_RETRY_SECONDS", 1);
    workdir.ours("apply -auto-approve").fails(&[
        "403",
        "read only",
        "sluice engine state push errored.tfstate",
    ]);
    assert_eq!(names(&workdir.read("errored.tfstate")), ["first", "second"]);
    server.stored_state.lock().unwrap().refuses_writes = false;
    workdir.ours("state push errored.tfstate").ok();
    workdir.ours("plan -detailed-exitcode").ok();
}

/// A limit on the size of files fails a write midway as a full disk does, and needs no root.
fn the_disk_is_full() {
    let workdir = Workdir::with("resource \"terraform_data\" \"first\" {}");
    workdir.ours("apply -auto-approve").ok();
    let before = workdir.read("terraform.tfstate");
    workdir.write("more.tf", "resource \"terraform_data\" \"second\" { input = range(500) }");
    let apply = format!(
        "trap '' XFSZ; ulimit -f 4; exec {:?} apply -auto-approve",
        env!("CARGO_BIN_EXE_sluice-engine")
    );
    let errors = workdir.shell(&apply).fails(&[
        "terraform.tfstate: File too large",
        "printed above",
        "state push",
    ]);
    assert_eq!(workdir.read("terraform.tfstate"), before);
    workdir.write(
        "errored.tfstate",
        &errors[errors.find('{').unwrap()..errors.rfind("\n}").unwrap() + 2],
    );
    workdir.ours("state push errored.tfstate").ok();
    workdir.run(Engine::Tofu, "plan -detailed-exitcode").ok();
}

fn a_corrupt_or_newer_state_is_left_untouched() {
    let workdir = Workdir::with("resource \"terraform_data\" \"a\" { input = \"hunter22\" }");
    workdir.ours("apply -auto-approve").ok();
    let valid = workdir.read("terraform.tfstate");
    let cases = [
        (valid[..valid.len() / 2].to_owned(), "Corrupt state"),
        (valid.replace("\"serial\": 1", "\"serial\": \"hunter22\""), "Corrupt state"),
        (valid.replace("\"version\": 4", "\"version\": 5"), "its format is 5"),
        (valid.replace("\"schema_version\": 0", "\"schema_version\": 7"), "newer provider"),
        ("[".repeat(100_000), "Corrupt state"),
    ];
    for (state, words) in cases {
        workdir.write("terraform.tfstate", &state);
        assert!(
            !workdir
                .ours("apply -auto-approve")
                .fails(&[words])
                .replace("input = \"hunter22\"", "")
                .contains("hunter22")
        );
        assert_eq!(workdir.read("terraform.tfstate"), state);
    }
}
