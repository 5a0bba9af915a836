//! People who open merge requests, do what Sluice's comment tells them, and merge.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures::future::join_all;

use crate::harness::*;

pub const COUNT: usize = 6;
/// The scratch file in which applies note what they really do.
pub const LEDGER: &str = "ledger";
/// While this scratch file exists, no apply ends.
pub const HOLD: &str = "hold";
pub const PROJECTS: [&str; 9] =
    ["prod/a", "prod/b", "dev/a", "dev/b", "dev/c", "dev/d", "dev/e", "dev/f", "prod/c"];
/// Before they give a command again that has changed nothing.
const PATIENCE: Duration = Duration::from_secs(40);

pub fn projects() -> impl Iterator<Item = (String, String)> {
    PROJECTS.iter().map(|project| (format!("{project}/main.tf"), "terraform {}\n".to_owned()))
}

/// The kernel tells of an overlap, through locks that end with their process. An apply runs in a
/// directory that is named after its plan.
fn resource(project: &str, name: &str) -> String {
    let note = |words: &str| format!("echo {words} >> \"$SCRATCH/{LEDGER}\"");
    let alone = |file: u8, lock: &str, clash: &str| {
        format!(
            "exec {file}> \"$SCRATCH/{lock}.lock\"; flock -n {file} || {}",
            note(&format!("{clash} {project} {name} $plan"))
        )
    };
    let script = [
        "plan=$(pwd | sed 's,.*/runs/,,; s,/.*,,')".to_owned(),
        note(&format!("start {project} {name} $plan")),
        alone(8, &project.replace('/', "-"), "state-clash"),
        if project.starts_with("prod") {
            alone(9, "production", "production-clash")
        } else {
            String::new()
        },
        format!("while [ -e \"$SCRATCH/{HOLD}\" ]; do sleep 0.2; done; sleep 2"),
        note(&format!("end {project} {name} $plan")),
    ];
    on_apply(name, &script.join("\n"))
}

#[derive(Clone)]
pub struct Change {
    pub mr: TestMr,
    pub resource: String,
    pub projects: Vec<&'static str>,
    /// Each comment's id and text.
    pub commands: Vec<(u64, &'static str)>,
}

pub struct People<'a> {
    rig: &'a Rig,
    seed: u64,
    pub changes: RefCell<Vec<Change>>,
}

impl<'a> People<'a> {
    pub fn new(rig: &'a Rig, seed: u64) -> Self {
        std::fs::write(rig.scratch.join(HOLD), "").unwrap();
        Self { rig, seed, changes: RefCell::default() }
    }

    /// Each then finishes the merge request that they have open.
    pub async fn work_until(&self, is_over: &Cell<bool>) {
        let person = async |who: usize| {
            let mut rng = Rng::with_seed(self.seed * 100 + who as u64);
            let mut projects = vec![PROJECTS[who]];
            for round in 0.. {
                self.see_through(format!("by_{who}_{round}"), projects, &mut rng).await;
                projects =
                    (0..rng.usize(1..=2)).map(|_| PROJECTS[rng.usize(..PROJECTS.len())]).collect();
                projects.dedup();
                if is_over.get() {
                    break;
                }
            }
        };
        join_all((0..COUNT).map(person)).await;
    }

    async fn see_through(&self, name: String, projects: Vec<&'static str>, rng: &mut Rng) {
        let file = |project: &&str| write(format!("{project}/{name}.tf"), resource(project, &name));
        let edits = Vec::from_iter(projects.iter().map(file));
        let mr = self.rig.open(&name, &edits).await;
        let index = self.changes.borrow().len();
        self.changes.borrow_mut().push(Change {
            mr: (*mr).clone(),
            resource: name,
            projects,
            commands: Vec::new(),
        });
        let say = async |user, command| {
            let id = mr.comment(user, command).await;
            self.changes.borrow_mut()[index].commands.push((id, command));
        };
        let mut last = (String::new(), Instant::now());
        while mr.status("sluice/apply").await.is_none_or(|it| it.state != State::Success) {
            tokio::time::sleep(Duration::from_millis(rng.u64(500..1_500))).await;
            let board = board_of(&mr).await;
            let command =
                next_command(&board).filter(|_| board != last.0 || last.1.elapsed() > PATIENCE);
            if let Some(command) = command {
                last = (board, Instant::now());
                say(WRITER, command).await;
            }
            match rng.u8(..100) {
                0 | 1 => say(WRITER, "sluice help").await,
                // An impatient one, who asks twice or too soon.
                2 | 3 => say(WRITER, "apply").await,
                _ => {}
            }
        }
        // An interrupted apply that had in fact finished leaves nothing to apply, and the line stopped.
        if self.has_stopped_the_line(mr.number).await {
            say(ADMIN, "unlock").await;
        }
        mr.merge().await;
    }

    async fn has_stopped_the_line(&self, number: u64) -> bool {
        let stops =
            "select exists (select from production_lines, json_array_elements(line -> 'stops') stop
                     where stop ->> 'number' = $1)";
        eventually("Postgres", async || {
            sqlx::query_scalar(stops)
                .bind(number.to_string())
                .fetch_one(&self.rig.db)
                .await
                .map_err(|it| it.to_string())
        })
        .await
    }
}

async fn board_of(mr: &TestMr) -> String {
    let boards =
        mr.bot_comments().await.into_iter().filter(|it| it.body.starts_with("<!-- sluice:board"));
    boards.map(|it| it.body).collect()
}

fn next_command(board: &str) -> Option<&'static str> {
    let next = board.split_once("**Next:**")?.1.split("\n\n").next()?;
    [("`sluice plan", "plan"), ("`sluice apply", "apply")]
        .into_iter()
        .find(|it| next.contains(it.0))
        .map(|it| it.1)
}
