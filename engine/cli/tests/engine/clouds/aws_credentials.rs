//! Whom the `s3` backend calls as, and with which key S3 encrypts.

use std::collections::BTreeSet;

use serde_json::json;

use super::fakes::aws::Aws;
use super::with_backend;
use crate::workdir::Engine::{Ours, Tofu};
use crate::workdir::{Workdir, write_program};

crate::trials![
    both_engines_choose_the_same_identity,
    a_failed_source_gives_its_reason_and_never_the_machines_role,
    a_throttled_call_for_credentials_is_made_again,
    both_engines_send_the_same_customer_key,
];

const BACKEND: &str = "bucket = \"states\"\nkey = \"app\"\nuse_path_style = true\n\
    skip_credentials_validation = true\nskip_requesting_account_id = true\nskip_s3_checksum = true";
const ROLES: &str = "arn:aws:iam::123456789012:role";
const PROFILES: &str = "
[profile keys]
aws_access_key_id = keys
aws_secret_access_key = s
[profile process]
credential_process = ./credentials
[profile by-process]
role_arn = ROLES/deploy
source_profile = process
[profile by-machine]
role_arn = ROLES/deploy
credential_source = EcsContainer
[profile by-token]
role_arn = ROLES/deploy
web_identity_token_file = token
[profile broken]
credential_process = false
";

type Variables<'a> = &'a [(&'a str, &'a str)];

const KEYS: Variables = &[("ACCESS_KEY_ID", "environment"), ("SECRET_ACCESS_KEY", "s")];
const WEB_IDENTITY: Variables =
    &[("WEB_IDENTITY_TOKEN_FILE", "token"), ("ROLE_ARN", "ROLES/deploy")];

fn workdir(aws: &Aws, settings: &str, variables: Variables) -> Workdir {
    let region = if settings.contains("region") { "" } else { "region = \"eu-west-1\"" };
    let mut workdir =
        with_backend("s3", &format!("{BACKEND}\n{region}\n{}", settings.replace("ROLES", ROLES)));
    aws.serve(&mut workdir);
    workdir.write(".aws/config", &PROFILES.replace("ROLES", ROLES));
    workdir.write("token", "workload");
    let printed = json!({"Version": 1, "AccessKeyId": "process", "SecretAccessKey": "s"});
    write_program(&workdir.path("credentials"), &format!("#!/bin/sh\necho '{printed}'\n"));
    for (name, value) in variables {
        workdir.set(&format!("AWS_{name}"), value.replace("ROLES", ROLES));
    }
    workdir
}

fn both_engines_choose_the_same_identity() {
    let aws = Aws::start();
    let in_china = "region = \"cn-north-1\"\n\
        assume_role = { role_arn = \"arn:aws-cn:iam::123456789012:role/china\" }";
    let cases: [(&str, Variables, &str); 8] = [
        ("", &[], "machine"),
        ("", &[KEYS, WEB_IDENTITY, &[("PROFILE", "keys")]].concat(), "environment"),
        ("", WEB_IDENTITY, "workload+deploy"),
        ("profile = \"keys\"", WEB_IDENTITY, "keys"),
        ("profile = \"by-process\"", &[], "process+deploy"),
        ("", &[("DEFAULT_PROFILE", "by-machine")], "machine+deploy"),
        ("", &[("PROFILE", "by-token")], "workload+deploy"),
        (in_china, KEYS, "environment+china"),
    ];
    for (settings, variables, expected) in cases {
        let workdir = workdir(&aws, settings, variables);
        for engine in [Ours, Tofu] {
            workdir.run(engine, "init -reconfigure").ok();
            assert_eq!(aws.take_callers(), [expected], "{engine:?}");
        }
    }
}

fn a_failed_source_gives_its_reason_and_never_the_machines_role() {
    let aws = Aws::start();
    let cases: [(&str, Variables, &str); 6] = [
        (
            "",
            &[WEB_IDENTITY[0], ("ROLE_ARN", "ROLES/closed")],
            "Not authorized to perform sts:AssumeRoleWithWebIdentity",
        ),
        (
            "",
            &[("WEB_IDENTITY_TOKEN_FILE", "hidden"), WEB_IDENTITY[1]],
            "no credentials from the web identity",
        ),
        ("", &WEB_IDENTITY[..1], "needs AWS_ROLE_ARN"),
        (
            "assume_role = { role_arn = \"ROLES/closed\" }",
            &[],
            "Not authorized to perform sts:AssumeRole",
        ),
        ("profile = \"missing\"", &[], "no AWS profile \"missing\""),
        ("profile = \"broken\"", &[], "no credentials from the profile \"broken\""),
    ];
    for (settings, variables, reason) in cases {
        workdir(&aws, settings, variables).ours("init").fails(&[reason]);
        assert!(aws.take_callers().is_empty(), "{reason}");
    }
}

fn a_throttled_call_for_credentials_is_made_again() {
    let aws = Aws::start();
    aws.account.lock().unwrap().calls_to_throttle = 1;
    workdir(&aws, "", WEB_IDENTITY).ours("init").ok();
    assert_eq!(aws.take_callers(), ["workload+deploy"]);
    assert_eq!(aws.account.lock().unwrap().calls_to_throttle, 0);
}

fn both_engines_send_the_same_customer_key() {
    let aws = Aws::start();
    let key = format!("{}=", "A".repeat(43));
    let workdir = workdir(&aws, "encrypt = true", &[("SSE_CUSTOMER_KEY", &key)]);
    let [ours, theirs] = [Ours, Tofu].map(|engine| {
        workdir.write("output.tf", &format!("output \"by\" {{ value = \"{engine:?}\" }}"));
        workdir.run(engine, "init -reconfigure").ok();
        workdir.run(engine, "apply -auto-approve").ok();
        let requests = std::mem::take(&mut aws.account.lock().unwrap().requests);
        let sent =
            requests.iter().filter(|(method, _)| method != "HEAD").flat_map(|(method, headers)| {
                let of_encryption =
                    headers.iter().filter(|(name, _)| name.as_str().contains("encryption"));
                of_encryption.map(move |(name, value)| format!("{method} {name}: {value:?}"))
            });
        BTreeSet::from_iter(sent)
    });
    assert_eq!((ours.len(), &ours), (6, &theirs));
}
