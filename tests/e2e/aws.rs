//! The real AWS provider, with S3 state and DynamoDB locks, against moto.

use serde_json::json;

use crate::harness::*;

const PROVIDER: &str = r#"
provider "aws" {
  skip_metadata_api_check = true
}
resource "aws_ssm_parameter" "greeting" {
  name  = "made-by-sluice"
  type  = "SecureString"
  value = "hello"
}
"#;

async fn plans_and_applies_with(engine: &str, shown: &str, registry: &str) {
    let moto = Moto::start().await;
    let rig = moto.setup().await.start().await;
    let config = write("sluice.yaml", format!("projects:\n  - dir: app\n    engine: {engine}\n"));
    let code = moto.backend("app") + PROVIDER + &on_apply("slow", &barrier("apply"));
    let mr = rig.open("app", &[config, write("app/main.tf", code)]).await;
    assert_has(
        &mr.summary("ready to apply").await,
        &["aws_ssm_parameter.greeting", "made-by-sluice", shown],
    );
    assert_eq!(moto.held_locks().await, 0);

    mr.comment(WRITER, "apply").await;
    rig.reached("apply").await;
    assert_eq!(moto.held_locks().await, 1, "an apply takes the backend's own lock");
    rig.release("apply");
    mr.summary("Applied 1 project").await;
    assert_eq!(moto.held_locks().await, 0);
    let made = moto
        .call(
            "ssm",
            "AmazonSSM.GetParameter",
            json!({"Name": "made-by-sluice", "WithDecryption": true}),
        )
        .await;
    assert_eq!(made["Parameter"]["Value"], "hello");
    assert_has(&moto.state("app.tfstate").await.to_string(), &["made-by-sluice", registry]);
    assert!(rig.state("app").await.is_null(), "a project's own backend is left as it is");
    assert_has(&mr.command("plan").await, &["Applied earlier, no changes since"]);
}

#[tokio::test]
#[ignore = "takes long: scripts/test --all"]
async fn the_aws_provider_plans_and_applies_under_terraform() {
    plans_and_applies_with(
        "terraform\n    engine_version: 1.5.7",
        "Terraform 1.5.7",
        "registry.terraform.io",
    )
    .await;
}

#[tokio::test]
#[ignore = "takes long: scripts/test --all"]
async fn the_aws_provider_plans_and_applies_under_opentofu() {
    plans_and_applies_with("opentofu", "OpenTofu 1.11.5", "registry.opentofu.org").await;
}

#[tokio::test]
async fn the_aws_provider_plans_and_applies_under_the_embedded_engine() {
    plans_and_applies_with("embedded", "Sluice engine 1.12.6", "registry.terraform.io").await;
}

#[tokio::test]
async fn a_state_that_terraform_wrote_to_s3_stays_with_terraform_and_workspaces_are_made() {
    let moto = Moto::start().await;
    let code = moto.backend("app") + "resource \"random_pet\" \"name\" {}\n";
    let before = moto.setup().await.start().await;
    before
        .roll_out("add", &[write("app/main.tf", &code), write("app/.terraform-version", "1.5.7")])
        .await;

    // A Sluice that has never seen this state, and code that says nothing of its engine.
    let rig = moto.setup().await.file("app/main.tf", code).start().await;
    let mr = rig.open("more", &[write("app/more.tf", thing("a", "1"))]).await;
    assert_has(
        &mr.summary("ready to apply").await,
        &["**1 to add, 0 to change, 0 to destroy**", "Terraform 1.5.7"],
    );
    assert_has(
        &mr.command("plan -d app -w eu").await,
        &["2 projects ready to apply", "Sluice engine 1.12.6"],
    );
    assert_has(&mr.command("apply").await, &["Applied 2 projects"]);
    assert_eq!(moto.state("app.tfstate").await["terraform_version"], "1.5.7");
    assert_eq!(moto.state("env:/eu/app.tfstate").await["terraform_version"], "1.12.6");
}

#[tokio::test]
async fn an_admin_frees_the_backends_lock_that_an_interrupted_apply_left() {
    for version_file in [
        write("app/README", "It gets the embedded engine."),
        write("app/.opentofu-version", "1.11.5"),
        write("app/.terraform-version", "1.5.7"),
    ] {
        let moto = Moto::start().await;
        let rig = moto.setup().await.start().await;
        let crash = on_apply(
            "crash",
            r#"[ -e "$SCRATCH/crashed" ] || { touch "$SCRATCH/crashed"; kill -KILL $PPID; }"#,
        );
        let mr = rig
            .open("app", &[version_file, write("app/main.tf", moto.backend("app") + &crash)])
            .await;
        mr.summary("ready to apply").await;
        assert_has(
            &mr.command("apply").await,
            &["An apply was interrupted", "`sluice unlock --state -p app`"],
        );
        assert_eq!(moto.held_locks().await, 1);

        mr.comment(ADMIN, "sluice unlock --state -p app").await;
        mr.summary("the backend's lock on `app` is freed").await;
        assert_eq!(moto.held_locks().await, 0);
        mr.command("plan").await;
        assert_has(&mr.command("apply").await, &["Applied 1 project"]);
    }
}
