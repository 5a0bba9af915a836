//! The operator's scanners: which of them a plan needs, and when their results block it.

mod comment;

use serde::{Deserialize, Serialize};
use sluice_model::scanners::{ScanReport, Scanner};
use sluice_model::text::count;

use crate::blockers::{Blocker, BlockerKind};
use crate::context::Context;
use crate::record::{MrProject, MrRecord, Phase, SavedPlanKind};

/// The part of a [`ScanReport`] that decisions and the table depend on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ScanCheck {
    scanner: String,
    digest: String,
    results: usize,
    has_failed: bool,
    blocks: bool,
}

impl ScanCheck {
    pub fn new(report: &ScanReport) -> Self {
        Self {
            scanner: report.scanner.clone(),
            digest: report.digest.clone(),
            results: report.total(),
            has_failed: report.error.is_some(),
            blocks: report.blocks(),
        }
    }

    pub fn has_news(&self) -> bool {
        self.has_failed || self.results > 0
    }

    fn blocker(&self) -> Option<Blocker> {
        let scanner = self.blocks.then(|| self.scanner.clone())?;
        Some(if self.has_failed {
            Blocker::ScannerFailed { scanner }
        } else {
            Blocker::ScannerBlocks { scanner }
        })
    }
}

impl Context {
    /// A destroy brings no code in, so it is not scanned.
    pub(crate) fn scanners(&self, project: &MrProject) -> Option<&Vec<Scanner>> {
        self.rules.scanners.as_ref().filter(|_| project.destroy.is_none())
    }

    /// A plan with no changes is blocked too, since its code would become the baseline.
    pub(crate) fn scanner_blockers(&self, project: &MrProject) -> Vec<Blocker> {
        let (Phase::Planned(plan) | Phase::Unchanged(plan)) = &project.phase else {
            return Vec::new();
        };
        let checks = plan.review.scans.iter().flatten();
        let wanted = self.scanners(project).into_iter().flatten().map(|scanner| &scanner.digest);
        let has_changed = project.phase.is_planned()
            && plan.kind == SavedPlanKind::Change
            && !checks.clone().map(|check| &check.digest).eq(wanted);
        let changed = has_changed.then_some(Blocker::ScannersChanged);
        changed.into_iter().chain(checks.filter_map(ScanCheck::blocker)).collect()
    }
}

impl MrProject {
    fn scans(&self) -> impl Iterator<Item = &ScanCheck> {
        self.plan_or_preview().into_iter().flat_map(|plan| plan.review.scans.iter().flatten())
    }

    pub(crate) fn is_blocked_by_scanner(&self) -> bool {
        self.has_blocker(BlockerKind::ScannerBlocks) || self.has_blocker(BlockerKind::ScannerFailed)
    }

    /// The notes for the project's row.
    pub(crate) fn scan_notes(&self) -> impl Iterator<Item = String> {
        let results: usize = self.scans().map(|check| check.results).sum();
        let failed = self.scans().filter(|check| check.has_failed).count();
        let results = (results > 0).then(|| count(results, "new scanner result"));
        results
            .into_iter()
            .chain((failed > 0).then(|| format!("{} failed", count(failed, "scanner"))))
    }
}

impl MrRecord {
    /// What a passing status adds, so that it is not taken for a clean scan.
    pub(crate) fn scan_status_note(&self) -> &'static str {
        if self.any_project(|project| project.scans().any(|check| check.has_failed)) {
            "; a scanner failed"
        } else if self.any_project(|project| project.scans().any(ScanCheck::has_news)) {
            "; new scanner results"
        } else {
            ""
        }
    }
}
