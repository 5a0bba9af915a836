//! Modules from buckets and OCI registries, and the logins for other sources.

use serde_json::json;
use sluice_engine_cli::REFUSAL;

use super::fakes::aws::Aws;
use super::fakes::google::Google;
use super::fakes::oci::{OciRegistry, digest_of};
use super::tunnel::Tunnel;
use crate::installing::zipped;
use crate::server::{Server, answer};
use crate::workdir::Engine::{Ours, Tofu};
use crate::workdir::{Workdir, write_program};

crate::trials![
    from_s3,
    from_cloud_storage,
    from_an_oci_registry,
    from_a_directory_on_github,
    from_an_archive_behind_netrc,
    from_wherever_a_registry_points,
];

const MODULE_TYPE: &str = "application/vnd.opentofu.modulepkg";

fn module(name: &str) -> String {
    format!("output \"name\" {{ value = \"{name}\" }}")
}

/// An archive with the module `name`, and with `inner NAME` in the directory `inner`.
fn archive(name: &str) -> Vec<u8> {
    zipped(&[("main.tf", &module(name)), ("inner/main.tf", &module(&format!("inner {name}")))])
}

fn call(workdir: &Workdir, sources: &[&str]) {
    let calls = sources.iter().enumerate().map(|(number, source)| {
        format!(
            "module \"m{number}\" {{ source = {source:?} }}\n\
             output \"m{number}\" {{ value = module.m{number}.name }}\n"
        )
    });
    workdir.write("main.tf", &String::from_iter(calls));
    workdir.shell("rm -rf .terraform terraform.tfstate").ok();
}

/// Checks that both engines get the module that is named beside each source, and that the embedded
/// engine works with what OpenTofu has installed.
fn install_on_both(workdir: &Workdir, cases: &[(&str, &str)]) {
    call(workdir, &Vec::from_iter(cases.iter().map(|case| case.0)));
    workdir.run(Ours, "init -then apply -auto-approve").ok();
    let outputs = workdir.ours("output -json").json();
    for (number, (source, name)) in cases.iter().enumerate() {
        assert_eq!(outputs[format!("m{number}")]["value"], *name, "{source}");
    }
    workdir.shell("rm -r .terraform").ok();
    workdir.run(Tofu, "init").ok();
    workdir.ours("plan -detailed-exitcode").ok();
}

fn fail_with(workdir: &Workdir, source: &str, words: &[&str]) -> String {
    call(workdir, &[source]);
    workdir.ours("init").fails(&[words, &["main.tf line 1"]].concat())
}

fn from_s3() {
    let (aws, mut workdir) = (Aws::start(), Workdir::new());
    aws.serve(&mut workdir);
    let objects = [
        ("a b/m.zip", archive("new")),
        ("a b/m.zip?1", archive("old")),
        ("plain/", Vec::new()),
        ("plain/inner/main.tf", module("plain").into()),
        ("crooked/../main.tf", Vec::new()),
    ];
    aws.account
        .lock()
        .unwrap()
        .objects
        .extend(objects.map(|(key, bytes)| (key.to_owned(), bytes.into())));
    let elsewhere = format!(
        "s3::{}/states/a%20b/m.zip?aws_access_key_id=given&aws_access_key_secret=s",
        aws.url()
    );
    install_on_both(
        &workdir,
        &[
            ("s3::https://s3-eu-west-1.amazonaws.com/states/a%20b/m.zip//inner", "inner new"),
            ("states.s3-eu-west-1.amazonaws.com/a%20b/m.zip?version=1", "old"),
            ("s3::https://states.s3.eu-west-1.amazonaws.com/plain//inner", "plain"),
            (&elsewhere, "new"),
        ],
    );
    assert_eq!(aws.take_callers(), ["given", "machine"]);
    let bucket = "s3::https://s3-eu-west-1.amazonaws.com/states";
    fail_with(&workdir, &format!("{bucket}/missing.zip"), &["NoSuchKey"]);
    fail_with(&workdir, &format!("{bucket}/missing"), &["has nothing under missing/"]);
    fail_with(&workdir, &format!("{bucket}/crooked"), &["leads out of its directory"]);
    fail_with(&workdir, &format!("{bucket}/m.tar.xz"), &[REFUSAL]);
}

fn from_cloud_storage() {
    let (google, mut workdir) = (Google::start(), Workdir::new());
    google.serve(&mut workdir);
    workdir.set("GOOGLE_OAUTH_ACCESS_TOKEN", "reader");
    // These count only for a backend.
    workdir.set("GOOGLE_IMPERSONATE_SERVICE_ACCOUNT", "other@p.iam.gserviceaccount.com");
    let mut bucket = google.bucket.lock().unwrap();
    let old = bucket.put("all/m.zip", archive("old"));
    bucket.put("all/m.zip", archive("new"));
    for (name, text) in [("a.tf", ""), ("b.tf", ""), ("main.tf", &module("plain"))] {
        bucket.put(&format!("plain/{name}"), text.to_owned());
    }
    drop(bucket);
    let bucket = "www.googleapis.com/storage/v1/states";
    install_on_both(
        &workdir,
        &[
            (&format!("gcs::https://{bucket}/all/m.zip//inner"), "inner new"),
            (&format!("{bucket}/all/m.zip#{old}"), "old"),
            (&format!("gcs::https://{bucket}/plain"), "plain"),
        ],
    );
    workdir.set("GOOGLE_OAUTH_ACCESS_TOKEN", "wrong");
    fail_with(&workdir, &format!("gcs::https://{bucket}/all/m.zip"), &["Invalid Credentials"]);
}

fn from_an_oci_registry() {
    let (registry, mut workdir) = (OciRegistry::start(), Workdir::new());
    registry.server.trust_in(&mut workdir);
    workdir.set("TF_CLI_CONFIG_FILE", workdir.path("tofurc").display());
    workdir.set(
        "PATH",
        format!("{}:{}", workdir.path("bin").display(), std::env::var("PATH").unwrap()),
    );
    let host = &registry.server.host;
    let source = format!("oci://{host}/acme/net");
    let digest = registry.push("v1", MODULE_TYPE, archive("old"));
    registry.push("latest", MODULE_TYPE, archive("new"));
    registry.push("chart", "application/vnd.example.other", archive("other"));
    let login = |prefix: &str, password: &str| {
        format!(
            "oci_credentials \"{prefix}\" {{\nusername = \"me\"\npassword = \"{password}\"\n}}\n"
        )
    };
    workdir
        .write("tofurc", &[login(host, "wrong"), login(&format!("{host}/acme"), "open")].concat());
    install_on_both(
        &workdir,
        &[
            (&source, "new"),
            (&format!("{source}//inner?tag=v1"), "inner old"),
            (&format!("{source}?digest={digest}"), "old"),
        ],
    );

    workdir.write("tofurc", &login(host, "wrong"));
    fail_with(&workdir, &source, &["401", "DENIED"]);
    let logins = json!({"auths": {format!("{host}/acme/net"): {"auth": "bWU6b3Blbg=="}}});
    workdir.write(".docker/config.json", &logins.to_string());
    install_on_both(&workdir, &[(&source, "new")]);

    workdir.write("tofurc", "");
    workdir.write(".docker/config.json", &json!({"credHelpers": {host: "test"}}).to_string());
    let printed = json!({"Username": "me", "Secret": "open"});
    let helper =
        format!("#!/bin/sh\n[ \"$1 $(cat)\" = 'get https://{host}' ] && echo '{printed}'\n");
    write_program(&workdir.path("bin/docker-credential-test"), &helper);
    install_on_both(&workdir, &[(&source, "new")]);

    fail_with(&workdir, &format!("{source}?tag=missing"), &["MANIFEST_UNKNOWN"]);
    fail_with(&workdir, &format!("{source}?tag=chart"), &["no image manifest of the type"]);
    for (name, what) in [
        (format!("manifests/{digest}"), "manifest"),
        (format!("blobs/{}", digest_of(&archive("new"))), "layer"),
    ] {
        registry.files.lock().unwrap().get_mut(&name).unwrap().push(b' ');
        let query = if what == "manifest" { format!("?digest={digest}") } else { String::new() };
        fail_with(&workdir, &format!("{source}{query}"), &[what, "does not have the digest"]);
    }
    workdir.write("tofurc", "oci_default_credentials {\ndiscover_ambient_credentials = false\n}");
    fail_with(&workdir, &source, &["DENIED"]);
}

fn from_a_directory_on_github() {
    let mut workdir = Workdir::new();
    Tunnel::start([]).serve(&mut workdir);
    workdir.write("hub/acme/net.git/aws/main.tf", &module("aws"));
    workdir.write("hub/acme/net.git/aws/inner/main.tf", &module("inner"));
    workdir
        .shell(
            "git config --global url.file://$PWD/hub/.insteadOf https://github.com/; \
             cd hub/acme/net.git; git init -q; git add .; \
             git -c user.name=a -c user.email=a@example.test commit -qm one; git tag v1",
        )
        .ok();
    install_on_both(
        &workdir,
        &[("github.com/acme/net/aws", "aws"), ("github.com/acme/net/aws/inner?ref=v1", "inner")],
    );
}

fn from_an_archive_behind_netrc() {
    let server = Server::start(|request| match request.headers().get("authorization") {
        Some(login) if login == "Basic bWU6b3Blbg==" => answer(200, archive("private")),
        _ => answer(401, ""),
    });
    let mut workdir = Workdir::new();
    server.trust_in(&mut workdir);
    let source = format!("https://{}/m.zip", server.host);
    workdir.write(".netrc", "machine other.test login me password open\n");
    fail_with(&workdir, &source, &["401"]);
    workdir.write(".netrc", &format!("machine {}\n  login me\n  password open\n", server.host));
    install_on_both(&workdir, &[(&source, "private")]);
}

fn from_wherever_a_registry_points() {
    const HOST: &str = "my-registry.example.test";
    let server = Server::start_as(&[HOST], |request| {
        let has_token =
            request.headers().get("authorization").is_some_and(|it| it == "Bearer open");
        let json = match Vec::from_iter(request.uri().path().split('/'))[1..] {
            [".well-known", _] => json!({"modules.v1": "/modules/"}),
            ["public.zip"] if !has_token => return answer(200, archive("public")),
            _ if !has_token => return answer(401, ""),
            ["private"] => return answer(200, archive("private")),
            [.., "versions"] => json!({"modules": [{"versions": [{"version": "1.0.0"}]}]}),
            [_, _, "public", ..] => json!({"location": "/public.zip"}),
            [_, _, "private", ..] => {
                json!({"location": "/private", "use_registry_credentials": true})
            }
            _ => json!({"location": "hg::https://example.test/m"}),
        };
        answer(200, json.to_string())
    });
    let mut workdir = Workdir::new();
    server.trust_in(&mut workdir);
    Tunnel::start([(HOST, &*server.host)]).serve(&mut workdir);
    workdir.set("TF_TOKEN_MY__REGISTRY_EXAMPLE_TEST", "open");
    install_on_both(&workdir, &[(&format!("{HOST}/acme/public/aws"), "public")]);
    fail_with(&workdir, &format!("{HOST}/acme/mercurial/aws"), &[REFUSAL, "points at"]);

    // `use_registry_credentials` is new in OpenTofu 1.12.
    call(&workdir, &[&format!("{HOST}/acme/private/aws//inner")]);
    workdir.ours("init -then apply -auto-approve").ok();
    assert_eq!(workdir.ours("output -raw m0").ok(), "inner private");
}
