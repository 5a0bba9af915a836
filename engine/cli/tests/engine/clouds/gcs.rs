//! The `gcs` backend, and Google's credentials.

use std::fs::File;

use serde_json::json;

use super::fakes::google::{Google, service_account};
use super::{backend, share_backend, with_backend};
use crate::backends::{id_of_lock, write};
use crate::workdir::Engine::{Ours, Tofu};
use crate::workdir::Workdir;

crate::trials![
    both_engines_share_a_bucket,
    both_engines_use_the_same_keys_of_the_service,
    both_engines_choose_the_same_identity,
    a_wrong_credential_gives_googles_reason_and_no_other_identity,
    nothing_more_is_begun_once_the_lock_is_lost,
];

const BUCKET: &str = "bucket = \"states\"";

fn as_writer(google: &Google) -> Workdir {
    let mut workdir = Workdir::new();
    google.serve(&mut workdir);
    workdir.set("GOOGLE_OAUTH_ACCESS_TOKEN", "writer");
    workdir
}

fn both_engines_share_a_bucket() {
    let google = Google::start();
    google.bucket.lock().unwrap().put("a b/c+d/deeper/other.tfstate", "");
    let stored = || {
        let bucket = google.bucket.lock().unwrap();
        String::from_utf8(bucket.objects["a b/c+d/default.tfstate"].content.to_vec()).unwrap()
    };
    share_backend(&as_writer(&google), "gcs", &format!("{BUCKET}\nprefix = \"/a b/c+d\""), stored);
}

fn both_engines_use_the_same_keys_of_the_service() {
    let google = Google::start();
    let workdir = as_writer(&google);
    workdir.write("go", "");
    let apply_with = |settings: &str| {
        write(&workdir, &backend("gcs", &format!("{BUCKET}\n{settings}")), "");
        workdir.ours("init -reconfigure -then apply -auto-approve -var by=ours")
    };
    let own_key = format!("encryption_key = \"{}=\"", "A".repeat(43));
    apply_with(&own_key).ok();
    workdir.run(Tofu, "init -reconfigure").ok();
    workdir.run(Tofu, "plan -detailed-exitcode -var by=ours").ok();
    apply_with("").fails(&["customer-supplied encryption key"]);

    apply_with("prefix = \"kms\"\nkms_encryption_key = \"projects/p/cryptoKeys/k\"").ok();
    let kms_key = google.bucket.lock().unwrap().objects["kms/default.tfstate"].kms_key.clone();
    assert_eq!(kms_key.as_deref(), Some("projects/p/cryptoKeys/k"));
}

/// A directory with a credential of each kind. All hold `secret`, and only "good" is right.
fn with_credentials(
    google: &Google,
    secret: &str,
    settings: &str,
    variables: &[(&str, &str)],
) -> Workdir {
    let mut workdir = with_backend("gcs", &format!("{BUCKET}\n{settings}"));
    google.serve(&mut workdir);
    let user = json!({
        "type": "authorized_user",
        "client_id": "a",
        "client_secret": "b",
        "refresh_token": secret,
    });
    let federated = json!({
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/p/providers/p",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": "https://sts.googleapis.com/v1/token",
        "credential_source": {"file": workdir.path("token")},
    });
    workdir.write("token", secret);
    workdir.write("user.json", &user.to_string());
    workdir.write("federated.json", &federated.to_string());
    workdir
        .write("account.json", &service_account(if secret == "good" { "account" } else { secret }));
    for (name, value) in variables {
        workdir.set(&format!("GOOGLE_{name}"), value);
    }
    workdir
}

const USER: (&str, &str) = ("APPLICATION_CREDENTIALS", "user.json");
const FEDERATED: (&str, &str) = ("APPLICATION_CREDENTIALS", "federated.json");

fn both_engines_choose_the_same_identity() {
    let google = Google::start();
    let impersonation = "impersonate_service_account = \"impersonated@p.iam.gserviceaccount.com\"";
    let cases: [(&str, &[_], &str); 6] = [
        ("credentials = \"account.json\"", &[("OAUTH_ACCESS_TOKEN", "writer")], "writer"),
        ("", &[("CREDENTIALS", "account.json"), USER], "account"),
        ("", &[USER], "user"),
        ("", &[FEDERATED], "federated"),
        (impersonation, &[FEDERATED], "impersonated"),
        ("", &[], "machine"),
    ];
    for (settings, variables, expected) in cases {
        let workdir = with_credentials(&google, "good", settings, variables);
        for engine in [Ours, Tofu] {
            workdir.run(engine, "init -reconfigure").ok();
            let callers = std::mem::take(&mut google.bucket.lock().unwrap().callers);
            assert_eq!(Vec::from_iter(callers), [expected], "{engine:?}");
        }
    }
}

fn a_wrong_credential_gives_googles_reason_and_no_other_identity() {
    let google = Google::start();
    let cases: [(&str, &[_], &str); 6] = [
        ("access_token = \"wrong\"", &[], "Invalid Credentials"),
        ("credentials = \"account.json\"", &[], "account not found"),
        ("", &[USER], "expired or revoked"),
        ("", &[FEDERATED], "rejected by the attribute condition"),
        ("", &[("APPLICATION_CREDENTIALS", "missing.json")], "missing.json cannot be read"),
        (
            "impersonate_service_account = \"other@p.iam.gserviceaccount.com\"",
            &[],
            "getAccessToken' denied",
        ),
    ];
    for (settings, variables, reason) in cases {
        with_credentials(&google, "wrong", settings, variables).ours("init").fails(&[reason]);
    }
    assert!(google.bucket.lock().unwrap().callers.is_empty());

    // A plan that takes no lock only reads, even where there is no state yet.
    let workdir = with_credentials(&google, "good", "access_token = \"reader\"", &[]);
    workdir.ours("init -then plan -lock=false").ok();
    workdir.ours("plan").fails(&["does not have storage.objects.create access"]);
    workdir
        .ours("init -reconfigure -backend-config=bucket=other")
        .fails(&["bucket does not exist"]);
}

fn nothing_more_is_begun_once_the_lock_is_lost() {
    let google = Google::start();
    let mut workdir = as_writer(&google);
    let waiting = |name: &str| {
        format!(
            "resource \"terraform_data\" \"{name}\" {{\nprovisioner \"local-exec\" {{\ncommand = \"touch \
             {name}; until [ -e {name}.go ]; do sleep 0.05; done\"\n}}\n}}\n"
        )
    };
    let last = "resource \"terraform_data\" \"last\" { depends_on = [terraform_data.slow] }";
    workdir.write("backend.tf", &format!("terraform {{\n{}\n}}", backend("gcs", BUCKET)));
    workdir.write("main.tf", &[&waiting("quick"), &waiting("slow"), last].concat());
    workdir.set("TF_STATE_PERSIST_INTERVAL", 0);
    let log = File::create(workdir.path("log")).unwrap();
    let mut apply = workdir.command(Ours, "init -then apply -auto-approve");
    let mut child = apply.stdout(log.try_clone().unwrap()).stderr(log).spawn().unwrap();
    workdir
        .wait_for(&mut child, || workdir.path("quick").exists() && workdir.path("slow").exists());
    workdir.ours(&format!("force-unlock -force {}", id_of_lock(&workdir, Ours))).ok();
    workdir.write("quick.go", "");
    workdir.wait_for(&mut child, || workdir.read("log").contains("nothing more is begun"));
    workdir.write("slow.go", "");
    assert_eq!(child.wait().unwrap().code(), Some(1));
    workdir.ours("state push errored.tfstate").ok();
    assert_eq!(workdir.ours("state list").ok(), "terraform_data.quick\nterraform_data.slow\n");
}
