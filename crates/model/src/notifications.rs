//! The kinds of notification, and which of them a receiver gets.

use serde::de::value::{Error, StrDeserializer};
use serde::{Deserialize, Serialize};

use crate::run::{RunKind, RunStatus};
use crate::text::repo_matches;

/// The names in JSON are those of the payloads and of `SLUICE_NOTIFY_EVENTS`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NoticeKind {
    PlanFailed,
    ApplySucceeded,
    ApplyFailed,
    ApplyInterrupted,
    RolledBack,
    #[serde(rename = "line_stopped")]
    ProductionStopped,
    #[serde(rename = "line_restarted")]
    ProductionRestarted,
    Frozen,
    Thawed,
    Emergency,
    Unlocked,
    ChangesPending,
    DriftFound,
    DriftCleared,
    DriftFailed,
}

impl NoticeKind {
    pub fn parse(name: &str) -> Result<Self, Error> {
        Self::deserialize(StrDeserializer::new(name.trim()))
    }

    /// The notification that the end of a merge request's run causes, if any.
    pub fn of_run(kind: RunKind, status: RunStatus) -> Option<Self> {
        let (on_success, on_failure) = match kind {
            RunKind::Test => return None,
            RunKind::Apply => (Some(Self::ApplySucceeded), Some(Self::ApplyFailed)),
            RunKind::Rollback => (Some(Self::RolledBack), Some(Self::ApplyFailed)),
            RunKind::Discover | RunKind::Locate | RunKind::Plan | RunKind::CrossCheck => {
                (None, Some(Self::PlanFailed))
            }
            RunKind::Unlock
            | RunKind::SaveState
            | RunKind::Recover
            | RunKind::KeyCheck
            | RunKind::Preview
            | RunKind::Drift => (None, None),
        };
        match status {
            RunStatus::Succeeded => on_success,
            RunStatus::Failed => on_failure,
            RunStatus::Interrupted => Some(Self::ApplyInterrupted),
            _ => None,
        }
    }
}

/// An empty list takes everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Route {
    /// Patterns of `host/owner/repo`. One that starts with `!` excludes.
    pub repos: Vec<String>,
    pub stages: Vec<String>,
}

impl Route {
    /// `stage` is that of the event's project, or of its freeze. An event that is about the whole
    /// repository concerns every stage.
    pub fn takes(&self, repo: &str, has_project: bool, stage: Option<&str>) -> bool {
        let is_in_stages = match stage {
            Some(stage) => self.stages.iter().any(|wanted| wanted.eq_ignore_ascii_case(stage)),
            None => !has_project,
        };
        (self.repos.is_empty() || repo_matches(&self.repos, repo))
            && (self.stages.is_empty() || is_in_stages)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_route_takes_its_stages_and_what_concerns_the_whole_repository() {
        let repos = vec!["git.test/pay/*".into(), "!git.test/pay/sandbox".into()];
        let route = Route { repos, stages: vec!["prod".into()] };
        assert!(route.takes("git.test/Pay/infra", true, Some("Prod")));
        assert!(route.takes("git.test/pay/infra", false, None));
        assert!(!route.takes("git.test/pay/infra", true, None));
        assert!(!route.takes("git.test/pay/infra", false, Some("dev")));
        assert!(!route.takes("git.test/pay/sandbox", true, Some("prod")));
        assert!(Route::default().takes("git.test/shop/infra", true, None));
    }
}
