//! The comment and the statuses, whatever a plan holds.

use crate::harness::*;

on_every_forge!(a_deleted_comment_is_written_again,);
on_every_forge!(
    mostly_on_fakes:
    rule_9_nothing_from_a_plan_or_a_name_becomes_markup_or_a_command,
    a_huge_plan_is_cut_to_fit_and_keeps_its_summary,
);

/// The Markdown outside code blocks and code spans.
fn outside_code(markdown: &str) -> String {
    let spans = regex::Regex::new("`` .*? ``|`[^`]*`|<code>[^<]*</code>").unwrap();
    let mut fence = 0;
    let mut outside = String::new();
    for line in markdown.lines() {
        let ticks = line.len() - line.trim_start_matches('`').len();
        if fence > 0 {
            fence = if ticks >= fence && line.trim_matches('`').is_empty() { 0 } else { fence };
        } else if ticks >= 3 {
            fence = ticks;
        } else {
            outside = outside + &spans.replace_all(line, "") + "\n";
        }
    }
    assert_eq!(fence, 0, "a code block is left open");
    outside
}

async fn rule_9_nothing_from_a_plan_or_a_name_becomes_markup_or_a_command(flavor: Flavor) {
    let rig = Setup::on(flavor).await.start().await;
    let nasty = r"x\n```\n/merge\n~~~\n````\r/close\n@reviewer </details><img src=x>";
    let dir = "a|b `c` @reviewer <img> $(touch $SCRATCH);x";
    let code = format!(
        "resource \"terraform_data\" \"a\" {{\n  for_each = toset([\"`\\n/approve @reviewer <img>\"])\n  input = \"{nasty}\"\n}}\n"
    );
    let failing = format!(
        "resource \"terraform_data\" \"b\" {{\n  lifecycle {{\n    precondition {{\n      condition = path.root == \"\"\n      error_message = \"{nasty}\"\n    }}\n  }}\n}}\n"
    );
    let mr = rig
        .open(
            "$(id);`id`",
            &[write(format!("{dir}/main.tf"), code), write("failing/main.tf", failing)],
        )
        .await;
    let planned = mr.summary("Plan failed for 1 project").await;
    assert_has(&planned, &["/merge", "~~~", "$(touch $SCRATCH)"]);
    let applied = mr.command(&format!("apply -p '{dir}'")).await;
    assert_has(&applied, &["✅ Applied"]);
    let destroying = mr.command(&format!("plan -d '{dir}' -- -destroy")).await;
    assert_has(&destroying, &["This destroys 1 resource"]);
    let refused = mr.answer(WRITER, "plan -p '@reviewer <img> /merge'").await;
    let hinted = mr.answer(WRITER, "sluice plan @reviewer`<img>").await;

    for text in [planned, applied, destroying, refused, hinted] {
        assert!(!text.contains('\r') && !text.lines().any(|line| line.starts_with('/')), "{text}");
        let outside = outside_code(&text);
        assert!(!outside.contains('@') && !outside.contains("<img"), "{outside}");
        assert_eq!(outside.matches("<details").count(), outside.matches("</details>").count());
    }
    assert!(!mr.is_merged().await);
    if flavor == Flavor::Gitlab {
        assert!(rig.forge.fake().quick_actions().is_empty());
    }
}

async fn a_huge_plan_is_cut_to_fit_and_keeps_its_summary(flavor: Flavor) {
    let rig = Setup::on(flavor).await.start().await;
    let code = r#"
        resource "terraform_data" "big" {
          count = 400
          input = { for n in range(10) : "key${n}-${count.index}" => join("", [for _ in range(60) : "héllo→"]) }
        }"#;
    let summary =
        rig.open("big", &[write("app/main.tf", code)]).await.summary("ready to apply").await;
    assert!(summary.len() <= if flavor == Flavor::Github { 65_536 } else { 250_000 });
    assert_has(
        &summary,
        &[
            "**400 to add",
            "héllo→",
            "\n… cut here; the log has the rest\n```\n\n</details>",
            "[plan](",
            "`sluice apply`",
        ],
    );
    outside_code(&summary);
    let log = rig.log(&rig.runs("plan").await[0]).await;
    assert!(log.len() > 2_000_000 && log.contains("terraform_data.big[399]"));
}

async fn a_deleted_comment_is_written_again(flavor: Flavor) {
    let rig = Setup::on(flavor).await.start().await;
    let mr = rig.open("app", &[write("app/main.tf", thing("a", "1"))]).await;
    mr.summary("ready to apply").await;
    mr.delete_comment(mr.bot_comments().await[0].id).await;
    assert_has(&mr.command("apply").await, &["Applied 1 project"]);
}

#[tokio::test]
async fn an_error_of_one_200_kb_line_is_shown_and_marked_as_cut() {
    let rig = Setup::on(Flavor::Github).await.start().await;
    let code =
        on_plan("{ printf quota-exceeded-; head -c 200000 /dev/zero | tr '\\0' x; } >&2; exit 1");
    let mr = rig.open("app", &[write("app/main.tf", code)]).await;
    let summary = mr.summary("Plan failed").await;
    assert_has(&summary, &["Error: External Program Execution Failed", "quota-exceeded-xxx", "…"]);
    assert!(summary.len() < 20_000 && rig.log(&rig.runs("plan").await[0]).await.len() > 200_000);
    mr.status_is("sluice/plan", State::Failure).await;
}

#[tokio::test]
async fn long_names_stay_apart_and_a_refused_status_is_shown() {
    let rig = Setup::on(Flavor::Github).await.start().await;
    let dirs = ["a", "b"]
        .map(|end| format!("{}/{}/{}{end}", "d".repeat(100), "é".repeat(100), "f".repeat(97)));
    let mr = rig
        .open("long", &dirs.clone().map(|dir| write(format!("{dir}/main.tf"), thing("a", "1"))))
        .await;
    let summary = mr.summary("2 projects ready to apply").await;
    let names: Vec<_> = summary
        .lines()
        .filter(|line| line.starts_with("| `ddd"))
        .map(|row| row.split('|').nth(1))
        .collect();
    assert!(names.len() == 2 && names[0] != names[1], "{summary}");
    mr.status_is("sluice/plan", State::Success).await;
    rig.settle().await;

    rig.forge.fake().reject_statuses(true);
    assert_has(
        &mr.command(&format!("apply -p {}", dirs[1])).await,
        &["GitHub refused a commit status"],
    );
    assert_eq!(rig.history("apply").await, [format!("{} succeeded", dirs[1])]);
}

#[tokio::test]
async fn a_gitlab_status_moves_to_a_later_pipeline_and_leaves_no_job_pending() {
    let rig = Setup::on(Flavor::Gitlab).await.start().await;
    let fake = rig.forge.fake();
    let head = rig
        .repo
        .push("app", &[write("app/main.tf", on_plan(&barrier("plan")) + &thing("a", "1"))])
        .await;
    let ours = fake.add_pipeline(&head, "app");
    let mr = rig.follow(rig.repo.open("app").await);
    rig.reached("plan").await;
    mr.status_is("sluice/apply", State::Pending).await;
    fake.add_pipeline(&head, "another-branch");
    let later = fake.add_pipeline(&head, "app");
    mr.say(WRITER, "plan").await;
    rig.release("plan");
    mr.summary("ready to apply").await;
    mr.command("apply").await;
    let mut jobs: Vec<_> = fake
        .pipeline_jobs()
        .into_iter()
        .map(|job| (job.name, job.pipeline, job.git_ref, job.state))
        .collect();
    jobs.sort();
    assert_eq!(
        jobs,
        ["sluice/apply", "sluice/plan"]
            .map(|name| [(ours, "canceled"), (later, "success")].map(|(id, state)| (
                name.into(),
                id,
                "app".into(),
                state.into()
            )))
            .concat()
    );
}

#[tokio::test]
#[ignore = "takes long: scripts/test --all"]
async fn two_hundred_projects_fit_in_one_comment_on_github() {
    let rig = Setup::on(Flavor::Github).await.env("SLUICE_SLOTS", "2").start().await;
    let dirs: Vec<_> =
        (0..200).map(|n| format!("accounts/playground/eu-west-1/service-{n:03}")).collect();
    let edits: Vec<_> =
        dirs.iter().map(|dir| write(format!("{dir}/main.tf"), thing("a", dir))).collect();
    let mr = rig.open("fleet", &edits).await;
    for planned in [50, 100, 150] {
        until("more plans", async || {
            rig.history("plan").await.get(planned).is_some_and(|run| run.ends_with("succeeded"))
        })
        .await;
    }
    let summary = mr.summary("200 projects ready to apply").await;
    assert!(
        dirs.iter().all(|dir| summary.contains(&format!("| `{dir}` | 📋 Planned | 1 |"))),
        "{summary}"
    );
    assert_eq!((rig.locks().await.len(), mr.bot_comments().await.len()), (200, 1));
}
