//! The backends, key providers and module sources of the clouds, shared with OpenTofu.

mod aws_credentials;
mod azurerm;
mod fakes;
mod gcs;
mod key_providers;
mod kubernetes;
mod module_sources;
mod tunnel;

use libtest_mimic::Trial;
use serde_json::{Value, json};

use crate::backends::{
    lock_each_other_out, lose_the_lock, share_workspaces, unlock_each_other, write,
};
use crate::workdir::Engine::{Ours, Tofu};
use crate::workdir::Workdir;

pub fn trials() -> Vec<Trial> {
    let on_fakes = [
        aws_credentials::trials(),
        gcs::trials(),
        key_providers::trials(),
        module_sources::trials(),
    ];
    // Only `scripts/test --all` installs Azurite and Kubernetes.
    let on_programs = [azurerm::trials(), kubernetes::trials()].into_iter().flatten();
    on_fakes.into_iter().flatten().chain(on_programs.map(|it| it.with_ignored_flag(true))).collect()
}

fn backend(kind: &str, settings: &str) -> String {
    format!("backend \"{kind}\" {{\n{settings}\n}}")
}

/// A directory whose code has only this backend.
fn with_backend(kind: &str, settings: &str) -> Workdir {
    Workdir::with(&format!("terraform {{\n{}\n}}", backend(kind, settings)))
}

/// Encrypts with a key that a program prints, since deriving one would take most of a test's time.
fn encryption() -> String {
    let key = format!("{}=", "A".repeat(43));
    let header = json!({"magic": "OpenTofu-External-Key-Provider", "version": 1});
    let keys = json!({"keys": {"encryption_key": key, "decryption_key": key}});
    let method = "method = method.aes_gcm.main";
    format!(
        "key_provider \"external\" \"main\" {{\ncommand = [\"echo\", {:?}]\n}}\n\
         method \"aes_gcm\" \"main\" {{\nkeys = key_provider.external.main\n}}\n\
         state {{\n{method}\n}}\nremote_state_data_sources {{\ndefault {{\n{method}\n}}\n}}\n",
        format!("{header}\n{keys}")
    )
}

/// Takes both engines through all that they share on a backend. `stored` reads the default
/// workspace's state from the service.
fn share_backend(workdir: &Workdir, kind: &str, settings: &str, stored: impl Fn() -> String) {
    write(workdir, &backend(kind, settings), &encryption());
    lock_each_other_out(workdir, stored);
    stay_closed_without_a_key(workdir);
    unlock_each_other(workdir);
    lose_the_lock(workdir);
    share_workspaces(workdir);
    read_as_remote_state(workdir, kind, settings);
}

/// The worker's proof that a state is ciphertext: it opens the recorded backend with no key.
fn stay_closed_without_a_key(workdir: &Workdir) {
    let record: Value =
        serde_json::from_str(&workdir.read(".terraform/terraform.tfstate")).unwrap();
    let mut config = record["backend"]["config"].as_object().unwrap().clone();
    config.retain(|_, value| !value.is_null());
    let kind = record["backend"]["type"].as_str().unwrap();
    let code = json!({"terraform": {"backend": {kind: config}}});
    workdir.write("keyless/main.tf.json", &code.to_string());
    let init = workdir.ours("-chdir=keyless init");
    if init.is_ok() { workdir.ours("-chdir=keyless state pull") } else { init }
        .fails(&["is encrypted"]);
    assert_eq!(workdir.ours("stored-state").json()["encryption_version"], "v0");
}

fn read_as_remote_state(workdir: &Workdir, kind: &str, settings: &str) {
    let code = format!(
        "data \"terraform_remote_state\" \"a\" {{\nbackend = \"{kind}\"\n\
         config = {{\n{settings}\n}}\n}}\n\
         output \"by\" {{ value = data.terraform_remote_state.a.outputs.by }}"
    );
    workdir.write("reader/main.tf", &code);
    workdir
        .write("reader/keys.tf", &format!("terraform {{\nencryption {{\n{}}}\n}}", encryption()));
    workdir.ours("-chdir=reader apply -auto-approve").ok();
    assert_eq!(workdir.run(Ours, "-chdir=reader output -raw by").ok(), "loser");
    workdir.run(Tofu, "-chdir=reader plan -detailed-exitcode").ok();

    let of_no_state = "\"a\" {\nworkspace = \"unused\"\ndefaults = { by = \"nobody\" }";
    workdir.write("reader/main.tf", &code.replace("\"a\" {", of_no_state));
    workdir.ours("-chdir=reader apply -auto-approve").ok();
    assert_eq!(workdir.run(Ours, "-chdir=reader output -raw by").ok(), "nobody");
}
