//! Who may apply what, and when.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::harness::*;

on_every_forge!(mostly_on_fakes: a_teams_week);

const CONFIG: &str = "stages:
  - dev
  - name: prod
    approvals: {count: 2}
projects:
  - dir: dev/*
  - dir: prod/*
  - dir: prod/db
    apply_by: {teams: [infra]}
";

async fn approve_twice(mr: &Mr<'_>) {
    mr.approve(REVIEWER).await;
    mr.approve(ADMIN).await;
}

async fn a_teams_week(flavor: Flavor) {
    let dirs = ["dev/app", "prod/app", "prod/db", "prod/dns"];
    let setup = Setup::on(flavor).await.file("sluice.yaml", CONFIG);
    let rig =
        setup.files(dirs.map(|dir| (format!("{dir}/main.tf"), "\n".to_owned()))).start().await;
    rig.repo.add_team().await;

    // Dev goes first. Production needs two approvals, and only the database's owners apply it.
    let edits = [write("dev/app/main.tf", counted("dev")), write("prod/db/main.tf", counted("db"))];
    let db = rig.open("db", &edits).await;
    assert_has(
        &db.summary("still needs 2 approvals").await,
        &[
            "2 projects ready to apply",
            "`sluice apply --stage dev`",
            "The apply of `prod/db` is only for the team `infra`.",
        ],
    );
    db.command("apply --stage dev").await;
    db.approve(ADMIN).await;
    assert_has(
        &db.answer(WRITER, "apply").await,
        &["and not `writer`", "still needs 1 approval, besides that of `maintainer`"],
    );
    db.approve(REVIEWER).await;
    db.say(REVIEWER, "apply").await;
    db.summary("✅ Applied 2 projects").await;
    assert_has(
        &db.answer(WRITER, "unlock").await,
        &["What was applied to `prod/db` is not merged"],
    );

    // An apply is accepted, and a freeze holds it. A hotfix passes that freeze alone.
    let slow = on_apply("slow", &barrier("slow"));
    let routine = rig
        .open(
            "routine",
            &[write("dev/slow/main.tf", slow), write("prod/app/main.tf", counted("routine"))],
        )
        .await;
    let hotfix = rig.open("hotfix", &[write("prod/dns/main.tf", counted("hotfix"))]).await;
    for mr in [&routine, &hotfix] {
        mr.summary("ready to apply").await;
        approve_twice(mr).await;
    }
    rig.settle().await;
    routine.say(WRITER, "apply").await;
    rig.reached("slow").await;
    routine.say(ADMIN, "sluice freeze --stage prod --until 3d --reason the sale").await;
    rig.release("slow");
    routine.summary("Waiting for a thaw").await;
    assert_has(
        &hotfix.answer(WRITER, "apply").await,
        &["the stage `prod` are frozen", "--emergency"],
    );
    assert_has(
        &hotfix.answer(ADMIN, "apply --emergency --reason DNS is down").await,
        &["has declared an emergency"],
    );
    hotfix.summary("✅ Applied 1 project").await;
    rig.settle().await;
    assert_eq!(rig.noted("applied"), "dev\ndb\nhotfix\n");
    let audit = rig.list("audit").await;
    assert!(audit.iter().any(|it| it["action"] == "emergency" && it["reason"] == "DNS is down"));

    // The freeze ends by itself.
    routine.say(ADMIN, "sluice freeze --stage prod --until 1s").await;
    routine.summary("✅ Applied 2 projects").await;
    assert_eq!(rig.list("repos").await[0]["stage_freezes"], serde_json::json!([]));

    // A direct push is found. Its plan needs two approvals too, which are given on the dashboard.
    hotfix.merge().await;
    hotfix.summary("Merged").await;
    rig.repo.push("main", &[write("prod/dns/more.tf", counted("pushed"))]).await;
    rig.checks_are(&["prod/dns pending"]).await;
    let writer = Visitor::signed_in(&rig, WRITER).await;
    assert_has(&writer.page("/").await, &["Not applied", "prod/dns"]);
    let plan = writer.plan_default_branch(&rig, "prod/dns").await;
    assert_has(
        &writer.press("approve", &plan).await.unwrap_err(),
        &["another writer must approve"],
    );
    for user in [REVIEWER, ADMIN] {
        assert_has(&writer.press("apply", &plan).await.unwrap_err(), &["its plan still needs"]);
        Visitor::signed_in(&rig, user).await.press("approve", &plan).await.unwrap();
    }
    writer.press("apply", &plan).await.unwrap();
    rig.checks_are(&[]).await;
    rig.settle().await;
    assert_eq!(rig.noted("applied"), "dev\ndb\nhotfix\nroutine\npushed\n");
    assert_eq!(rig.history("drift").await, ["prod/dns succeeded"]);

    let typos = CONFIG.replace("{teams: [infra]}", "{users: [nobody-here], teams: [infar]}");
    let config = rig.open("config", &[write("sluice.yaml", typos)]).await;
    assert_has(
        &config.summary("Cannot plan").await,
        &["`sluice.yaml`, line 9: there is no user `nobody-here`", "cannot read the team `infar`"],
    );
}

#[tokio::test]
async fn rule_6_code_owners_come_from_the_default_branch_and_each_team_is_read_once() {
    let config = "projects: [{dir: 'db/*', approvals: {codeowners: true}}]";
    let setup = Setup::on(Flavor::Github).await.file("sluice.yaml", config);
    let setup = setup.file(".github/CODEOWNERS", "/db/ @acme/infra\n").file("db/a/main.tf", "\n");
    let rig = setup.start().await;
    let mut edits =
        ["a", "b", "c"].map(|name| write(format!("db/{name}/main.tf"), counted(name))).to_vec();
    edits.push(write(".github/CODEOWNERS", "/db/ @maintainer\n"));
    let mr = rig.open("change", &edits).await;
    mr.summary("3 projects ready to apply").await;
    mr.approve(ADMIN).await;
    // The approval makes Sluice read the team too, to keep the comment up to date.
    rig.settle().await;
    let lists = Arc::new(AtomicUsize::new(0));
    let counter = lists.clone();
    rig.forge.fake().intercept(move |call| {
        counter.fetch_add(call.contains("/teams/").into(), Ordering::Relaxed);
        None
    });
    assert_has(
        &mr.answer(WRITER, "apply").await,
        &[
            "`db/a`, `db/b`, `db/c`",
            "1 approval from the team `acme/infra` (`.github/CODEOWNERS`, line 1)",
        ],
    );
    assert_eq!(lists.load(Ordering::Relaxed), 1);
    mr.approve(REVIEWER).await;
    mr.command("apply -p db/b").await;
    assert_eq!(rig.noted("applied"), "b\n");
}

#[tokio::test]
async fn rule_7_team_authz_is_asked_about_each_command_and_each_project() {
    let dir = temp_dir();
    let script = dir.path().join("authz.sh");
    let text = r#"echo "$CHECK_TYPE $USER_NAME $PROJECT_NAME $*" >> "$(dirname "$0")/asked"
        case "$2 $PROJECT_NAME $*" in
          "cancel "* | "plan vault "*) echo "the token is s3cret" ;;
          "apply prod "*"acme/Infra Team"*) echo PASS ;;
          "apply prod "*) echo pass; exit 1 ;;
          *) echo pass ;;
        esac"#;
    std::fs::write(&script, text).unwrap();
    let rules = format!("team_authz: {{command: 'sh {}', args: [first]}}", script.display());
    let config = "projects: [{dir: a, name: prod}, {dir: b, name: vault}]";
    let setup = Setup::on(Flavor::Github).await.rules(&rules).file("sluice.yaml", config);
    let rig = setup.file("a/main.tf", "\n").file("b/main.tf", "\n").start().await;
    let edits = [
        write("sluice.yaml", config.replace("prod", "dev")),
        write("a/main.tf", counted("a")),
        write("b/main.tf", counted("b")),
    ];
    let mr = rig.open("renamed", &edits).await;
    mr.summary("does not let `writer` `plan` it").await;
    rig.settle().await;
    let refused = mr.answer(WRITER, "cancel").await;
    assert!(refused.contains("does not let `writer` `cancel`") && !refused.contains("s3cret"));
    assert_has(&mr.answer(WRITER, "apply -p dev").await, &["does not let `writer` `apply` it"]);
    mr.say(REVIEWER, "apply -p dev").await;
    rig.settle().await;
    assert_eq!(rig.noted("applied"), "a\n");
    assert_has(
        &std::fs::read_to_string(dir.path().join("asked")).unwrap(),
        &["pre_flight reviewer dev first apply acme/infra acme/Infra Team acme/infra\n"],
    );
}

#[tokio::test]
async fn a_policy_knows_the_project_and_judges_who_applies_and_who_has_approved() {
    let dir = temp_dir();
    let rego = r#"package main
        warn contains sprintf("%s of %s in %s by %s", [c.command, c.project, c.stage, c.author]) if c := data.sluice
        deny contains "whoever applies must have approved" if {
            data.sluice.command == "apply"
            not data.sluice.commander in data.sluice.approvers
        }"#;
    std::fs::write(dir.path().join("people.rego"), rego).unwrap();
    let rules =
        format!("policies: {{policy_sets: [{{name: people, path: {}}}]}}", dir.path().display());
    let conftest = tools().join("policy/bin").display().to_string();
    let setup = Setup::new().await.env("SLUICE_ENGINE_PATH", conftest);
    let rig = setup.rules(&rules).file("prod/db/main.tf", "\n").start().await;
    let edits = [
        write("sluice.yaml", "projects: [{dir: prod/db, name: dev}]"),
        write("prod/db/main.tf", counted("db")),
    ];
    let mr = rig.open("change", &edits).await;
    assert_has(&mr.summary("ready to apply").await, &["WARN plan of prod/db in prod by writer"]);
    mr.approve(REVIEWER).await;
    assert_has(
        &mr.answer(WRITER, "apply").await,
        &["refuses the apply: whoever applies must have approved"],
    );
    mr.say(REVIEWER, "apply").await;
    mr.summary("✅ Applied").await;
    assert_eq!(rig.history("apply").await.len(), 2);
}
