//! `destroy` on a project's own backend. `changes.rs` deletes a project that has a managed state.

use crate::harness::*;

fn code(rig: &Rig) -> String {
    let path = rig.scratch.join("old.tfstate");
    format!("terraform {{\n  backend \"local\" {{\n    path = {path:?}\n  }}\n}}\n")
        + &thing("a", "live")
}

#[tokio::test]
async fn a_project_is_destroyed_first_and_deleted_in_a_later_merge_request() {
    let rig = Setup::new().await.start().await;
    let config = write("sluice.yaml", "projects: [{dir: old, engine: opentofu}]\n");
    rig.roll_out("add", &[config, write("old/main.tf", code(&rig))]).await;

    let mr = rig.open("destroy", &[write("notes.md", "x")]).await;
    assert_has(&mr.command("destroy -p old").await, &["1 project ready to destroy"]);
    assert_has(&mr.command("destroy -p old --confirm").await, &["would create it all again"]);
    assert!(!rig.noted("old.tfstate").contains("live"));
    mr.status_is("sluice/apply", State::Pending).await;
    mr.close().await;

    let later = rig.open("delete", &[delete("old"), delete("sluice.yaml")]).await;
    assert_eq!(later.status_is("sluice/plan", State::Success).await, "No project is affected");
    later.merge().await;
    until("the project to leave the list", async || rig.list("projects").await.is_empty()).await;
}

#[tokio::test]
async fn rule_11_a_workflow_that_drops_the_flag_does_not_pass_for_a_destroy() {
    let rules = "repos: [{id: '*', workflow: own}]
workflows:
  own:
    plan: {steps: [init, {run: tofu plan -out $PLANFILE}]}
";
    let rig = Setup::new().await.rules(rules).start().await;
    rig.roll_out("add", &[write("old/main.tf", code(&rig))]).await;
    let mr = rig.open("delete", &[delete("old")]).await;
    assert_has(&mr.command("destroy -p old").await, &["would not destroy everything"]);
    mr.status_is("sluice/apply", State::Pending).await;
}

#[tokio::test]
async fn a_destroy_that_leaves_an_object_as_its_code_asks_succeeds() {
    let rig = Setup::new().await.start().await;
    let kept =
        "resource \"terraform_data\" \"kept\" {\n  lifecycle {\n    destroy = false\n  }\n}\n";
    rig.roll_out("add", &[write("old/main.tf", thing("a", "live") + kept)]).await;
    let mr = rig.open("delete", &[delete("old")]).await;
    assert_has(&mr.command("destroy -p old").await, &["1 to forget"]);
    mr.command("destroy -p old --confirm").await;
    mr.status_is("sluice/apply", State::Success).await;
}
