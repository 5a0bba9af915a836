//! `providers lock`, `providers schema` and `state replace-provider`, compared with OpenTofu's.

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::{Value, json};
use sluice_engine_install::LOCK_FILE;

use crate::installing::{Registry, locks, package};
use crate::signer::Signer;
use crate::workdir::Engine::{Ours, Tofu};
use crate::workdir::{LAB, Workdir};

crate::trials![
    other_platforms_are_locked_from_a_registry_as_by_opentofu,
    other_platforms_are_locked_from_mirrors_as_by_opentofu,
    only_opentofus_registry_is_trusted_for_unsigned_hashes,
    the_schemas_are_opentofus,
    a_type_from_a_file_of_one_project_is_known_there_alone,
    a_provider_is_replaced_in_the_state_as_by_opentofu,
];

const PLATFORMS: [&str; 2] = ["darwin_arm64", "windows_amd64"];
const LOCK_BOTH: &str = "providers lock -platform=darwin_arm64 -platform=windows_amd64";

fn requiring(host: &str) -> String {
    LAB.replace("example.test/sluice/lab\"", &format!("{host}/sluice/lab\", version = \"~> 1.0\""))
}

fn sum_for(platform: &str) -> String {
    hex::encode(digest(&SHA256, &package(platform)))
}

fn archive_name(platform: &str) -> String {
    format!("terraform-provider-lab_1.2.0_{platform}.zip")
}

/// A registry with 1.2.0 for `PLATFORMS`. It also lists a made-up `h1:` hash for each.
fn registry() -> Registry {
    let (registry, signer) = (Registry::start(), Signer::new());
    let sums = PLATFORMS.map(|it| format!("{}  {}\n", sum_for(it), archive_name(it))).concat();
    registry.put("/files/sums.sig", signer.sign(sums.as_bytes()));
    registry.put("/files/sums", sums);
    let versions = json!({"versions": [{"version": "1.2.0"}, {"version": "2.0.0"}]});
    registry.put("/providers/sluice/lab/versions", versions.to_string());
    let packages = Value::from_iter(PLATFORMS.map(|it| {
        let hashes = [format!("zh:{}", sum_for(it)), format!("h1:listed-{it}")];
        (it, json!({"hashes": hashes, "package_size": package(it).len()}))
    }));
    for platform in PLATFORMS {
        let (os, arch) = platform.split_once('_').unwrap();
        let key = json!({"key_id": signer.fingerprint(), "ascii_armor": signer.armored()});
        let release = json!({
            "protocols": ["6.0"], "os": os, "arch": arch, "filename": archive_name(platform),
            "shasum": sum_for(platform), "download_url": format!("/files/{platform}.zip"),
            "shasums_url": "/files/sums", "shasums_signature_url": "/files/sums.sig",
            "signing_keys": {"gpg_public_keys": [key]}, "packages": packages,
        });
        registry
            .put(&format!("/providers/sluice/lab/1.2.0/download/{os}/{arch}"), release.to_string());
        registry.put(&format!("/files/{platform}.zip"), package(platform));
    }
    registry
}

fn other_platforms_are_locked_from_a_registry_as_by_opentofu() {
    let registry = registry();
    let other =
        "provider \"example.test/sluice/other\" {\nversion = \"3.0.0\"\nhashes = [\"h1:x\"]\n}\n";
    let [ours, theirs] = [Ours, Tofu].map(|engine| {
        // The command asks the registry, whatever the CLI configuration says.
        let mirror = "provider_installation {\nfilesystem_mirror {\npath = \"none\"\n}\n}";
        let workdir = registry.workdir(&requiring("HOST"), mirror);
        workdir.write(LOCK_FILE, other);
        workdir.run(engine, "providers lock -platform=darwin_arm64").ok();
        let first = locks(&workdir);
        workdir.run(engine, "providers lock -platform=windows_amd64").ok();
        (first, workdir)
    });
    assert_eq!((ours.0, locks(&ours.1)), (theirs.0, locks(&theirs.1)));
    let (workdir, before) = (ours.1, locks(&theirs.1));
    assert_eq!((before.matches("h1:").count(), before.matches("zh:").count()), (3, 2));
    assert!(workdir.ours(LOCK_BOTH).ok().contains("needs no change"));

    workdir.ours("providers lock -platform=plan9_mips").fails(&["no package for plan9_mips"]);
    workdir.ours("providers lock -platform=../x").fails(&["such as linux_amd64"]);
    workdir.ours("providers lock hashicorp/aws").fails(&["does not need"]);
    workdir.ours("providers lock -net-mirror=http://127.0.0.1/").fails(&["https"]);
    registry.put("/files/windows_amd64.zip", package("swapped"));
    workdir.ours(LOCK_BOTH).fails(&["does not have the checksum"]);
    assert!(locks(&workdir) == before && !workdir.path(".terraform").exists());
}

fn other_platforms_are_locked_from_mirrors_as_by_opentofu() {
    let registry = registry();
    let archives = Value::from_iter(PLATFORMS.map(|it| {
        registry.put(&format!("/mirror/{it}.zip"), package(it));
        let hashes = Vec::from_iter((it == PLATFORMS[0]).then(|| format!("zh:{}", sum_for(it))));
        (it, json!({"url": format!("/mirror/{it}.zip"), "hashes": hashes}))
    }));
    let home = "mirror/example.test/sluice/lab";
    registry.put(&format!("/{home}/index.json"), json!({"versions": {"1.2.0": {}}}).to_string());
    registry.put(&format!("/{home}/1.2.0.json"), json!({ "archives": archives }).to_string());
    let network = format!("-net-mirror=https://{}/mirror/", registry.server.host);
    for flag in ["-fs-mirror=mirror", &network] {
        let [ours, theirs] = [Ours, Tofu].map(|engine| {
            let workdir = registry.workdir(&requiring("example.test"), "");
            workdir.write(&format!("{home}/1.2.0/darwin_arm64/terraform-provider-lab"), "unpacked");
            let archive = workdir.path(&format!("{home}/{}", archive_name("windows_amd64")));
            std::fs::write(archive, package("packed")).unwrap();
            workdir.run(engine, &format!("{LOCK_BOTH} {flag} example.test/sluice/lab")).ok();
            locks(&workdir)
        });
        assert_eq!(ours, theirs, "{flag}");
        assert_eq!(ours.matches("h1:").count(), 2);
    }
}

/// OpenTofu reads a registry's list of hashes from 1.12 on, so an older one is not compared.
fn only_opentofus_registry_is_trusted_for_unsigned_hashes() {
    let registry = registry();
    let config = "host \"registry.opentofu.org\" {\nservices = { \"providers.v1\" = \
        \"https://HOST/providers/\" }\n}";
    for (host, listed) in [("registry.opentofu.org", 2), ("HOST", 0)] {
        let workdir = registry.workdir(&requiring(host), config);
        workdir.ours("providers lock -platform=darwin_arm64").ok();
        assert_eq!(locks(&workdir).matches("h1:listed-").count(), listed);
        let theirs = registry.workdir(&requiring(host), config);
        if !theirs.run(Tofu, "version").ok().contains("OpenTofu v1.11.") {
            theirs.run(Tofu, "providers lock -platform=darwin_arm64").ok();
            assert_eq!(locks(&workdir), locks(&theirs));
        }
    }
}

/// Removes the members with these names, at any depth.
fn strip(json: &mut Value, names: &[&str]) {
    if let Some(members) = json.as_object_mut() {
        members.retain(|name, _| !names.contains(&&**name));
        members.values_mut().for_each(|member| strip(member, names));
    }
    json.as_array_mut().into_iter().flatten().for_each(|item| strip(item, names));
}

fn the_schemas_are_opentofus() {
    let blocks = "resource \"random_pet\" \"a\" {}\nresource \"time_static\" \"a\" {}\n\
        resource \"terraform_data\" \"a\" {}";
    let workdir = Workdir::with(&format!("{LAB}{blocks}"));
    workdir.ours("init").ok();
    let [ours, theirs] = [Ours, Tofu].map(|engine| {
        let mut json = workdir.run(engine, "providers schema -json").json();
        // OpenTofu has these from 1.12 on.
        strip(&mut json, &["resource_identity_schemas", "deprecation_message"]);
        let built_in = &mut json["provider_schemas"]["terraform.io/builtin/terraform"];
        strip(built_in, &["description", "description_kind", "summary"]);
        json
    });
    assert_eq!(ours, theirs);
    assert_eq!(ours["provider_schemas"].as_object().unwrap().len(), 4);
    workdir.ours("providers schema").fails(&["-json"]);
}

fn a_provider_is_replaced_in_the_state_as_by_opentofu() {
    let resource = |name: &str, provider: &str| {
        let instances = json!([
            {"index_key": 0, "schema_version": 0, "attributes": {"id": "a"}},
            {"index_key": 0, "deposed": "00000001", "schema_version": 0, "attributes": {"id": "b"}},
        ]);
        json!({"mode": "managed", "type": "x_y", "name": name, "provider": provider, "instances": instances})
    };
    let resources = [
        resource("a", "provider[\"registry.terraform.io/old/x\"]"),
        resource("b", "module.m.provider[\"registry.terraform.io/old/x\"].west"),
        resource("c", "provider[\"example.test/old/x\"]"),
    ];
    let state = json!({"version": 4, "terraform_version": "1.6.0", "serial": 1, "lineage": "l", "resources": resources});
    let replaced = |engine, line: &str| {
        let workdir = Workdir::new();
        workdir.write("terraform.tfstate", &state.to_string());
        let done = workdir.run(engine, &format!("state replace-provider {line}"));
        let state: Value = serde_json::from_str(&workdir.read("terraform.tfstate")).unwrap();
        let resources = state["resources"].as_array().unwrap().iter();
        (
            done.is_ok(),
            state["serial"].clone(),
            Value::from_iter(resources.map(|it| it["provider"].clone())),
        )
    };
    let theirs = replaced(Tofu, "-auto-approve registry.terraform.io/old/x example.test/new/x");
    assert_eq!(theirs.2[1], "module.m.provider[\"example.test/new/x\"].west");
    assert_eq!(
        replaced(Ours, "-auto-approve registry.terraform.io/old/x example.test/new/x"),
        theirs
    );
    assert_eq!(replaced(Ours, "-auto-approve old/x example.test/new/x"), theirs);
    for (line, is_ok) in [
        ("old/x new/x", false),
        ("-auto-approve old/x a/b/c/d", false),
        ("-auto-approve none/x new/x", true),
        ("-dry-run old/x new/x", true),
    ] {
        let (was_ok, serial, _) = replaced(Ours, line);
        assert_eq!((was_ok, serial), (is_ok, json!(1)), "{line}");
    }
}

fn a_type_from_a_file_of_one_project_is_known_there_alone() {
    let code = format!("{LAB}resource \"lab_extra\" \"a\" {{}}");
    let [with_file, without] = [(); 2].map(|()| Workdir::with(&code));
    with_file.write("lab-type.txt", "lab_extra");
    with_file.ours("init -then validate").ok();
    without.ours("init -then validate").fails(&["lab_extra"]);
}
