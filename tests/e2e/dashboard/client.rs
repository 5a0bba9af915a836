//! The commands that talk to a server.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use super::*;
use crate::cli::outcome;

fn command(rig: &Rig, token: &str, line: &str) -> Command {
    let mut command = sluice();
    command
        .args(line.replace("REPO", &rig.repo.path()).split(' '))
        .env("SLUICE_URL", rig.url())
        .env("SLUICE_TOKEN", token);
    command
}

#[tokio::test(flavor = "multi_thread")]
async fn the_commands_list_unlock_freeze_and_work_on_state() {
    let rig = Setup::new().await.start().await;
    let mr = with_history(&rig).await;
    let token = Visitor::signed_in(&rig, ADMIN).await.token("admin", "").await;
    let run = |line: &str, code| {
        let (ended, text) = outcome(&mut command(&rig, &token, line));
        assert_eq!(ended, Some(code), "{line}: {text}");
        text
    };
    let json = |line: &str| serde_json::from_str::<Value>(&run(line, 0)).unwrap();
    assert_has(&run("runs --kind apply -n 1", 0), &["PROJECT", "app", "succeeded", "+1 ~1 -0"]);
    assert_eq!(json("runs --json --repo REPO"), Value::from(rig.list("runs").await));
    assert_has(&run("runs --status done", 1), &["unknown variant `done`"]);
    let applied = format!("{}/runs/{}#log", rig.url(), id(&rig.runs("apply").await[1]));
    assert_has(&run(&format!("logs {applied}"), 0), &["Apply complete"]);
    assert_has(&run(&format!("logs --json {applied}"), 0), &["{\"line\":\"Apply complete"]);

    let (applies, found) = (rig.runs("apply").await, json("find Terraform_Data --json"));
    let [found] = &found.as_array().unwrap()[..] else { panic!("{found}") };
    assert_eq!(
        (&found["created_by"], &found["changed_by"][0]),
        (&applies[0]["id"], &applies[1]["id"])
    );
    let by_id = run(&format!("find {} --repo REPO", &id(found)[..13]), 0);
    assert_has(&by_id, &["app", "terraform_data.a", id(&applies[0])]);
    let state = rig.state("app").await;
    let password = state["resources"][0]["instances"][0]["attributes"]["result"].as_str().unwrap();
    let stored = "select exists (select from resource_terms where strpos(term, lower($1)) > 0)";
    assert!(
        !sqlx::query_scalar::<_, bool>(stored).bind(password).fetch_one(&rig.db).await.unwrap()
    );

    assert_has(&run("locks", 0), &["app", "applied"]);
    assert_has(&run("unlock --repo REPO -p db --reason x", 1), &["no project `db` is locked"]);
    run("unlock --repo REPO -p app --reason abandoned", 0);
    mr.reply("abandoned").await;
    assert_eq!(json("locks --json"), Value::from([""; 0]));

    run("freeze --repo REPO --reason holidays", 0);
    assert_eq!(rig.list("repos").await[0]["freeze"]["reason"], "holidays");
    assert_has(&run("thaw --repo REPO", 0), &["may start again"]);

    assert_eq!(json("state pull --repo REPO -p app"), rig.state("app").await);
    assert_has(&run("state diff 2 --repo REPO -p app", 0), &["first-value", "second-value"]);
    assert_has(
        &run("state restore 1 --current 2 --reason undo --repo REPO -p app", 0),
        &["Restored as version 3"],
    );
    assert_eq!(json("state history --json --repo REPO -p app").as_array().unwrap().len(), 3);
    assert_has(&outcome(&mut command(&rig, "wrong", "runs")).1, &["the token is wrong", "/tokens"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn logs_follow_a_run_until_it_ends_and_exit_as_it_did() {
    let rig = Setup::new().await.start().await;
    let mr = rig
        .open(
            "app",
            &[write(
                "app/main.tf",
                on_apply("a", &format!("echo $((6 * 7)); {}", barrier("apply"))),
            )],
        )
        .await;
    mr.summary("ready to apply").await;
    mr.say(WRITER, "apply").await;
    rig.reached("apply").await;
    let run = rig.runs("apply").await.remove(0);
    let mut follower = command(&rig, ADMIN_TOKEN, &format!("logs -f {}", id(&run)))
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut printed = String::new();
    for line in BufReader::new(follower.stdout.take().unwrap()).lines().map(Result::unwrap) {
        if line.ends_with("(local-exec): 42") {
            assert_eq!(
                outcome(&mut command(&rig, ADMIN_TOKEN, &format!("cancel {}", id(&run)))).0,
                Some(0)
            );
        }
        printed += &(line + "\n");
    }
    assert_eq!((follower.wait().unwrap().code(), printed), (Some(1), rig.log(&run).await));
}

#[test]
fn bash_completes_a_command() {
    let script = outcome(sluice().args(["completions", "bash"])).1;
    let dir = temp_dir();
    std::fs::write(
        dir.path().join("script"),
        script
            + "\nCOMP_WORDS=(sluice fre); COMP_CWORD=1; _sluice sluice fre sluice; echo $COMPREPLY",
    )
    .unwrap();
    assert_eq!(outcome(Command::new("bash").arg(dir.path().join("script"))).1, "freeze\n");
}
