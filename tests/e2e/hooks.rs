//! What hooks are told of a project, and which runs they guard.

use crate::harness::*;

const RULES: &str = r#"
repos:
- id: '*'
  pre_workflow_hooks:
  - run: 'echo "before $COMMAND_NAME $PROJECT_NAME,$REPO_REL_DIR,$WORKSPACE,$PROJECT_STAGE" >> $SCRATCH/hooks'
  - {commands: apply, run: 'test "$PROJECT_NAME" != prod/db || test -e $SCRATCH/window.open'}
  post_workflow_hooks:
  - run: 'echo "after $COMMAND_NAME $PROJECT_NAME,$REPO_REL_DIR,$WORKSPACE,$PROJECT_STAGE" >> $SCRATCH/hooks'
"#;

/// The occasions on which hooks ran for a project since the last call. It must be `prod/db`.
fn occasions(rig: &Rig) -> Vec<String> {
    let noted = rig.noted("hooks");
    std::fs::write(rig.scratch.join("hooks"), "").unwrap();
    let for_a_project = noted.lines().filter(|line| !line.ends_with(" ,,,"));
    let occasion =
        |line: &str| line.strip_suffix(" prod/db,prod/db,default,prod").expect(&noted).to_owned();
    let mut occasions = Vec::from_iter(for_a_project.map(occasion));
    occasions.dedup();
    occasions
}

#[tokio::test]
async fn rule_6_a_hook_knows_the_project_as_the_default_branch_has_it() {
    let rig =
        Setup::new().await.rules(RULES).env("SLUICE_DEFAULT_ENGINE", "opentofu").start().await;
    let path = rig.scratch.join("db.tfstate");
    let backend = |path: String| {
        format!("terraform {{\n  backend \"local\" {{\n    path = {path}\n  }}\n}}\n")
    };
    rig.repo.push("main", &[write("prod/db/backend.tf", backend(format!("{path:?}")))]).await;

    let mr = rig.open("unnamed", &[write("prod/db/main.tf", counted("db"))]).await;
    mr.summary("ready to apply").await;
    assert_has(&mr.answer(WRITER, "apply").await, &["failed with the exit code 1"]);
    assert_eq!(occasions(&rig), ["before plan", "after plan", "before apply"]);

    mr.push(&[write("sluice.yaml", "projects: [{dir: prod/db, name: other, stage: dev}]")]).await;
    mr.summary("ready to apply").await;
    assert_has(&mr.answer(WRITER, "apply").await, &["`other`", "failed with the exit code 1"]);
    assert_eq!(occasions(&rig), ["before plan", "after plan", "before apply"]);
    assert_eq!(rig.noted("applied"), "");
    mr.close().await;

    // Only `init` can tell that this is the same state.
    let disguised = backend(format!("replace({path:?}, \"?\", \"\")")) + &counted("db");
    let mr = rig.open("moved", &[write("dev/x/main.tf", disguised)]).await;
    mr.summary("ready to apply").await;
    std::fs::write(rig.scratch.join("hooks"), "").unwrap();
    assert_has(&mr.answer(WRITER, "apply").await, &["failed with the exit code 1"]);
    assert_eq!(occasions(&rig), ["before apply"]);
    assert_eq!(rig.noted("applied"), "");
}

#[tokio::test]
async fn a_hook_for_applies_alone_leaves_a_project_its_managed_state() {
    let rules = "repos: [{id: '*', pre_workflow_hooks: [{commands: apply, run: 'true'}]}]";
    let rig = Setup::new().await.rules(rules).start().await;
    let mr = rig.open("add", &[write("app/main.tf", thing("a", "1"))]).await;
    mr.summary("ready to apply").await;
    assert_has(&mr.command("apply").await, &["Applied 1 project"]);
}

#[tokio::test]
async fn hooks_also_guard_a_state_operation_and_a_switch() {
    let config = |engine: &str| {
        format!("projects: [{{dir: prod/db, managed_state: prod/db, engine: {engine}}}]")
    };
    let setup = Setup::new().await.rules(RULES).file("sluice.yaml", config("embedded"));
    let rig = setup.file("prod/db/main.tf", "").start().await;
    rig.release("window");
    rig.roll_out("add", &[write("prod/db/main.tf", thing("a", "1"))]).await;
    let is_guarded = async |mr: &Mr<'_>, again: &str| {
        rig.settle().await;
        std::fs::remove_file(rig.scratch.join("window.open")).unwrap();
        let before = rig.state("prod/db").await;
        assert_eq!(occasions(&rig).last().unwrap(), "after plan");
        assert_has(&mr.answer(WRITER, "apply").await, &["failed with the exit code 1"]);
        assert_eq!(occasions(&rig), ["before apply"]);
        assert_eq!(rig.state("prod/db").await, before);

        rig.release("window");
        assert!(!mr.command(again).await.contains("exit code"));
        assert_eq!(occasions(&rig), ["before plan", "after plan"]);
        mr.command("apply").await;
        assert_has(&occasions(&rig).join(","), &["before apply", "after apply"]);
        assert_ne!(rig.state("prod/db").await, before);
        mr.merge().await;
        mr.summary("Merged").await;
    };

    let mr = rig.open("rename", &[write("prod/db/main.tf", thing("b", "1"))]).await;
    mr.summary("ready to apply").await;
    let rename = "state mv terraform_data.a terraform_data.b";
    mr.command(rename).await;
    is_guarded(&mr, rename).await;

    let mr = rig.open("switch", &[write("sluice.yaml", config("opentofu"))]).await;
    mr.summary("ready to switch").await;
    is_guarded(&mr, "plan").await;
}
