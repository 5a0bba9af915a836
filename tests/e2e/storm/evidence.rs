//! What a storm has left: on the forge, in the database, and in the world.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use sluice_model::Time;

use super::cluster::Cluster;
use super::people::{Change, LEDGER, PROJECTS, People};
use crate::harness::*;

#[derive(Clone, Default)]
pub struct Evidence {
    pub merge_requests: Vec<MergeRequest>,
    pub deeds: Vec<Deed>,
    /// In the order in which they began.
    pub applies: Vec<Apply>,
    pub states: BTreeMap<String, History>,
    pub longest_silence: Duration,
    /// Locks, events, messages and runs that are still there.
    pub left_over: i64,
}

#[derive(Clone, Default)]
pub struct MergeRequest {
    pub number: u64,
    pub resource: String,
    pub projects: Vec<String>,
    pub commands: Vec<Command>,
    pub boards: Vec<String>,
    pub replies: usize,
}

#[derive(Clone)]
pub struct Command {
    pub id: u64,
    pub is_decided: bool,
    pub has_reaction: bool,
}

/// A line of the ledger.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deed {
    pub what: String,
    pub project: String,
    pub resource: String,
    pub plan: String,
}

#[derive(Clone, Debug, sqlx::FromRow)]
pub struct Apply {
    pub project: String,
    pub plan: String,
    pub status: String,
    pub begun_at: Time,
    pub finished_at: Time,
}

#[derive(Clone, Default)]
pub struct History {
    pub versions: Vec<Version>,
    pub current: Objects,
}

/// The id of each resource that is whole, by its name.
pub type Objects = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Version {
    pub number: i32,
    /// `None` if it does not open.
    pub objects: Option<Objects>,
}

impl Deed {
    pub fn parse(line: &str) -> Option<Self> {
        let [what, project, resource, plan] =
            Vec::from_iter(line.split(' ').map(str::to_owned)).try_into().ok()?;
        Some(Self { what, project, resource, plan })
    }
}

impl Evidence {
    pub fn summary(&self) -> String {
        let commands: usize = self.merge_requests.iter().map(|it| it.commands.len()).sum();
        let interrupted = self.applies.iter().filter(|it| it.status == "interrupted").count();
        format!(
            "{} merge requests, {commands} commands, {} applies, {interrupted} interrupted; longest silence {:.1?}",
            self.merge_requests.len(),
            self.applies.len(),
            self.longest_silence
        )
    }
}

pub async fn gather(cluster: &Cluster, people: &People<'_>) -> Evidence {
    let rig = &cluster.rig;
    let applies = "select project, task -> 'apply' ->> 'plan' as plan, status, begun_at, coalesce(finished_at, now()) as finished_at
                   from runs where kind = 'apply' and begun_at is not null order by begun_at";
    let left_over = "select (select count(*) from locks) + (select count(*) from outbox)
                     + (select count(*) from inbox where event is not null)
                     + (select count(*) from runs where status in ('waiting', 'queued', 'running'))";
    let mut evidence = Evidence {
        deeds: rig.noted(LEDGER).lines().map(|line| Deed::parse(line).expect(line)).collect(),
        applies: sqlx::query_as(applies).fetch_all(&rig.db).await.unwrap(),
        left_over: sqlx::query_scalar(left_over).fetch_one(&rig.db).await.unwrap(),
        longest_silence: cluster.longest_silence.get(),
        ..Evidence::default()
    };
    let changes = people.changes.borrow().clone();
    for change in changes {
        evidence.merge_requests.push(merge_request(rig, change).await);
    }
    for project in PROJECTS {
        evidence.states.insert(project.to_owned(), history(rig, project).await);
    }
    evidence
}

async fn merge_request(
    rig: &Rig,
    Change { mr, resource, projects, commands: said }: Change,
) -> MergeRequest {
    let decided =
        "select exists (select from inbox where dedupe = 'comment ' || $1 and event is null)";
    let mut commands = Vec::new();
    for (id, _) in said {
        let is_decided =
            sqlx::query_scalar(decided).bind(id.to_string()).fetch_one(&rig.db).await.unwrap();
        commands.push(Command { id, is_decided, has_reaction: mr.reactions(id).await > 0 });
    }
    let comments = mr.bot_comments().await.into_iter().map(|it| it.body);
    let (boards, replies): (Vec<_>, Vec<_>) =
        comments.partition(|it| it.starts_with("<!-- sluice:board"));
    let projects = projects.into_iter().map(str::to_owned).collect();
    MergeRequest { number: mr.number, resource, projects, commands, boards, replies: replies.len() }
}

async fn history(rig: &Rig, project: &str) -> History {
    let stored = "select p.id::text, v.version from projects p join state_versions v using (state_id) where p.name = $1 order by 2";
    let stored: Vec<(String, i32)> =
        sqlx::query_as(stored).bind(project).fetch_all(&rig.db).await.unwrap();
    let read = async |path: String| {
        Some(objects(&rig.get(&path).await.error_for_status().ok()?.json().await.ok()?))
    };
    let mut history = History::default();
    for (id, number) in &stored {
        history.versions.push(Version {
            number: *number,
            objects: read(format!("projects/{id}/state?version={number}")).await,
        });
    }
    if let Some((id, _)) = stored.first() {
        history.current = read(format!("projects/{id}/state")).await.unwrap_or_default();
    }
    history
}

fn objects(state: &Value) -> Objects {
    let whole = |resource: &Value| {
        let instance = resource["instances"].get(0).filter(|it| it["status"] != "tainted")?;
        Some((
            resource["name"].as_str()?.to_owned(),
            instance["attributes"]["id"].as_str()?.to_owned(),
        ))
    };
    state["resources"].as_array().into_iter().flatten().filter_map(whole).collect()
}
