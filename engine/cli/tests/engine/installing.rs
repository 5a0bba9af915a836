//! Providers and modules from registries, mirrors and git.

use std::collections::HashMap;
use std::io::Write;
use std::sync::{Arc, Mutex};

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;
use sluice_engine_install::{LOCK_FILE, platform};

use crate::server::{Server, answer};
use crate::signer::Signer;
use crate::workdir::Engine::{Ours, Tofu};
use crate::workdir::{Workdir, lab_program};

crate::trials![
    a_signed_provider_from_a_registry_is_locked_as_opentofu_locks_it,
    a_provider_that_is_not_what_was_signed_or_locked_is_refused,
    a_provider_from_a_network_mirror_and_from_an_archive,
    a_provider_changed_after_init_is_not_run,
    a_module_from_a_registry_with_a_token,
    a_module_from_git_at_a_tag,
];

/// A registry that follows the documented protocols. OpenTofu uses it too.
pub struct Registry {
    files: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    pub server: Server,
}

pub fn zipped(files: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, text) in files {
        zip.start_file(name, zip::write::SimpleFileOptions::default().unix_permissions(0o755))
            .unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub fn package(note: &str) -> Vec<u8> {
    zipped(&[("terraform-provider-lab", &lab_program()), ("docs/NOTE", note)])
}

impl Registry {
    pub fn start() -> Self {
        let files = Arc::new(Mutex::new(HashMap::<String, Vec<u8>>::new()));
        let shared = files.clone();
        let server = Server::start(move |request| {
            let path = request.uri().path();
            let token = request.headers().get("authorization");
            match shared.lock().unwrap().get(path) {
                _ if path.starts_with("/modules")
                    && token.is_none_or(|token| token != "Bearer open") =>
                {
                    answer(401, "")
                }
                _ if path.starts_with("/files") && token.is_some() => {
                    answer(400, "a token has leaked")
                }
                found => found.map_or(answer(404, ""), |bytes| answer(200, bytes.clone())),
            }
        });
        let registry = Self { files, server };
        registry.put(
            "/.well-known/terraform.json",
            json!({"providers.v1": "/providers/", "modules.v1": "/modules/"}).to_string(),
        );
        registry
    }

    pub fn put(&self, path: &str, bytes: impl Into<Vec<u8>>) {
        self.files.lock().unwrap().insert(path.to_owned(), bytes.into());
    }

    fn publish(&self, archive: Vec<u8>, signer: &Signer, named: &Signer) {
        let platform = platform();
        let sum = hex::encode(digest(&SHA256, &archive));
        let (os, arch) = platform.split_once('_').unwrap();
        let name = format!("terraform-provider-lab_1.2.0_{platform}.zip");
        let sums = format!(
            "{}  terraform-provider-lab_1.2.0_plan9_mips.zip\n{sum}  {name}\n",
            "0".repeat(64)
        );
        let platforms = json!([{"os": os, "arch": arch}]);
        let versions = ["1.0.0", "1.2.0", "1.3.0-beta", "2.0.0"].map(
            |version| json!({"version": version, "protocols": ["6.0"], "platforms": platforms}),
        );
        self.put("/providers/sluice/lab/versions", json!({ "versions": versions }).to_string());
        let release = json!({
            "protocols": ["6.0"], "os": os, "arch": arch, "filename": name, "shasum": sum, "download_url": "/files/lab.zip",
            "shasums_url": "/files/sums", "shasums_signature_url": "/files/sums.sig",
            "signing_keys": {"gpg_public_keys": [{"key_id": named.fingerprint(), "ascii_armor": named.armored()}]},
        });
        self.put(&format!("/providers/sluice/lab/1.2.0/download/{os}/{arch}"), release.to_string());
        self.put("/files/sums.sig", signer.sign(sums.as_bytes()));
        self.put("/files/sums", sums);
        self.put("/files/lab.zip", archive);
    }

    /// A directory that uses this registry, with a cache of its own.
    pub fn workdir(&self, main: &str, cli_config: &str) -> Workdir {
        let mut workdir = Workdir::with(&main.replace("HOST", &self.server.host));
        workdir.write("tofurc", &cli_config.replace("HOST", &self.server.host));
        workdir.set("TF_CLI_CONFIG_FILE", "tofurc");
        workdir.set("SLUICE_ENGINE_CACHE", "cache");
        self.server.trust_in(&mut workdir);
        workdir
    }
}

const USER: &str = "terraform {\nrequired_providers {\nlab = { source = \"HOST/sluice/lab\", \
    version = \"< 2,>=1.1, ~> 1\" }\n}\n}\nresource \"lab_thing\" \"a\" {}";

pub fn locks(workdir: &Workdir) -> String {
    workdir.read(LOCK_FILE).lines().filter(|line| !line.starts_with('#')).collect()
}

fn a_signed_provider_from_a_registry_is_locked_as_opentofu_locks_it() {
    let registry = Registry::start();
    let signer = Signer::new();
    registry.publish(package("one"), &signer, &signer);
    let ours = registry.workdir(USER, "");
    let theirs = registry.workdir(USER, "");
    ours.run(Ours, "init").ok();
    theirs.run(Tofu, "init").ok();
    assert_eq!(locks(&ours), locks(&theirs));
    ours.run(Tofu, "apply -auto-approve").ok();
    theirs.ours("apply -auto-approve").ok();

    registry.files.lock().unwrap().clear();
    ours.shell("rm -r .terraform").ok();
    ours.ours("init -lockfile=readonly").ok();
    ours.ours("plan -detailed-exitcode").ok();
    ours.write("main.tf", &ours.read("main.tf").replace(">=1.1", ">= 1.3"));
    ours.ours("init").fails(&["locked 1.2.0", "init -upgrade", "main.tf line 3"]);
}

fn a_provider_that_is_not_what_was_signed_or_locked_is_refused() {
    let registry = Registry::start();
    let signer = Signer::new();
    let workdir = registry.workdir(USER, "");
    let refused = |words: &str| {
        workdir.shell("rm -rf .terraform cache").ok();
        workdir.ours("init").fails(&[words]);
        assert_eq!(workdir.shell("find .terraform -name 'terraform-provider-*' -follow").ok(), "");
    };
    registry.publish(package("one"), &Signer::new(), &signer);
    refused("not signed by a key that the registry names");
    registry.publish(package("one"), &signer, &signer);
    registry.put("/files/lab.zip", package("swapped"));
    refused("does not have the checksum");
    registry.publish(package("one"), &signer, &signer);
    workdir.ours("init").ok();
    registry.publish(package("published again"), &signer, &signer);
    refused("none of the hashes in the lock file");
}

fn a_provider_from_a_network_mirror_and_from_an_archive() {
    let registry = Registry::start();
    let main = USER.replace("HOST", "example.test");
    registry.put(
        "/mirror/example.test/sluice/lab/index.json",
        json!({"versions": {"1.2.0": {}}}).to_string(),
    );
    registry.put(
        "/mirror/example.test/sluice/lab/1.2.0.json",
        json!({"archives": {platform(): {"url": "lab.zip"}}}).to_string(),
    );
    registry.put("/mirror/example.test/sluice/lab/lab.zip", package("one"));
    let methods = [
        "filesystem_mirror {\npath = \"packed\"\nexclude = [\"example.test/*/*\"]\n}\n\
         network_mirror {\nurl = \"https://HOST/mirror/\"\n}",
        "filesystem_mirror {\npath = \"packed\"\ninclude = [\"example.test/sluice/*\"]\n}",
    ];
    for (method, note) in methods.into_iter().zip(["one", "packed"]) {
        let workdir = registry.workdir(&main, &format!("provider_installation {{\n{method}\n}}"));
        let archive = format!(
            "packed/example.test/sluice/lab/terraform-provider-lab_1.2.0_{}.zip",
            platform()
        );
        workdir.write(&archive, "");
        std::fs::write(workdir.path(&archive), package("packed")).unwrap();
        workdir.ours("init").ok();
        assert_eq!(
            workdir.read(&format!(
                ".terraform/providers/example.test/sluice/lab/1.2.0/{}/docs/NOTE",
                platform()
            )),
            note
        );
        workdir.shell("rm -r .terraform").ok();
        workdir.run(Tofu, "init -lockfile=readonly").ok();
        workdir.ours("apply -auto-approve").ok();
    }
}

fn a_provider_changed_after_init_is_not_run() {
    let registry = Registry::start();
    let signer = Signer::new();
    registry.publish(package("one"), &signer, &signer);
    let workdir = registry.workdir(USER, "");
    workdir.ours("init").ok();
    workdir.ours("plan").ok();
    workdir
        .shell(
            "cd .terraform/providers/*/*/*/*/*/docs; cp -p NOTE ~/old; printf two >NOTE; touch \
             -r ~/old NOTE",
        )
        .ok();
    workdir.ours("plan").fails(&["none of the hashes"]);
    workdir.write(LOCK_FILE, &workdir.read(LOCK_FILE).replace('\n', "\r"));
    workdir.ours("init").fails(&["end in CR"]);
}

fn a_module_from_a_registry_with_a_token() {
    let registry = Registry::start();
    let versions = ["1.0.0", "1.1.0", "2.0.0"].map(|version| json!({ "version": version }));
    registry.put(
        "/modules/acme/net/aws/versions",
        json!({"modules": [{ "versions": versions }]}).to_string(),
    );
    for version in ["1.0.0", "1.1.0"] {
        registry.put(
            &format!("/modules/acme/net/aws/{version}/download"),
            json!({ "location": format!("/files/{version}.zip//top") }).to_string(),
        );
        let inner = format!("output \"a\" {{ value = \"{version} ${{path.module}}\" }}");
        let outer =
            "module \"inner\" { source = \"../inner\" }\noutput \"a\" { value = module.inner.a }";
        registry.put(
            &format!("/files/{version}.zip"),
            zipped(&[("top/outer/main.tf", outer), ("top/inner/main.tf", &inner)]),
        );
    }
    let main = "module \"m\" {\nsource = \"HOST/acme/net/aws//outer\"\nversion = \"~> 1.0\"\n}\n\
        output \"a\" { value = module.m.a }";
    registry.workdir(main, "").ours("init").fails(&["401", "main.tf line 2"]);
    let workdir = registry.workdir(main, "credentials \"HOST\" {\ntoken = \"open\"\n}");
    workdir.ours("plan").fails(&["Module not installed"]);
    workdir.ours("init").ok();
    workdir.ours("apply -auto-approve").ok();
    assert_eq!(workdir.ours("output -raw a").ok(), "1.1.0 .terraform/modules/m/top/inner");
    workdir.shell("rm -r .terraform").ok();
    workdir.run(Tofu, "init").ok();
    [Tofu, Ours]
        .into_iter()
        .for_each(|engine| _ = workdir.run(engine, "plan -detailed-exitcode").ok());
    workdir.write("main.tf", &workdir.read("main.tf").replace("~> 1.0", "1.0.0"));
    workdir.ours("plan").fails(&["Module not installed"]);
    workdir.ours("init").ok();
    assert_eq!(workdir.ours("plan -detailed-exitcode").code, Some(2));
}

fn a_module_from_git_at_a_tag() {
    let origin = Workdir::new();
    origin.write("m/main.tf", "output \"a\" { value = 1 }");
    origin
        .shell(
            "git init -q; git config user.email a@example.test; git config user.name a; git add \
             .; git commit -qm one; git tag v1; sed -i s/1/2/ m/main.tf; git commit -qam two",
        )
        .ok();
    let call = |(name, query): (&str, &str)| {
        format!(
            "module \"{name}\" {{ source = \"git::file://{}//m{query}\" }}\n",
            origin.dir.path().display()
        )
    };
    let calls =
        [("tag", "?ref=v1"), ("again", "?ref=v1"), ("shallow", "?ref=v1&depth=1"), ("tip", "")]
            .map(call)
            .concat();
    let workdir = Workdir::with(&format!(
        "{calls}output \"a\" {{ value = join(\"\", [module.tag.a, module.again.a, \
         module.shallow.a, module.tip.a]) }}"
    ));
    workdir.ours("init").ok();
    workdir.ours("apply -auto-approve").ok();
    assert_eq!(workdir.ours("output -raw a").ok(), "1112");
    workdir.write("main.tf", &call(("tag", "?ref=nothing")));
    workdir.ours("init").fails(&["git says", "nothing"]);
}
