//! The layout and the limits of the summary comment.

use sluice_model::rules::Requirement;
use sluice_model::run::Failure;

use super::*;

fn failed(output: &str) -> Outcome {
    Outcome::Failed(Failure { output: output.to_owned(), ..Failure::default() })
}

#[test]
fn the_comment_reads_from_the_verdict_down_to_the_diffs() {
    let mut scenario = Scenario::open();
    let mut guarded = found("prod/db");
    guarded.project_rules.requirements.insert(Requirement::Approved);
    scenario.end_all(RunKind::Discover, |_| {
        discovered(vec![found("dev/app"), found("dev/dns"), found("prod/app"), guarded.clone()])
    });
    scenario.end_all(RunKind::Plan, |project| match project {
        "dev/app" => planned(2, 0, 1),
        "dev/dns" => planned(0, 0, 0),
        "prod/app" => failed("Error: Unsupported argument"),
        _ => planned(1, 1, 1),
    });
    let comment = scenario.comment();
    let order = ["### ❌ Plan failed", "This destroys", "| Project |", "**Next:**", "<details"];
    assert!(order.map(|part| comment.find(part).unwrap()).is_sorted());
}

fn fleet(
    projects: usize,
    name_length: usize,
    outcome: impl Fn(&str) -> Outcome,
) -> (Vec<String>, String) {
    let names: Vec<_> =
        (0..projects).map(|n| format!("envs/production/{n:0>name_length$}")).collect();
    let mut scenario = Scenario::without_snapshot();
    scenario.discover(&names.iter().map(String::as_str).collect::<Vec<_>>());
    scenario.end_all(RunKind::Plan, outcome);
    let comment = scenario.comment();
    assert!(comment.len() <= ForgeKind::Github.comment_limit(), "{} bytes", comment.len());
    assert_eq!(comment.matches("<details").count(), comment.matches("</details>").count());
    assert_eq!(comment.lines().filter(|line| line.starts_with("```")).count() % 2, 0);
    assert!(comment.contains("**Next:**") && comment.ends_with("</sub>\n"));
    (names, comment)
}

#[test]
fn two_hundred_projects_each_keep_their_row_and_the_one_that_destroys_its_diff() {
    let (names, comment) =
        fleet(
            200,
            30,
            |name| {
                if name.ends_with("199") { planned(0, 1, 30) } else { planned(20, 0, 30) }
            },
        );
    assert!(names.iter().all(|name| comment.contains(&format!("| `{name}` | 📋 Planned |"))));
    assert_eq!(comment.matches("[plan](").count(), 200);
    assert!(comment.contains("**3980 to add, 0 to change, 1 to destroy**"));
    assert!(comment.contains("199` is destroyed") && comment.contains("199</code>: 0 to add"));
}

#[test]
fn the_most_projects_with_the_worst_news_still_fit() {
    let (_, comment) = fleet(5000, 300, |name| match name.ends_with('7') {
        true => failed(&format!("{name}{}", "`".repeat(12_000))),
        false => planned(0, 3, 1),
    });
    assert!(
        comment.contains("Plan failed for 500 projects")
            && comment.contains("This destroys 13500 resources")
    );
}
