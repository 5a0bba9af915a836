//! Scanners and cost, with the real TFLint, Trivy and Checkov.

use std::os::unix::fs::PermissionsExt;

use super::*;

/// Starts Sluice with these keys for every repository, these scripts as programs, and `main` as the
/// code of the project `app` on the default branch.
async fn start(keys: Value, scripts: &[(&str, &str)], main: &str) -> (Rig, tempfile::TempDir) {
    let programs = temp_dir();
    for (name, script) in scripts {
        let path = programs.path().join(name);
        std::fs::write(&path, format!("#!/bin/sh\n{script}\n")).unwrap();
        std::fs::set_permissions(path, PermissionsExt::from_mode(0o755)).unwrap();
    }
    let dirs =
        [programs.path().to_owned(), tools().join("tflint/bin"), tools().join("scanners/bin")];
    let dirs = std::env::join_paths(dirs.iter().filter(|dir| dir.exists())).unwrap();
    let mut repo = keys;
    repo["id"] = json!("*");
    let setup = Setup::new().await.rules(&json!({"repos": [repo]}).to_string());
    let setup = setup.file("app/main.tf", main).env("SLUICE_ENGINE_PATH", dirs.to_str().unwrap());
    let setup = setup.env("SLUICE_RUN_READ", tools().display().to_string());
    (setup.env("SLUICE_INFRACOST_API_KEY", "key-of-the-tests").start().await, programs)
}

fn unused(name: &str) -> String {
    format!("variable \"{name}\" {{\n  type    = string\n  default = \"\"\n}}\n")
}

#[tokio::test]
async fn only_what_a_change_introduces_blocks_it_and_rubbish_is_a_failure() {
    let scanners = json!([
        {"name": "tflint", "block": "medium"},
        {"name": "house", "command": ["house"]},
    ]);
    let rubbish = [("house", "echo '<b>All good</b>'; echo '<b>oops</b>' >&2")];
    let (rig, _programs) = start(json!({"scanners": scanners}), &rubbish, &unused("old")).await;
    let code = |more: &str| write("app/main.tf", thing("a", "1") + &unused("old") + more);
    let silenced = "# tflint-ignore: terraform_unused_declarations\n".to_owned() + &unused("new");
    let own_config = write("app/.tflint.hcl", "config {\n  disabled_by_default = true\n}\n");
    let mr = rig.open("app", &[code(&silenced), own_config]).await;
    mr.status_is("sluice/plan", State::Failure).await;
    let summary = mr.summary("does not pass the scanners").await;
    assert_has(
        &summary,
        &["1 new result", "`app/main.tf:9`", "The scanner `house` failed", "not SARIF"],
    );
    assert_has(&mr.answer(WRITER, "apply").await, &["the scanner `tflint` has a new result"]);
    let page = run_page(&rig, &rig.runs("plan").await[0]).await;
    assert_has(&page, &["app/main.tf:9", "oops"]);
    assert!(!page.contains("<b>oops"));

    mr.push(&[code("")]).await;
    mr.summary("ready to apply").await;
    assert_has(&mr.status_is("sluice/plan", State::Success).await, &["a scanner failed"]);
    assert_has(&rig.all_logs().await, &["the scanner tflint found nothing new"]);
}

#[tokio::test]
#[ignore = "takes long: scripts/test --all"]
async fn trivy_and_checkov_report_a_new_rule_in_a_module_and_not_an_old_one() {
    let rule = |name: &str, port: u16| {
        format!(
            "resource \"aws_security_group\" \"{name}\" {{\n  ingress {{\n    from_port = {port}\n    \
             to_port = {port}\n    protocol = \"tcp\"\n    cidr_blocks = [\"0.0.0.0/0\"]\n  }}\n}}\n"
        )
    };
    let provider = "provider \"aws\" {\n  region = \"us-east-1\"\n  access_key = \"a\"\n  secret_key = \"b\"\n  \
        skip_credentials_validation = true\n  skip_requesting_account_id = true\n  skip_metadata_api_check = true\n}\n";
    let old = provider.to_owned() + &rule("old", 3389);
    let scanners = json!([{"name": "trivy", "block": "high"}, {"name": "checkov"}]);
    let (rig, _programs) = start(json!({"scanners": scanners}), &[], &old).await;
    let edits = [
        write(
            "app/main.tf",
            format!("module \"ssh\" {{\n  source = \"../modules/ssh\"\n}}\n{old}"),
        ),
        write("modules/ssh/main.tf", "#trivy:ignore:*\n".to_owned() + &rule("new", 22)),
    ];
    rig.open("app", &edits).await.summary("does not pass the scanners").await;
    let run = &rig.runs("plan").await[0];
    let detail: Value =
        rig.get(&format!("runs/{}", run["id"].as_str().unwrap())).await.json().await.unwrap();
    assert_eq!(detail["scans"].as_array().unwrap().len(), 2);
    for scan in detail["scans"].as_array().unwrap() {
        let results = scan["results"].as_array().unwrap();
        let is_new = |it: &Value| it["file"] == "modules/ssh/main.tf" && it["line"].is_u64();
        assert!(!results.is_empty() && results.iter().all(is_new), "{scan:#}");
    }
}

/// Infracost's prices need its service, so a script stands in for it, and prints its documented JSON.
#[tokio::test]
async fn a_cost_over_the_limit_needs_an_approval() {
    let output = json!({"currency": "USD", "projects": [{}], "diffTotalMonthlyCost": "120.5"});
    let script = format!(
        r#"[ "$1 $2 $INFRACOST_API_KEY" = "diff --path key-of-the-tests" ] && grep -q planned_values "$3" && echo '{output}'"#
    );
    let (rig, _programs) =
        start(json!({"cost": {"monthly_limit": 100}}), &[("infracost", &script)], "").await;
    let reads_key = on_plan(r#"env > "$SCRATCH/env""#);
    let mr = rig.open("app", &[write("app/main.tf", thing("a", "1") + &reads_key)]).await;
    assert_has(&mr.summary("once approved").await, &["Monthly cost", "+120.50 USD"]);
    assert!(rig.noted("env").contains("PATH=") && !rig.noted("env").contains("key-of-the-tests"));
    assert_has(&mr.answer(WRITER, "apply").await, &["its cost is over the limit"]);
    mr.approve(REVIEWER).await;
    assert_has(&mr.command("apply").await, &["✅ Applied"]);
}
