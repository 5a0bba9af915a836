//! The `azurerm` backend on Azurite, and Azure's credentials.

use std::net::TcpStream;

use aws_lc_rs::hmac;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;
use sluice_local::{Service, free_port};

use super::fakes::azure::{ACCOUNT_KEY, Azure, STORAGE, token};
use super::{backend, share_backend, with_backend};
use crate::backends::{begin_apply, write};
use crate::workdir::Engine::{Ours, Tofu};
use crate::workdir::{CommandOutput, Workdir, tools};

crate::trials![
    both_engines_share_a_container,
    a_broken_lease_stops_the_writes,
    both_engines_choose_the_same_identity,
    a_wrong_credential_gives_azures_reason_and_no_other_identity,
];

const BLOB: &str =
    "storage_account_name = \"states\"\ncontainer_name = \"all\"\nkey = \"a b/c+d.tfstate\"";
const BLOB_PATH: &str = "/a%20b/c%2Bd.tfstate";
/// Sends one request, and prints the answer.
const CLIENT: &str = "const [url, options] = process.argv.slice(1); fetch(url, JSON.parse(options))\
    .then(async (it) => { console.log(await it.text()); process.exitCode = it.ok ? 0 : 1 })";

/// The account `states`, with the container `all`.
struct Azurite {
    azure: Azure,
    address: String,
    _service: Service,
    home: Workdir,
}

impl Azurite {
    fn start() -> Self {
        let port = free_port().unwrap().to_string();
        let address = format!("127.0.0.1:{port}");
        let (azure, mut home) = (Azure::start(Some(&address)), Workdir::new());
        home.set("AZURITE_ACCOUNTS", format!("states:{ACCOUNT_KEY}"));
        home.set("NODE_EXTRA_CA_CERTS", azure.server.certificate.path().display());
        let mut command = home.program(tools().join("azurite/bin/node"));
        command.arg(tools().join("azurite/node_modules/.bin/azurite-blob"));
        command.args(["--disableTelemetry", "--inMemoryPersistence", "--skipApiVersionCheck"]);
        command.args(["--blobHost", "127.0.0.1", "--blobPort", &port, "--oauth", "basic"]);
        command
            .arg("--cert")
            .arg(azure.server.certificate.path())
            .arg("--key")
            .arg(azure.server.key.path());
        let mut service = Service::spawn(command, &home.path("log")).unwrap();
        service.wait_until("Azurite", || TcpStream::connect(&address).is_ok()).unwrap();
        let azurite = Self { azure, address, _service: service, home };
        azurite.call("PUT", "?restype=container", &[]);
        azurite
    }

    fn call(&self, method: &str, in_container: &str, more: &[(&str, &str)]) -> String {
        let mut headers = json!({
            "authorization": format!("Bearer {}", token(STORAGE)),
            "x-ms-version": "2023-11-03",
        });
        more.iter().for_each(|(name, value)| headers[name] = json!(value));
        let url = format!("https://{}/states/all{in_container}", self.address);
        let mut node = self.home.program(tools().join("azurite/bin/node"));
        node.args(["-e", CLIENT, &url, &json!({"method": method, "headers": headers}).to_string()]);
        CommandOutput::of(node.output().unwrap()).ok()
    }

    fn workdir(&self, settings: &str, variables: &[(&str, &str)]) -> Workdir {
        let mut workdir = with_backend("azurerm", &format!("{BLOB}\n{settings}"));
        self.azure.serve(&mut workdir);
        for (name, value) in variables {
            workdir.set(name, value.replace("HOST", &self.azure.server.host));
        }
        workdir
    }
}

const KEY: (&str, &str) = ("ARM_ACCESS_KEY", ACCOUNT_KEY);
const APPLICATION: &str = "tenant_id = \"tenant\"\nclient_id = \"client\"";
const ENTRA: (&str, &str) = ("ARM_USE_AZUREAD", "true");

fn both_engines_share_a_container() {
    let azurite = Azurite::start();
    share_backend(&azurite.workdir("", &[KEY]), "azurerm", BLOB, || {
        azurite.call("GET", BLOB_PATH, &[])
    });
}

fn a_broken_lease_stops_the_writes() {
    let azurite = Azurite::start();
    let workdir = azurite.workdir("", &[KEY]);
    write(&workdir, &backend("azurerm", &format!("{BLOB}\nsnapshot = true")), "");
    workdir.ours("init").ok();
    let child = begin_apply(&workdir, Ours, "first");
    azurite.call("PUT", &format!("{BLOB_PATH}?comp=lease"), &[("x-ms-lease-action", "break")]);
    workdir.write("go", "");
    CommandOutput::of(child.wait_with_output().unwrap()).fails(&["released this run's lock"]);
    assert!(!azurite.call("GET", BLOB_PATH, &[]).contains("first"));
    workdir.ours("state push errored.tfstate").ok();
    workdir.run(Tofu, "init -reconfigure").ok();
    workdir.run(Tofu, "plan -detailed-exitcode -var by=first").ok();
    let listing = azurite.call("GET", "?restype=container&comp=list&include=snapshots", &[]);
    assert!(listing.contains("<Snapshot>"), "{listing}");
}

/// A shared access signature for all blobs of the account.
fn sas_token(permissions: &str) -> String {
    let key = hmac::Key::new(hmac::HMAC_SHA256, &BASE64_STANDARD.decode(ACCOUNT_KEY).unwrap());
    let signed =
        format!("states\n{permissions}\nb\nsco\n\n2100-01-01T00:00:00Z\n\n\n2020-12-06\n\n");
    url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs([("sv", "2020-12-06"), ("ss", "b"), ("srt", "sco"), ("sp", permissions)])
        .append_pair("se", "2100-01-01T00:00:00Z")
        .append_pair("sig", &BASE64_STANDARD.encode(hmac::sign(&key, signed.as_bytes())))
        .finish()
}

fn both_engines_choose_the_same_identity() {
    let azurite = Azurite::start();
    let (secret, oidc) = (("ARM_CLIENT_SECRET", "good secret"), ("ARM_USE_OIDC", "true"));
    let by_key = format!(
        "{APPLICATION}\nresource_group_name = \"group\"\nsubscription_id = \"subscription\""
    );
    let of_ci = [
        ("ACTIONS_ID_TOKEN_REQUEST_URL", "https://HOST/ci"),
        ("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "runner"),
    ];
    let of_aks = [
        ("AZURE_TENANT_ID", "tenant"),
        ("AZURE_CLIENT_ID", "client"),
        ("AZURE_FEDERATED_TOKEN_FILE", "token"),
    ];
    let of_app = [("IDENTITY_ENDPOINT", "http://HOST/identity"), ("IDENTITY_HEADER", "app")];
    let sas_token = sas_token("rwdlac");
    let cases: [(&str, &[_], &[&str]); 9] = [
        (APPLICATION, &[("ARM_SAS_TOKEN", &*sas_token), secret], &[]),
        (APPLICATION, &[ENTRA, secret, oidc, ("ARM_OIDC_TOKEN", "good token")], &["good secret"]),
        (&by_key, &[secret], &["good secret"]),
        (APPLICATION, &[ENTRA, oidc, ("ARM_OIDC_TOKEN_FILE_PATH", "token")], &["good file"]),
        (APPLICATION, &[&[ENTRA, oidc], &of_ci[..]].concat(), &["good from CI"]),
        ("use_aks_workload_identity = true", &[&[ENTRA], &of_aks[..]].concat(), &["good file"]),
        ("use_msi = true", &[&[ENTRA], &of_app[..]].concat(), &["managed identity"]),
        ("", &[ENTRA], &["az"]),
        ("resource_group_name = \"group\"", &[], &["az"]),
    ];
    for (number, (settings, variables, expected)) in cases.into_iter().enumerate() {
        let workdir = azurite.workdir(settings, variables);
        workdir.write("token", "good file");
        workdir.write("output.tf", &format!("output \"case\" {{ value = {number} }}"));
        workdir.ours("init -then apply -auto-approve").ok();
        assert_eq!(azurite.azure.take_sign_ins(&workdir), expected, "{number}");
        workdir.run(Tofu, "init -reconfigure").ok();
        assert_eq!(workdir.run(Tofu, "output -raw case").ok(), number.to_string());
        assert_eq!(azurite.azure.take_sign_ins(&workdir), expected, "{number}");
    }
}

fn a_wrong_credential_gives_azures_reason_and_no_other_identity() {
    let azurite = Azurite::start();
    let oidc = [ENTRA, ("ARM_USE_OIDC", "true"), ("ARM_OIDC_TOKEN", "wrong")];
    let other_group = format!(
        "{APPLICATION}\nresource_group_name = \"other\"\nsubscription_id = \"subscription\""
    );
    let cases: [(&str, &[_], &str); 6] = [
        ("access_key = \"d3Jvbmc=\"", &[], "InvalidAuthenticationInfo"),
        (APPLICATION, &[ENTRA, ("ARM_CLIENT_SECRET", "wrong")], "AADSTS7000215"),
        (APPLICATION, &oidc, "AADSTS700213"),
        (APPLICATION, &oidc[..2], "use_oidc needs"),
        (&other_group, &[("ARM_CLIENT_SECRET", "good")], "AuthorizationFailed"),
        ("client_certificate_path = \"a.pfx\"", &[ENTRA], "does not support a client certificate"),
    ];
    for (settings, variables, reason) in cases {
        let workdir = azurite.workdir(settings, variables);
        workdir.ours("init").fails(&[reason]);
        assert!(!workdir.path("az.used").exists(), "{reason}");
    }
    azurite
        .workdir("", &[KEY])
        .ours("init -backend-config=container_name=other")
        .fails(&["ContainerNotFound"]);

    // Where there is no state yet, OpenTofu has to write one. The worker knows that by these words.
    let reader = azurite.workdir("", &[("ARM_SAS_TOKEN", &sas_token("rl"))]);
    reader.run(Tofu, "init").fails(&["failed to lock azure state"]);
    reader.ours("init -reconfigure -then plan -lock=false").ok();
    assert!(!reader.ours("plan").fails(&["403"]).contains("sig="));
}
