//! Who may command, and what an apply must pass.

use crate::harness::*;

on_every_forge!(
    an_approval_counts_only_from_another_writer_and_for_the_current_head,
    mergeable_overlooks_only_our_own_status_and_automerge_follows_the_apply,
    rule_7_only_writers_command_and_forks_do_not_run,
);
on_every_forge!(
    mostly_on_fakes:
    undiverged_wants_a_branch_that_is_up_to_date_for_the_project,
    rule_7_an_allowed_fork_runs_only_the_head_that_a_writer_asked_for,
);

fn require(requirement: &str) -> String {
    format!("repos:\n  - id: /.*/\n    apply_requirements: [{requirement}]\n")
}

async fn an_approval_counts_only_from_another_writer_and_for_the_current_head(flavor: Flavor) {
    // A later entry that leaves the requirements out inherits them.
    let rig = Setup::on(flavor)
        .await
        .rules(&(require("approved") + "  - id: '*'\n    allow_forks: false\n"))
        .start()
        .await;
    let mr = rig.open("app", &[write("app/main.tf", counted("app"))]).await;
    assert_has(&mr.summary("must be `approved`").await, &["ready to apply once approved"]);
    let is_refused =
        async || assert_has(&mr.answer(WRITER, "apply").await, &["must be `approved`"]);
    is_refused().await;
    // GitLab lets an author approve, and the others let a reader.
    mr.approve(if flavor == Flavor::Gitlab { WRITER } else { READER }).await;
    is_refused().await;

    mr.approve(REVIEWER).await;
    mr.push(&[write("app/sneaked.tf", thing("sneaked", "in"))]).await;
    mr.summary("ready to apply").await;
    is_refused().await;

    mr.approve(ADMIN).await;
    mr.request_changes(ADMIN).await;
    is_refused().await;
    assert_eq!(rig.noted("applied"), "");
    mr.approve(ADMIN).await;
    assert_has(&mr.command("apply").await, &["Applied 1 project"]);
}

#[tokio::test]
async fn an_empty_list_of_requirements_clears_the_ones_before_it() {
    let rig = Setup::new()
        .await
        .rules(&(require("approved") + "  - id: '*/infra'\n    apply_requirements: []\n"))
        .start()
        .await;
    rig.roll_out("app", &[write("app/main.tf", thing("a", "1"))]).await;
}

async fn mergeable_overlooks_only_our_own_status_and_automerge_follows_the_apply(flavor: Flavor) {
    let rig = Setup::on(flavor)
        .await
        .rules(&require("mergeable"))
        .file("sluice.yaml", "automerge: true\n")
        .start()
        .await;
    rig.repo.require_statuses(&["sluice/apply", "lint"]).await;
    let mr = rig
        .open("app", &[write("a/main.tf", counted("a")), write("b/main.tf", counted("b"))])
        .await;
    mr.summary("ready to apply").await;
    rig.settle().await;
    for state in [State::Pending, State::Failure] {
        rig.repo.post_status(&mr.head().await, "lint", state).await;
        assert_has(&mr.answer(WRITER, "apply").await, &["must be `mergeable`", "lint"]);
    }
    rig.repo.post_status(&mr.head().await, "lint", State::Success).await;
    mr.command("apply -p a").await;
    assert!(!mr.is_merged().await);
    mr.comment(WRITER, "apply").await;
    mr.summary("Merged").await;
    assert!(mr.is_merged().await);
    assert_eq!(rig.noted("applied"), "a\nb\n");
}

#[tokio::test]
async fn a_refused_automerge_is_reported() {
    let rig =
        Setup::on(Flavor::Github).await.file("sluice.yaml", "automerge: true\n").start().await;
    rig.repo.require_statuses(&["lint"]).await;
    // GitHub itself would let this bot merge.
    rig.forge.fake().configure(&rig.repo.path(), |repo| repo.bot_may_bypass = true);
    let mr = rig.open("app", &[write("app/main.tf", thing("a", "1"))]).await;
    mr.summary("ready to apply").await;
    rig.repo.post_status(&mr.head().await, "lint", State::Failure).await;
    mr.command("apply").await;
    assert_has(&mr.reply("the merge was refused").await, &["the required check lint has failed"]);
    assert_has(&mr.summary("The merge was refused").await, &["Applied 1 project"]);
}

async fn undiverged_wants_a_branch_that_is_up_to_date_for_the_project(flavor: Flavor) {
    let rig = Setup::on(flavor)
        .await
        .rules(&require("undiverged"))
        .file("a/main.tf", "")
        .file("b/main.tf", "")
        .start()
        .await;
    let edits = [write("a/mine.tf", counted("a")), write("b/mine.tf", counted("b"))];
    rig.repo.push("mine", &edits).await;
    rig.repo.push("main", &[write("b/theirs.tf", thing("theirs", "1"))]).await;
    let mr = rig.follow(rig.repo.open("mine").await);
    mr.summary("2 projects ready to apply").await;
    assert_has(
        &mr.answer(WRITER, "apply").await,
        &["Applying `a`, but not the rest", "`b`: it must be `undiverged`"],
    );
    rig.settle().await;
    assert_eq!(rig.noted("applied"), "a\n");

    mr.force_push(&edits).await;
    mr.summary("1 project ready to apply").await;
    mr.command("apply").await;
    assert_eq!(rig.noted("applied"), "a\nb\n");
}

async fn rule_7_only_writers_command_and_forks_do_not_run(flavor: Flavor) {
    let rig = Setup::on(flavor).await.start().await;
    let mr = rig.open("app", &[write("app/main.tf", counted("app"))]).await;
    mr.summary("ready to apply").await;
    for command in ["apply", "plan", "unlock", "cancel"] {
        assert_has(&mr.answer(READER, command).await, &["Only people who can push", "`reader`"]);
    }
    assert_has(&mr.answer(WRITER, "unlock --state").await, &["Only a maintainer or admin"]);

    let fork =
        rig.follow(rig.repo.open_from_fork("theirs", &[write("x/main.tf", thing("a", "1"))]).await);
    assert_has(&fork.answer(ADMIN, "plan").await, &["forks do not run here"]);
    assert_has(&fork.status_is("sluice/plan", State::Pending).await, &["Forks are not planned"]);
    rig.settle().await;
    assert_eq!((rig.list("runs").await.len(), rig.locks().await.len()), (2, 1));
}

async fn rule_7_an_allowed_fork_runs_only_the_head_that_a_writer_asked_for(flavor: Flavor) {
    let rig =
        Setup::on(flavor).await.rules("repos:\n  - id: '*'\n    allow_forks: true\n").start().await;
    let code = |name: &str| {
        [write(
            "app/main.tf",
            on_plan(&format!(r#"echo {name} >> "$SCRATCH/ran""#)) + &thing("a", name),
        )]
    };
    let fork = rig.follow(rig.repo.open_from_fork("theirs", &code("reviewed")).await);
    assert_has(&fork.answer(READER, "plan").await, &["Only people who can push"]);
    assert_has(&fork.command("plan").await, &["ready to apply"]);

    fork.force_push(&code("unreviewed")).await;
    fork.summary("Not planned").await;
    rig.repo.push("main", &[write("app/base.tf", "")]).await;
    assert_has(&fork.answer(WRITER, "apply").await, &["Nothing was applied"]);
    rig.settle().await;
    assert_eq!(rig.noted("ran"), "reviewed\n");
    assert_has(&fork.command("plan").await, &["ready to apply", "\"unreviewed\""]);
}

#[tokio::test]
async fn rule_7_a_push_to_a_fork_cannot_ride_on_an_earlier_comment() {
    let rig =
        Setup::new().await.rules("repos:\n  - id: '*'\n    allow_forks: true\n").start().await;
    let fork = rig
        .follow(rig.repo.open_from_fork("theirs", &[write("app/main.tf", thing("a", "1"))]).await);
    fork.catch_up().await;
    rig.forge.fake().set_down(true);
    fork.comment(WRITER, "plan").await;
    fork.push(&[write("app/more.tf", on_plan(r#"touch "$SCRATCH/ran""#))]).await;
    rig.forge.fake().set_down(false);
    fork.reply("after the command was written").await;
    assert!(rig.list("runs").await.is_empty());
}

const GUARDED: &str = "projects:\n  - dir: prod\n    stage: prod\n    pool: prod\n    apply_requirements: [approved]\n";

#[tokio::test]
async fn rule_6_a_merge_request_cannot_loosen_its_gates_or_choose_its_pool() {
    let rig =
        Setup::new().await.file("sluice.yaml", GUARDED).file("prod/main.tf", "").start().await;
    let _prod = rig.worker(
        "prod-worker",
        &rig.url(),
        &[("SLUICE_POOL", "prod"), ("SLUICE_POOL_TOKEN", &format!("prod-{POOL_TOKEN}"))],
    );
    let change = write("prod/main.tf", counted("prod"));
    let mr = rig.open("loosen", std::slice::from_ref(&change)).await;
    for config in [
        write(
            "sluice.yaml",
            "automerge: true\nprojects:\n  - dir: prod\n    stage: dev\n    pool: default\n    apply_requirements: []\n",
        ),
        write("sluice.yaml", "projects:\n  - name: harmless\n    dir: prod\n"),
        delete("sluice.yaml"),
    ] {
        mr.force_push(&[change.clone(), config]).await;
        mr.summary("ready to apply").await;
        assert_has(&mr.answer(WRITER, "apply").await, &["must be `approved`"]);
    }
    let disguise = write("sluice.yaml", "projects:\n  - dir: toy\n    managed_state: prod\n");
    mr.force_push(&[write("toy/main.tf", counted("toy")), delete("prod"), disguise]).await;
    assert_has(&mr.summary("ready to apply").await, &["`toy`"]);
    assert_has(&mr.answer(WRITER, "apply").await, &["must be `approved`"]);
    let workers = async || -> Vec<_> {
        rig.runs("plan")
            .await
            .iter()
            .filter(|run| run["status"] == "succeeded")
            .map(|run| run["worker"].clone())
            .collect()
    };
    assert!(workers().await.iter().all(|worker| worker == "prod-worker"));

    let grab = write("sluice.yaml", format!("{GUARDED}  - dir: new\n    pool: prod\n"));
    mr.force_push(&[write("new/main.tf", thing("a", "1")), grab]).await;
    mr.summary("ready to apply").await;
    assert_eq!(workers().await.pop().unwrap(), "sluice");
    assert_eq!(rig.noted("applied"), "");
}

#[tokio::test]
async fn rule_6_only_a_merge_request_into_an_allowed_branch_applies() {
    let rig = Setup::new()
        .await
        .rules("repos:\n  - id: '*'\n    apply_branches: [release/*]\n")
        .start()
        .await;
    for target in ["scratch", "release/1"] {
        rig.repo.push(target, &[write("notes.md", target)]).await;
    }
    rig.repo.push("app", &[write("app/main.tf", counted("app"))]).await;
    let mr = rig.follow(rig.repo.open_with("app", "scratch", false).await);
    mr.summary("1 project planned").await;
    assert_has(&mr.answer(ADMIN, "apply").await, &["only plans"]);
    assert_eq!((mr.status("sluice/apply").await, rig.noted("applied")), (None, String::new()));

    mr.retarget("release/1").await;
    mr.summary("ready to apply").await;
    assert_has(&mr.command("apply").await, &["Applied 1 project"]);
}

#[tokio::test]
async fn rule_6_a_gate_added_after_the_plan_still_holds() {
    let rig = Setup::new().await.file("app/main.tf", "").start().await;
    let mr = rig.open("app", &[write("app/main.tf", counted("app"))]).await;
    mr.summary("ready to apply").await;
    rig.settle().await;
    rig.forge.fake().drop_webhooks(true);
    rig.repo
        .push(
            "main",
            &[write(
                "sluice.yaml",
                "projects:\n  - dir: app\n    apply_requirements: [approved]\n",
            )],
        )
        .await;
    rig.forge.fake().drop_webhooks(false);
    assert_has(
        &mr.command("apply").await,
        &["was not applied", "the repository's config changed on the default branch"],
    );
    assert_has(&mr.answer(WRITER, "apply").await, &["must be `approved`"]);
    assert_eq!(rig.noted("applied"), "");
}

#[tokio::test]
async fn rule_11_a_later_gitlab_pipeline_waits_for_the_apply_too() {
    let rig = Setup::new().await.start().await;
    let mr = rig.open("change", &[write("app/main.tf", thing("a", "1"))]).await;
    mr.summary("ready to apply").await;
    let (fake, head) = (rig.forge.fake(), mr.head().await);
    let holds = async |pipeline: u64, state: &str| {
        until(&format!("a {state} job in the new pipeline"), async || {
            let mut jobs = fake.pipeline_jobs().into_iter();
            jobs.any(|it| it.pipeline == pipeline && it.name == "sluice/apply" && it.state == state)
        })
        .await;
    };
    holds(fake.add_pipeline(&head, "change"), "pending").await;
    let merged = fake.add_merged_results_pipeline();
    holds(merged, "pending").await;
    mr.command("apply").await;
    holds(merged, "success").await;
}
