//! The summary comment: the one comment that Sluice keeps up to date on a merge request.
//!
//! From the top it has the headline, the alerts, a row for each project, what to type next, and then
//! each project's error or diff. This folder lays those parts out within the forge's size limit. What
//! a feature has to say is in that feature's own `comment.rs`.

mod details;
mod headline;
mod layout;
mod next;
mod page;
mod shared;
mod table;
mod update;

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use sluice_model::created::Created;
use sluice_model::forge::ForgeKind;
use sluice_model::progress::ProgressNote;
use sluice_model::quick_preview::QuickPreview;
use sluice_model::run::{Failure, Outcome, Planned, TaskOutput};
use sluice_model::switchover::SwitchoverStep;
use uuid::Uuid;

pub(crate) use self::details::{Fold, diff};
pub use self::layout::runs_to_show;
pub use self::page::{MrPage, ProjectRow};
pub(crate) use self::shared::SharedChanges;
use crate::features::default_branch::PendingChanges;
use crate::record::MrRecord;

/// The comment starts with this, so that Sluice can find it again. Comments on the forges have this
/// text, so it cannot change.
pub const MARKER: &str = "<!-- sluice:board -->";

/// Whether Sluice has written a comment of its bot's. Each starts with a marker like [`MARKER`].
pub fn is_marked(body: &str) -> bool {
    body.trim_start().starts_with("<!-- sluice:")
}

/// Where the dashboard has a merge request's page, without the first slash.
pub fn page_path(repo: Uuid, number: impl std::fmt::Display) -> String {
    format!("repos/{repo}/merge-requests/{number}")
}

/// All that the comment is rendered from.
pub struct SummaryComment<'a> {
    pub record: &'a MrRecord,
    pub repo: Uuid,
    pub forge: ForgeKind,
    /// Sluice's own address, without a slash at the end.
    pub url: &'a str,
    /// The outcomes of the [`runs_to_show`].
    pub outcomes: &'a HashMap<Uuid, Outcome>,
    /// For each run that went back into the queue, the reason.
    pub delays: &'a HashMap<Uuid, String>,
    /// The applies that were queued beside others, and that no worker has taken yet.
    pub queued_applies: &'a HashSet<Uuid>,
    /// How far each run that switches a state has come.
    pub steps: &'a HashMap<Uuid, SwitchoverStep>,
    /// What each of the [`MrRecord::interrupted_applies`] had created.
    pub created: &'a HashMap<Uuid, Vec<Created>>,
    /// The notes of each of the [`MrRecord::unfinished_applies`].
    pub progress: &'a HashMap<Uuid, Vec<ProgressNote>>,
    /// What a plan of the default branch alone would change, by the project's name.
    pub pending: &'a HashMap<String, PendingChanges>,
    /// What each running plan has found so far.
    pub quick_previews: &'a HashMap<Uuid, QuickPreview>,
}

impl<'a> SummaryComment<'a> {
    /// For the parts that need nothing but the record, such as the headline and the rows.
    pub fn bare(record: &'a MrRecord, repo: Uuid, forge: ForgeKind, url: &'a str) -> Self {
        static OUTCOMES: LazyLock<HashMap<Uuid, Outcome>> = LazyLock::new(HashMap::new);
        static DELAYS: LazyLock<HashMap<Uuid, String>> = LazyLock::new(HashMap::new);
        static QUEUED: LazyLock<HashSet<Uuid>> = LazyLock::new(HashSet::new);
        static STEPS: LazyLock<HashMap<Uuid, SwitchoverStep>> = LazyLock::new(HashMap::new);
        static CREATED: LazyLock<HashMap<Uuid, Vec<Created>>> = LazyLock::new(HashMap::new);
        static PROGRESS: LazyLock<HashMap<Uuid, Vec<ProgressNote>>> = LazyLock::new(HashMap::new);
        static PENDING: LazyLock<HashMap<String, PendingChanges>> = LazyLock::new(HashMap::new);
        static PREVIEWS: LazyLock<HashMap<Uuid, QuickPreview>> = LazyLock::new(HashMap::new);
        Self {
            record,
            repo,
            forge,
            url,
            outcomes: &OUTCOMES,
            delays: &DELAYS,
            queued_applies: &QUEUED,
            steps: &STEPS,
            created: &CREATED,
            progress: &PROGRESS,
            pending: &PENDING,
            quick_previews: &PREVIEWS,
        }
    }

    pub(crate) fn log_link(&self, run: Uuid) -> String {
        format!("[log]({}/runs/{run})", self.url)
    }

    pub(crate) fn output_of<T: TaskOutput>(&self, run: Uuid) -> Option<&T> {
        self.outcomes.get(&run)?.output()
    }

    pub(crate) fn planned(&self, run: Uuid) -> Option<&Planned> {
        self.outcomes.get(&run)?.planned()
    }

    pub(crate) fn failure_of(&self, run: Uuid) -> Option<&Failure> {
        self.outcomes.get(&run)?.failure()
    }

    /// The address of the merge request's page on the dashboard.
    pub fn page_url(&self) -> Option<String> {
        Some(format!("{}/{}", self.url, page_path(self.repo, self.record.subject.number()?)))
    }
}
