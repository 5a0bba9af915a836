//! The embedded engine in Sluice: who gets it, the switch to it, and the cross-check.

use crate::harness::*;

const EMBEDDED: &str = "Sluice engine 1.12.6";
const PET: &str = "resource \"random_pet\" \"name\" {}\n";

/// Its value tells who planned it. Only the embedded engine's runs are told of its cache.
fn telltale() -> String {
    "data \"external\" \"who\" {\n  program = [\"sh\", \"-c\", \"echo '{\\\"cache\\\": \\\"'$SLUICE_ENGINE_CACHE'\\\"}'\"]\n}\n\
     resource \"terraform_data\" \"a\" {\n  input = data.external.who.result.cache\n}\n\
     resource \"terraform_data\" \"b\" {\n  count = data.external.who.result.cache == \"\" ? 1 : 0\n}\n"
        .to_owned()
}

#[tokio::test]
async fn a_new_project_gets_it_unless_it_needs_what_only_opentofu_has() {
    let rig = Setup::new().await.start().await;
    let remote = "resource \"terraform_data\" \"remote\" {\n  provisioner \"remote-exec\" { inline = [\"true\"] }\n  count = 0\n}\n\
        resource \"terraform_data\" \"made\" {}\n";
    let edits = [write("plain/main.tf", PET), write("remote/main.tf", remote)];
    rig.roll_out("first", &edits).await;
    assert_eq!(
        [&rig.project("plain").await["engine"], &rig.project("remote").await["engine"]],
        ["embedded", "opentofu"]
    );
    assert_has(
        &rig.all_logs().await,
        &["$ sluice engine apply", "+ random_pet.name will be created", "Plan: 1 to add"],
    );
    assert!(rig.runs("cross-check").await.is_empty());
    let cached = walkdir::WalkDir::new(rig.dir.path()).into_iter().flatten();
    assert_eq!(
        cached.filter(|it| it.path().parent().unwrap().ends_with("cache/engine/schemas")).count(),
        1
    );

    let mr = rig.open("later", &[write("plain/remote.tf", remote)]).await;
    assert_has(
        &mr.summary("Plan failed").await,
        &["remote.tf line 2", "remote-exec", "`engine: opentofu`"],
    );
}

#[tokio::test]
async fn a_project_switches_to_it_from_opentofu_and_back() {
    let moto = Moto::start().await;
    let copy = WorkingCopy::with(&moto);
    copy.write("own/main.tf", moto.backend("own") + PET);
    copy.write("managed/main.tf", PET);
    copy.write(".opentofu-version", "1.11.5\n");
    let rig = moto.setup().await.start().await;
    rig.roll_out(
        "first",
        &Vec::from_iter(copy.files().iter().map(|(path, text)| write(path, text))),
    )
    .await;
    let all_ids =
        async || [ids(&moto.state("own.tfstate").await), ids(&rig.state("managed").await)];
    let before = all_ids().await;

    let routes = [
        ("embedded", format!("OpenTofu 1.11.5 to {EMBEDDED}")),
        ("opentofu", format!("{EMBEDDED} to OpenTofu 1.11.5")),
    ];
    for (engine, route) in routes {
        let mr = rig.open(engine, &copy.switch(&["--to", &format!("{engine}@1.11.5")])).await;
        assert_has(&mr.summary("ready to switch").await, &[&route]);
        assert_has(&mr.command("apply").await, &["Switched and verified 2 projects"]);
        if engine == "embedded" {
            assert_has(&mr.command("rollback").await, &["Rolled back 2 projects"]);
            assert_has(&mr.command("plan").await, &["ready to switch"]);
            assert_has(&mr.command("apply").await, &["Switched and verified 2 projects"]);
        }
        mr.merge().await;
        mr.summary("Merged").await;
        assert_eq!(
            [&rig.project("own").await["engine"], &rig.project("managed").await["engine"]],
            [engine; 2]
        );
        assert_eq!(all_ids().await, before);
    }
}

#[tokio::test]
async fn a_production_plan_is_posted_at_once_and_applied_only_when_opentofu_agrees() {
    let rig = Setup::new().await.start().await;
    let only_opentofu_waits =
        format!("[ -n \"$SLUICE_ENGINE_CACHE\" ] || {{ {}; }}", barrier("check"));
    let mr = rig
        .open("first", &[write("prod/app/main.tf", on_plan(&only_opentofu_waits) + &counted("a"))])
        .await;
    assert_has(&mr.summary("OpenTofu is cross-checking").await, &["1 to add", EMBEDDED]);
    rig.reached("check").await;
    mr.say(WRITER, "apply").await;
    mr.summary("Queued to apply").await;
    assert_eq!(rig.noted("applied"), "");
    rig.release("check");
    mr.summary("✅ Applied").await;
    assert_eq!(rig.noted("applied"), "a\n");
    assert_eq!(rig.runs("cross-check").await[0]["status"], "succeeded");
}

#[tokio::test]
async fn a_disagreement_is_shown_and_blocks_the_apply_until_the_default_branch_waives_it() {
    let rig = Setup::new().await.start().await;
    let waiver = || write("sluice.yaml", "projects:\n  - dir: prod/*\n    cross_check: false\n");
    let mr = rig.open("first", &[write("prod/app/main.tf", telltale()), waiver()]).await;
    assert_has(
        &mr.summary("not confirmed by OpenTofu").await,
        &[
            "**OpenTofu 1.11.5 disagrees with the plan of `prod/app`**",
            "`terraform_data.a`: both plan `create`, but differ in `input`",
            "`terraform_data.b[0]`: the embedded engine plans `no-op`, and OpenTofu `create`",
            "❌ OpenTofu does not confirm a plan",
            "`cross_check`: false takes effect after the merge",
        ],
    );
    mr.status_is("sluice/plan", State::Failure).await;
    assert_has(&mr.answer(WRITER, "apply").await, &["OpenTofu does not confirm its plan"]);
    assert!(rig.runs("apply").await.is_empty());

    let rig = Setup::new()
        .await
        .file("sluice.yaml", "projects:\n  - dir: prod/*\n    cross_check: false\n")
        .start()
        .await;
    rig.roll_out("first", &[write("prod/app/main.tf", telltale())]).await;
    assert!(rig.runs("cross-check").await.is_empty());
}

#[tokio::test]
async fn the_cross_check_refreshes_nothing_and_a_timestamp_is_no_disagreement() {
    let config = "projects:\n  - {dir: prod/app, workspace: blue}\n";
    let rig =
        Setup::new().await.file("sluice.yaml", config).file("prod/app/main.tf", "").start().await;
    let file = rig.scratch.join("file");
    let code = |name: &str| {
        format!(
            "terraform {{\n  backend \"local\" {{\n    workspace_dir = {:?}\n  }}\n}}\n\
             resource \"local_file\" \"a\" {{\n  filename = {file:?}\n  content  = \"text\"\n}}\n\
             resource \"random_pet\" \"{name}\" {{}}\n",
            rig.scratch.join("workspaces")
        )
    };
    rig.roll_out("first", &[write("prod/app/main.tf", code("old"))]).await;
    let mr = rig.open("second", &[write("prod/app/main.tf", code("old") + "# A comment\n")]).await;
    mr.summary("No changes, OpenTofu agrees").await;

    std::fs::remove_file(&file).unwrap();
    let more = "moved {\n  from = random_pet.old\n  to   = random_pet.new\n}\n\
        resource \"terraform_data\" \"stamp\" {\n  input = { at = plantimestamp() }\n}\n";
    mr.push(&[write("prod/app/main.tf", code("new") + more + &on_plan("sleep 1"))]).await;
    assert_has(&mr.summary("OpenTofu agrees").await, &["2 to add", "1 to move"]);
    let log = rig.log(rig.runs("cross-check").await.last().unwrap()).await;
    assert_has(&log, &["-refresh=false", "differs between any two plans: terraform_data.stamp"]);
    assert!(!log.contains("Refreshing state"), "{log}");
}
