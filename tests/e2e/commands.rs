//! Commands and replies on a merge request, the same on every forge.

use serde_json::json;

use crate::harness::*;

on_every_forge!(from_open_to_merged, polling_finds_what_no_webhook_told,);
on_every_forge!(
    mostly_on_fakes:
    every_command_gets_an_answer_and_prose_gets_none,
    a_push_supersedes_a_running_plan_and_cancel_stops_one,
    only_a_change_of_head_target_or_draft_plans_again,
    a_draft_plans_on_request_and_closing_frees_its_locks,
    selectors_narrow_a_command_and_arguments_stay_literal,
    a_config_error_names_file_line_and_fix,
);

async fn from_open_to_merged(flavor: Flavor) {
    play_main_loop(Setup::on(flavor).await).await;
}

#[tokio::test]
async fn from_open_to_merged_as_a_github_app() {
    play_main_loop(Setup::on(Flavor::GithubApp).await).await;
}

#[tokio::test]
async fn from_open_to_merged_on_gitlab_with_nested_groups_a_url_prefix_and_a_private_ca() {
    let forge = TestForge::start_tls(Flavor::Gitlab).await;
    assert!(forge.url().starts_with("https://") && forge.url().ends_with("/gitlab"));
    let repo = play_main_loop(Setup::with(forge)).await;
    assert_eq!(repo.matches('/').count(), 3, "{repo}");
}

/// Returns the repository's path.
async fn play_main_loop(setup: Setup) -> String {
    let rig = setup.file("untouched/main.tf", thing("a", "1")).start().await;
    let code = "resource \"random_pet\" \"name\" {}\n".to_owned() + &counted("app");
    let mr = rig.open("team/fix/dns", &[write("envs/app/main.tf", code)]).await;

    let summary = mr.summary("1 project ready to apply").await;
    assert_has(
        &summary,
        &[
            "**2 to add, 0 to change, 0 to destroy**",
            "| `envs/app` |",
            "random_pet.name",
            "comment `sluice apply`",
            "Sluice engine 1.12.6",
        ],
    );
    assert_eq!(
        mr.status_is("sluice/plan", State::Success).await,
        "1 project: 2 to add, 0 to change, 0 to destroy"
    );
    mr.status_is("sluice/apply", State::Pending).await;
    let lock = rig.list("locks").await.remove(0);
    assert_eq!(
        json!([lock["repo"], lock["project"], lock["merge_request"], lock["waiting"]]),
        json!([rig.repo.path(), "envs/app", mr.number, []])
    );

    let apply = mr.comment(WRITER, "apply").await;
    assert_has(
        &mr.summary("Applied 1 project").await,
        &["2 added", "Merge, which frees the locks"],
    );
    mr.status_is("sluice/apply", State::Success).await;
    rig.settle().await;
    assert_eq!(mr.reactions(apply).await, 1);
    assert_eq!(rig.noted("applied"), "app\n");
    assert_eq!(rig.state("envs/app").await["resources"].as_array().unwrap().len(), 2);

    let run = rig.runs("apply").await.remove(0);
    assert_eq!(
        json!([run["repo"], run["merge_request"], run["project"], run["status"]]),
        json!([rig.repo.path(), mr.number, "envs/app", "succeeded"])
    );
    assert_eq!(
        json!([run["commit"], run["engine"], run["changes"]]),
        json!([mr.head().await, "embedded", {"add": 2, "change": 0, "destroy": 0}])
    );
    let [started, finished] =
        ["started_at", "finished_at"].map(|field| run[field].as_str().unwrap());
    assert!(
        started < finished
            && started.contains('.')
            && chrono::DateTime::parse_from_rfc3339(started).is_ok()
    );
    assert_has(
        &rig.log(&run).await,
        &["random_pet.name: Creating...", "Apply complete! Resources: 2 added"],
    );
    let project = rig.project("envs/app").await;
    assert_eq!(
        json!([project["engine"], project["engine_version"]]),
        json!(["embedded", "1.12.6"])
    );

    mr.merge().await;
    mr.summary("Merged").await;
    assert!(rig.locks().await.is_empty());
    assert_eq!(mr.bot_comments().await.len(), 1);
    rig.repo.path()
}

async fn every_command_gets_an_answer_and_prose_gets_none(flavor: Flavor) {
    let rig = Setup::on(flavor).await.start().await;
    let mr = rig.open("app", &[write("app/main.tf", counted("app"))]).await;
    mr.summary("ready to apply").await;

    let prose = mr.say(WRITER, "I would run `sluice apply` after lunch.").await;
    mr.say(WRITER, "plan looks fine").await;
    mr.edit_comment(prose, "sluice apply").await;
    mr.catch_up().await;
    assert_eq!((mr.replies().await, rig.history("plan").await.len()), (vec![], 1));

    assert_has(
        &mr.answer(READER, &format!("@{BOT} help")).await,
        &["`sluice unlock`", "`-p PROJECT`"],
    );
    assert_has(&mr.answer(WRITER, "sluice aply").await, &["Did you mean `sluice apply`?"]);
    assert_has(
        &mr.answer(WRITER, "plan — -target=terraform_data.app").await,
        &["Nothing was run", "long dash"],
    );
    assert_has(
        &mr.answer(WRITER, "plan -p ap").await,
        &["no project `ap`", "Did you mean `sluice plan -p app`?"],
    );
    assert_has(&mr.answer(WRITER, "cancel").await, &["Nothing is running or waiting"]);
    assert_eq!(rig.noted("applied"), "");

    assert_has(
        &mr.command("`sluice apply`\r\n\r\n").await,
        &["Applied 1 project", "`apply` by `writer`"],
    );
    assert_has(&mr.answer(WRITER, "apply").await, &["No selected plan has changes left"]);
    assert_eq!(rig.noted("applied"), "app\n");
}

async fn a_push_supersedes_a_running_plan_and_cancel_stops_one(flavor: Flavor) {
    let rig = Setup::on(flavor).await.start().await;
    let slow = |name| [write("app/main.tf", on_plan(&barrier(name)) + &thing("a", name))];
    let mr = rig.open("app", &slow("first")).await;
    rig.reached("first").await;
    mr.push(&slow("second")).await;
    rig.reached("second").await;
    until("the first plan's script to be ended", async || !is_running(&rig.noted("first.reached")))
        .await;

    assert_has(&mr.command("cancel").await, &["| Cancelled |", "stopped `app`", "`sluice plan`"]);
    until("the second plan's script to be ended", async || {
        !is_running(&rig.noted("second.reached"))
    })
    .await;
    assert_eq!(rig.history("plan").await, ["app superseded", "app cancelled"]);

    rig.release("second");
    assert_has(&mr.command("plan").await, &["ready to apply", "\"second\""]);
}

async fn only_a_change_of_head_target_or_draft_plans_again(flavor: Flavor) {
    let rig = Setup::on(flavor).await.start().await;
    rig.repo.push("release", &[write("notes.md", "x")]).await;
    rig.repo.push("app", &[write("app/main.tf", thing("a", "1"))]).await;
    let mr = rig.follow(rig.repo.open_with("app", "main", true).await);
    assert_has(&mr.status_is("sluice/plan", State::Pending).await, &["Not planned"]);
    assert!(rig.list("runs").await.is_empty());

    mr.mark_ready().await;
    mr.summary("ready to apply").await;
    mr.edit_description("- [x] ticked").await;
    mr.catch_up().await;
    assert_eq!(rig.list("runs").await.len(), 2);

    mr.retarget("release").await;
    assert_has(&mr.summary("1 project planned").await, &["on top of `release`", "only plans"]);
    assert_eq!(rig.history("plan").await.len(), 2);
    assert!(rig.locks().await.is_empty());
}

async fn a_draft_plans_on_request_and_closing_frees_its_locks(flavor: Flavor) {
    let rig = Setup::on(flavor)
        .await
        .rules("repos:\n  - id: '*'\n    apply_requirements: [mergeable]\n")
        .start()
        .await;
    rig.repo.push("app", &[write("app/main.tf", counted("app"))]).await;
    let mr = rig.follow(rig.repo.open_with("app", "main", true).await);
    assert_has(&mr.command("plan").await, &["Draft: a preview of 1 project", "1 to add"]);
    assert!(rig.locks().await.is_empty());
    assert_has(&mr.command("plan --lock").await, &["ready to apply"]);
    assert_has(&mr.answer(WRITER, "apply").await, &["must be `mergeable`", "draft"]);
    assert_eq!(rig.locks().await.len(), 1);

    mr.close().await;
    mr.summary("Closed").await;
    assert!(rig.locks().await.is_empty());
    assert_has(&mr.answer(WRITER, "apply").await, &["no longer open"]);
    assert_eq!(rig.noted("applied"), "");
}

async fn selectors_narrow_a_command_and_arguments_stay_literal(flavor: Flavor) {
    let pets = r#"
        variable "n" { default = "none" }
        resource "terraform_data" "pet" {
          for_each = toset(["x y", "z"])
          input    = "${terraform.workspace} ${var.n}"
        }"#;
    let rig = Setup::on(flavor).await.file("idle/main.tf", pets).start().await;
    let mr =
        rig.open("app", &[write("pets/main.tf", pets), write("db/main.tf", counted("db"))]).await;
    mr.summary("2 projects ready to apply").await;

    let summary = mr
        .command(r#"sluice plan -p pets -- -target='terraform_data.pet["x y"]' -var=n=$(date)"#)
        .await;
    assert_has(&summary, &[r#"terraform_data.pet["x y"]"#, r#""default $(date)""#]);
    assert!(!summary.contains(r#"pet["z"]"#));
    assert_has(
        &mr.command("apply -d pets").await,
        &["not a plan of the code as it stands", "`sluice plan -p pets`"],
    );
    assert_eq!(rig.noted("applied"), "");
    mr.command("apply").await;
    mr.status_is("sluice/apply", State::Pending).await;

    assert_has(&mr.command("plan -d idle -w eu").await, &["| `idle@eu` |", r#""eu none""#]);
    mr.command("apply -w eu").await;
    assert_eq!(rig.history("apply").await, ["pets succeeded", "db succeeded", "idle@eu succeeded"]);
    assert_eq!(
        rig.state("idle@eu").await["resources"][0]["instances"].as_array().unwrap().len(),
        2
    );
    assert!(rig.state("idle").await.is_null());
}

async fn a_config_error_names_file_line_and_fix(flavor: Flavor) {
    let rig = Setup::on(flavor).await.start().await;
    let config =
        |key: &str| write("sluice.yaml", format!("projects:\n  - dir: app\n    {key}: eu\n"));
    let mr = rig.open("app", &[write("app/main.tf", thing("a", "1")), config("worksapce")]).await;
    assert_has(
        &mr.summary("Cannot plan").await,
        &["`sluice.yaml`, line 3", r#"**Fix:** Did you mean "workspace"?"#],
    );
    mr.status_is("sluice/plan", State::Failure).await;
    mr.status_is("sluice/apply", State::Pending).await;

    mr.push(&[config("workspace")]).await;
    assert_has(&mr.summary("ready to apply").await, &["`app@eu`"]);
}

async fn polling_finds_what_no_webhook_told(flavor: Flavor) {
    let mut rig = Setup::on(flavor).await.env("SLUICE_POLL_INTERVAL", "1s").prepare().await;
    rig.repo.push("old", &[write("old/main.tf", counted("old"))]).await;
    let old = rig.repo.open("old").await;
    old.comment(WRITER, "sluice help").await;
    rig.sluice = Some(rig.serve("run", "sluice", rig.port).await);
    let seen =
        "select exists (select from repos where first_seen_at < now() - interval '1 second')";
    until("the repository to be seen", async || {
        sqlx::query_scalar(seen).fetch_one(&rig.db).await.unwrap()
    })
    .await;

    old.push(&[write("old/more.tf", thing("a", "1"))]).await;
    let old = rig.follow(old);
    old.summary("ready to apply").await;
    // A forge with whole seconds cannot show that a comment came after a plan of the same second.
    let aged = "select coalesce(shown_at < now() - interval '2 seconds', false)
                from runs where kind = 'plan' order by id desc limit 1";
    until("the plan to have been shown for a while", async || {
        sqlx::query_scalar(aged).fetch_one(&rig.db).await.unwrap()
    })
    .await;
    assert_has(&old.command("apply").await, &["Applied 1 project"]);
    old.merge().await;
    old.summary("Merged").await;
    assert_eq!(rig.noted("applied"), "old\n");
    assert!(
        old.replies().await.is_empty(),
        "a comment from before Sluice saw the repository is no command"
    );
}
