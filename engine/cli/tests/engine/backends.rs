//! Each backend, shared with OpenTofu.

use std::process::{Child, Stdio};

use sluice_local::Postgres;

use crate::services::{Moto, StateServer};
use crate::workdir::Engine::{self, Ours, Tofu};
use crate::workdir::{CommandOutput, Workdir};

crate::trials![
    local,
    http,
    pg,
    s3_with_a_lock_file_and_kms,
    s3_with_dynamodb_and_a_role,
    a_fallback_reads_the_old_key_and_writes_the_new,
    an_encrypted_plan_and_an_encrypted_remote_state,
    a_changed_backend_needs_init_and_moves_no_state,
];

pub const SECRET: &str = "the-secret-value";

fn passphrase(name: &str) -> String {
    format!(
        "key_provider \"pbkdf2\" \"{name}\" {{\npassphrase = \"sixteen letters, {name}\"\n\
         iterations = 200000\n}}\nmethod \"aes_gcm\" \"{name}\" {{\nkeys = \
         key_provider.pbkdf2.{name}\n}}\n"
    )
}

fn encrypted_with(name: &str) -> String {
    format!("{}state {{\nmethod = method.aes_gcm.{name}\n}}\n", passphrase(name))
}

/// Writes a configuration in which each apply replaces the resource, whose provisioner waits for
/// the file `go`.
pub fn write(workdir: &Workdir, backend: &str, encryption: &str) {
    workdir.write("main.tf", &format!(
        "terraform {{\n{backend}\nencryption {{\n{encryption}}}\n}}\nvariable \"by\" {{ default \
         = \"\" }}\nresource \"terraform_data\" \"a\" {{\ninput = \"{SECRET}\"\n\
         triggers_replace = var.by\nprovisioner \"local-exec\" {{\ncommand = \"touch begun; \
         until [ -e go ]; do sleep 0.05; done; rm begun\"\n}}\n}}\noutput \"by\" {{ value = \
         var.by }}\n"
    ));
}

pub fn begin_apply(workdir: &Workdir, engine: Engine, by: &str) -> Child {
    workdir.shell("rm -f go begun").ok();
    let mut apply = workdir.command(engine, &format!("apply -auto-approve -var by={by}"));
    let mut child = apply.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    workdir.wait_for(&mut child, || workdir.path("begun").exists());
    child
}

/// Checks that each engine locks the other out while it applies, and that the other then reads what
/// it wrote.
pub fn lock_each_other_out(workdir: &Workdir, stored: impl Fn() -> String) {
    for (holder, other) in [(Ours, Tofu), (Tofu, Ours)] {
        workdir.run(holder, "init").ok();
        workdir.run(other, "init").ok();
        let child = begin_apply(workdir, holder, &format!("{holder:?}"));
        workdir.run(other, "plan").fails(&["lock"]);
        workdir.write("go", "");
        CommandOutput::of(child.wait_with_output().unwrap()).ok();
        assert_eq!(workdir.run(other, "output -raw by").ok(), format!("{holder:?}"));
        workdir.run(other, &format!("plan -detailed-exitcode -var by={holder:?}")).ok();
        assert!(stored().contains("encrypted_data") && !stored().contains(SECRET), "{}", stored());
    }
}

/// The id that `engine` gives for the lock of an apply.
pub fn id_of_lock(workdir: &Workdir, engine: Engine) -> String {
    let error = workdir.run(engine, "plan").fails(&["Lock Info", "OperationTypeApply"]);
    error.lines().find_map(|line| line.trim().strip_prefix("ID:")).unwrap().trim().to_owned()
}

/// Checks that an apply whose lock OpenTofu has taken by force writes nothing, keeps its state in a
/// file, and leaves the new lock alone.
pub fn lose_the_lock(workdir: &Workdir) {
    let loser = begin_apply(workdir, Ours, "loser");
    let mut other = Workdir::with(&workdir.read("main.tf"));
    other.environment.clone_from(&workdir.environment);
    other.run(Tofu, "init").ok();
    other.run(Tofu, &format!("force-unlock -force {}", id_of_lock(&other, Ours))).ok();
    let winner = begin_apply(&other, Tofu, "winner");
    workdir.write("go", "");
    CommandOutput::of(loser.wait_with_output().unwrap())
        .fails(&["released this run's lock", "errored.tfstate"]);
    assert_ne!(workdir.ours("output -raw by").out, "loser");
    workdir.ours("plan").fails(&["Lock Info"]);
    other.write("go", "");
    CommandOutput::of(winner.wait_with_output().unwrap()).ok();
    workdir.ours("state push errored.tfstate").fails(&["-force"]);
    workdir.ours("state push -force errored.tfstate").ok();
    assert_eq!(workdir.ours("output -raw by").ok(), "loser");
}

/// Checks that each engine can force-unlock the other's lock, in a backend whose locks outlive
/// their holder.
pub fn unlock_each_other(workdir: &Workdir) {
    for (holder, other) in [(Ours, Tofu), (Tofu, Ours)] {
        let mut child = begin_apply(workdir, holder, &format!("dead-{holder:?}"));
        child.kill().and_then(|()| child.wait()).unwrap();
        workdir.write("go", "");
        let id = id_of_lock(workdir, other);
        assert!(!workdir.ours("force-unlock -force another").is_ok());
        workdir.run(other, &format!("force-unlock -force {id}")).ok();
        workdir.run(other, "plan").ok();
    }
}

pub fn share_workspaces(workdir: &Workdir) {
    workdir.write("go", "");
    workdir.ours("workspace new blue").ok();
    workdir.ours("apply -auto-approve -var by=blue").ok();
    assert_eq!(workdir.run(Tofu, "output -raw by").ok(), "blue");
    workdir.run(Tofu, "workspace new green").ok();
    assert_eq!(workdir.ours("workspace list").ok(), "  default\n  blue\n* green\n");
    workdir.ours("workspace delete blue").fails(&["holds objects"]);
    workdir.ours("workspace delete -force blue").ok();
    assert_eq!(workdir.run(Tofu, "workspace list").ok().trim_end(), "  default\n* green");
    workdir.ours("workspace select default").ok();
}

fn local() {
    let workdir = Workdir::new();
    write(&workdir, "", &encrypted_with("main"));
    lock_each_other_out(&workdir, || workdir.read("terraform.tfstate"));
    share_workspaces(&workdir);
}

fn http() {
    let server = StateServer::start();
    let mut workdir = Workdir::new();
    let backend = server.serve(&mut workdir);
    write(&workdir, &backend, &encrypted_with("main"));
    lock_each_other_out(&workdir, || {
        String::from_utf8(server.stored_state.lock().unwrap().state.clone().unwrap().into())
            .unwrap()
    });
    unlock_each_other(&workdir);
    workdir.ours("workspace new blue").fails(&["has no workspaces"]);
    workdir.set("TF_HTTP_PASSWORD", "wrong");
    workdir.ours("plan").fails(&["401"]);
}

fn pg() {
    let home = tempfile::tempdir().unwrap();
    let mut workdir = Workdir::new();
    std::fs::set_permissions(&home, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let postgres = Postgres::start(&home.path().join("postgres")).unwrap();
    workdir.set("PG_CONN_STR", postgres.url("postgres"));
    write(
        &workdir,
        "backend \"pg\" {\nschema_name = \"odd \\\" name\"\n}",
        &encrypted_with("main"),
    );
    lock_each_other_out(&workdir, || {
        workdir.shell("psql \"$PG_CONN_STR\" -c 'select data from \"odd \"\" name\".states'").ok()
    });
    share_workspaces(&workdir);
}

const S3: &str = "backend \"s3\" {\nbucket = \"states\"\nkey = \"a b/c+d.tfstate\"\n\
    use_path_style = true\nencrypt = true";
const OBJECT: &str = "import boto3; print(boto3.client('s3').get_object(Bucket='states', Key='a \
    b/c+d.tfstate')['Body'].read())";

fn s3_with_a_lock_file_and_kms() {
    let moto = Moto::start();
    let mut workdir = Workdir::new();
    moto.serve(&mut workdir);
    let kms = "key_provider \"aws_kms\" \"main\" {\nkms_key_id = \"alias/states\"\nkey_spec = \
        \"AES_256\"\nregion = \"us-east-1\"\n}\nmethod \"aes_gcm\" \"main\" {\nkeys = \
        key_provider.aws_kms.main\naad = [1, 2]\n}\nstate {\nmethod = method.aes_gcm.main\n\
        enforced = true\n}\n";
    write(&workdir, &format!("{S3}\nuse_lockfile = true\n}}"), kms);
    lock_each_other_out(&workdir, || moto.python(OBJECT));
    unlock_each_other(&workdir);
    lose_the_lock(&workdir);
    share_workspaces(&workdir);
}

fn s3_with_dynamodb_and_a_role() {
    let moto = Moto::start();
    let mut workdir = Workdir::new();
    moto.serve(&mut workdir);
    let role =
        "assume_role = { role_arn = \"arn:aws:iam::123456789012:role/states\", duration = \"1h\" }";
    write(
        &workdir,
        &format!("{S3}\ndynamodb_table = \"locks\"\n{role}\n}}"),
        &encrypted_with("main"),
    );
    lock_each_other_out(&workdir, || moto.python(OBJECT));
    unlock_each_other(&workdir);
    lose_the_lock(&workdir);
    moto.python(
        "import boto3; boto3.client('s3').put_object(Bucket='states', Key='a b/c+d.tfstate', \
         Body='{}')",
    );
    workdir.ours("plan").fails(&["not the one whose digest is in DynamoDB"]);
}

fn a_fallback_reads_the_old_key_and_writes_the_new() {
    let mut workdir = Workdir::with("resource \"terraform_data\" \"a\" {}");
    workdir.ours("apply -auto-approve").ok();
    let with_fallback = |new: &str, old: &str, method: &str| {
        format!(
            "{}{old}state {{\nmethod = method.aes_gcm.{new}\nfallback {{\nmethod = \
             method.{method}\n}}\n}}",
            passphrase(new)
        )
    };
    workdir.set("TF_ENCRYPTION", encrypted_with("first"));
    workdir.ours("plan").fails(&["not encrypted", "fallback"]);
    workdir.set(
        "TF_ENCRYPTION",
        with_fallback("first", "method \"unencrypted\" \"plain\" {}\n", "unencrypted.plain"),
    );
    workdir.ours("apply -auto-approve").ok();
    workdir.set("TF_ENCRYPTION", encrypted_with("second"));
    workdir.ours("plan").fails(&["encrypted with key_provider.pbkdf2.first"]);
    workdir.set("TF_ENCRYPTION", encrypted_with("first").replace("sixteen", "seventeen"));
    assert!(!workdir.ours("plan").fails(&["does not fit"]).contains("seventeen"));
    workdir.set("TF_ENCRYPTION", with_fallback("second", &passphrase("first"), "aes_gcm.first"));
    workdir.ours("apply -auto-approve").ok();
    let json = r#"{"key_provider": {"pbkdf2": {"second": {"passphrase": "sixteen letters, second"}}},
        "method": {"aes_gcm": {"m": {"keys": "${key_provider.pbkdf2.second}"}}}, "state": {"method": "method.aes_gcm.m"}}"#;
    workdir.set("TF_ENCRYPTION", json);
    for engine in [Ours, Tofu] {
        workdir.run(engine, "plan -detailed-exitcode").ok();
    }
    workdir.set("TF_ENCRYPTION", "");
    workdir.ours("plan").fails(&["is encrypted"]);
}

fn an_encrypted_plan_and_an_encrypted_remote_state() {
    let source = Workdir::with(&format!(
        "terraform {{\nencryption {{\n{}}}\n}}\noutput \"a\" {{ value = \"{SECRET}\" }}",
        encrypted_with("main")
    ));
    source.run(Tofu, "apply -auto-approve").ok();
    let workdir = Workdir::with(&format!(
        "terraform {{\nencryption {{\n{}plan {{\nmethod = method.aes_gcm.main\n}}\n\
         remote_state_data_sources {{\nremote_state_data_source \"source\" {{\nmethod = \
         method.aes_gcm.main\n}}\n}}\n}}\n}}\ndata \"terraform_remote_state\" \"source\" {{\n\
         backend = \"local\"\nconfig = {{ path = {:?} }}\n}}\noutput \"a\" {{ value = \
         data.terraform_remote_state.source.outputs.a }}",
        passphrase("main"),
        source.path("terraform.tfstate")
    ));
    workdir.ours("plan -out=saved").ok();
    assert!(
        workdir.read("saved").contains("encrypted_data") && !workdir.read("saved").contains(SECRET)
    );
    assert_eq!(workdir.ours("show -json saved").json()["output_changes"]["a"]["after"], SECRET);
    workdir.ours("apply saved").ok();
    assert_eq!(workdir.ours("output -raw a").ok(), SECRET);
}

fn a_changed_backend_needs_init_and_moves_no_state() {
    let code = |settings: &str| {
        format!(
            "terraform {{\nbackend \"local\" {{\n{settings}\n}}\n}}\noutput \"a\" {{ value = 1 }}"
        )
    };
    let workdir = Workdir::with(&code(""));
    workdir.ours("plan").fails(&["Run init"]);
    workdir.write("backend.hcl", "\u{feff}path = \"from-file\"\r\n");
    workdir.ours("init -backend-config=backend.hcl -backend-config=path=from-flag").ok();
    workdir.ours("init").ok();
    workdir.ours("apply -auto-approve").ok();
    assert!(workdir.read("from-flag").contains("lineage"));
    workdir.write("main.tf", &code("path = \"new\""));
    workdir.ours("plan").fails(&["Run init"]);
    workdir.ours("init").fails(&["state pull"]);
    workdir.ours("init -reconfigure").ok();
    assert_eq!(workdir.ours("plan -detailed-exitcode").code, Some(2));
}
