//! The key providers that call a service or a program.

use super::fakes::azure::Azure;
use super::fakes::google::Google;
use super::fakes::openbao;
use crate::backends::SECRET;
use crate::workdir::Engine::{Ours, Tofu};
use crate::workdir::{Workdir, write_program};

crate::trials![gcp_kms, azure_vault, openbao, external, pbkdf2_chained_to_a_program];

/// Writes a configuration that encrypts with the first of `keys`, and has the others as fallbacks.
/// `KEY` in `providers` stands for each one's name, and the last provider there gives the key.
fn write(workdir: &Workdir, providers: &str, keys: &[&str]) {
    let kind = providers.rsplit("key_provider \"").next().unwrap().split('"').next().unwrap();
    let method =
        format!("{providers}\nmethod \"aes_gcm\" \"KEY\" {{\nkeys = key_provider.{kind}.KEY\n}}\n");
    let methods = String::from_iter(keys.iter().map(|key| method.replace("KEY", key)));
    let used = Vec::from_iter(keys.iter().map(|key| format!("method = method.aes_gcm.{key}\n")));
    let state = used.join("fallback {\n") + &"}\n".repeat(keys.len());
    workdir.write(
        "main.tf",
        &format!(
            "terraform {{\nencryption {{\n{methods}state {{\n{state}}}\n}}\nvariable \"by\" {{}}\n\
             output \"by\" {{ value = \"{SECRET} ${{var.by}}\" }}"
        ),
    );
}

/// Checks that each engine reads what the other has encrypted, and that a key can be changed.
fn share_keys(workdir: &Workdir, providers: &str) {
    let is_stored_with = |key: &str| {
        let stored = workdir.read("terraform.tfstate");
        stored.contains(&format!(".{key}\"")) && !stored.contains(SECRET)
    };
    write(workdir, providers, &["old"]);
    workdir.run(Tofu, "apply -auto-approve -var by=tofu").ok();
    workdir.run(Ours, "plan -detailed-exitcode -var by=tofu").ok();
    assert!(is_stored_with("old"));

    write(workdir, providers, &["new"]);
    workdir.ours("apply -auto-approve -var by=ours").fails(&["cannot be decrypted", "fallback"]);
    write(workdir, providers, &["new", "old"]);
    workdir.ours("apply -auto-approve -var by=tofu").ok();
    assert!(is_stored_with("new") && !is_stored_with("old"));
    write(workdir, providers, &["new"]);
    workdir.run(Tofu, "plan -detailed-exitcode -var by=tofu").ok();
}

/// Checks that an apply fails with `reason`, and leaves the state as it is.
fn fail_with(workdir: &Workdir, reason: &str) -> String {
    let before = workdir.read("terraform.tfstate");
    let errors = workdir.ours("apply -auto-approve -var by=nobody").fails(&[reason]);
    assert_eq!(workdir.read("terraform.tfstate"), before);
    errors
}

fn gcp_kms() {
    let (google, mut workdir) = (Google::start(), Workdir::new());
    google.serve(&mut workdir);
    workdir.set("GOOGLE_OAUTH_ACCESS_TOKEN", "writer");
    share_keys(
        &workdir,
        "key_provider \"gcp_kms\" \"KEY\" {\nkey_length = 32\n\
         kms_encryption_key = \"projects/p/locations/global/keyRings/r/cryptoKeys/KEY\"\n}",
    );
    workdir.set("GOOGLE_OAUTH_ACCESS_TOKEN", "wrong");
    fail_with(&workdir, "Invalid Credentials");
}

fn azure_vault() {
    let azure = Azure::start(None);
    for kind in ["", "symmetric = true\nsymmetric_key_size = 256"] {
        let mut workdir = Workdir::new();
        azure.serve(&mut workdir);
        for (name, value) in
            [("TENANT_ID", "tenant"), ("CLIENT_ID", "client"), ("CLIENT_SECRET", "good")]
        {
            workdir.set(&format!("ARM_{name}"), value);
        }
        let provider = format!(
            "key_provider \"azure_vault\" \"KEY\" {{\nvault_uri = \"https://keys.vault.azure.net\"\n\
             vault_key_name = \"KEY\"\nkey_length = 32\n{kind}\n}}"
        );
        share_keys(&workdir, &provider);
        // A state names the version of the vault's key, and so outlives a rotation.
        azure.tenant.lock().unwrap().key_version += 1;
        workdir.ours("plan -detailed-exitcode -var by=tofu").ok();
        workdir.set("ARM_CLIENT_SECRET", "wrong");
        fail_with(&workdir, "AADSTS7000215");
        assert_eq!(azure.take_sign_ins(&workdir), ["good"]);
    }
}

fn openbao() {
    let (server, mut workdir) = (openbao::start(), Workdir::new());
    workdir.set("BAO_ADDR", format!("https://{}", server.host));
    workdir.set("BAO_CACERT", server.certificate.path().display());
    workdir.set("VAULT_TOKEN", "open");
    share_keys(
        &workdir,
        "key_provider \"openbao\" \"KEY\" {\nkey_name = \"KEY\"\nkey_length = 16\n\
         transit_engine_path = \"/keys/transit\"\n}",
    );
    workdir.set("BAO_TOKEN", "wrong");
    fail_with(&workdir, "permission denied");
}

/// Derives each key from its argument and from a salt, which it keeps in the metadata.
const PROGRAM: &str = r#"#!/bin/sh
echo '{"magic": "OpenTofu-External-Key-Provider", "version": 1}'
key() { echo "$name $1" | md5sum | head -c 32 | base64; }
name=$1 old=$(sed -n 's/.*"salt": *"\([0-9]*\)".*/\1/p')
[ -z "$old" ] || decryption=", \"decryption_key\": \"$(key "$old")\""
echo "{\"keys\": {\"encryption_key\": \"$(key $$)\"$decryption}, \"meta\": {\"external_data\": {\"salt\": \"$$\"}}}"
"#;
const EXTERNAL: &str = "key_provider \"external\" \"KEY\" {\ncommand = [\"./keys\", \"KEY\"]\n}";

fn external() {
    let workdir = Workdir::new();
    write_program(&workdir.path("keys"), PROGRAM);
    share_keys(&workdir, EXTERNAL);
    for (script, reason) in [
        ("echo hunter22; echo the safe is shut >&2; exit 3", "the safe is shut"),
        ("echo hunter22", "does not start with the header"),
    ] {
        write_program(&workdir.path("keys"), &format!("#!/bin/sh\n{script}\n"));
        assert!(!fail_with(&workdir, reason).contains("hunter22"));
    }
}

fn pbkdf2_chained_to_a_program() {
    let workdir = Workdir::new();
    write_program(&workdir.path("keys"), PROGRAM);
    let chained = |to: &str| {
        format!(
            "key_provider \"pbkdf2\" \"KEY\" {{\nchain = key_provider.{to}.KEY\n\
             iterations = 200000\nhash_function = \"sha256\"\n}}"
        )
    };
    share_keys(&workdir, &format!("{EXTERNAL}\n{}", chained("external")));
    write(&workdir, &chained("pbkdf2"), &["new"]);
    fail_with(&workdir, "leads in a circle");
}
