//! What the summary comment says about the scanners. What several projects share is shown once.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use sluice_model::scanners::{ScanReport, ScanResult};
use sluice_model::text::{count, shorten};

use crate::record::MrProject;
use crate::render::comment::SummaryComment;
use crate::render::markup::{Level, alert, block, code, name, name_list, prose};

const MAX_LISTED: usize = 25;

/// Each report with its project's name.
type Reports<'a> = [(&'a str, &'a ScanReport)];

impl SummaryComment<'_> {
    pub(crate) fn scan_alerts(&self, projects: &[&MrProject], room: usize) -> String {
        let mut reports = Vec::new();
        for project in projects {
            let planned = project.plan_or_preview().and_then(|plan| self.planned(plan.run));
            let scans = planned.into_iter().flat_map(|it| it.review.scans.iter().flatten());
            reports.extend(scans.map(|report| (project.name(), report)));
        }
        let failures = failures_alert(&reports, room / 2).unwrap_or_default();
        let results = results_alert(&reports, room.saturating_sub(failures.len()));
        failures + &results.unwrap_or_default()
    }
}

fn failures_alert(reports: &Reports, room: usize) -> Option<String> {
    let mut failures: BTreeMap<_, Vec<&str>> = BTreeMap::new();
    for (project, report) in reports {
        let Some(error) = &report.error else { continue };
        failures
            .entry((Reverse(report.blocks()), &report.scanner, error))
            .or_default()
            .push(project);
    }
    let (Reverse(any_blocks), ..) = *failures.keys().next()?;
    let mut body = String::new();
    for (shown, ((Reverse(blocks), scanner, error), projects)) in failures.iter().enumerate() {
        let effect = if *blocks { ", and blocks the apply" } else { "" };
        let (scanner, projects) = (name(scanner), name_list(projects));
        let error = block("", error, room / 3);
        let part = format!("**The scanner {scanner} failed for {projects}{effect}.**\n{error}\n");
        // Each line grows by the alert's `> `.
        if shown > 0 && body.len() + part.len() > room * 2 / 3 {
            let more = count(failures.len() - shown, "more failure");
            body += &format!("And {more}, on the runs' pages.\n\n");
            break;
        }
        body += &part;
    }
    body += "**Fix:** Push a fix, or have the operator fix the scanner and comment `sluice plan`.";
    Some(alert(if any_blocks { Level::Caution } else { Level::Warning }, &body))
}

fn results_alert(reports: &Reports, room: usize) -> Option<String> {
    let mut results: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for (project, report) in reports {
        for result in &report.results {
            let rank = Reverse((report.is_blocking(result), result.severity));
            results.entry((rank, result, &report.scanner)).or_default().insert(project);
        }
    }
    if results.is_empty() {
        return None;
    }
    let blocking = results.keys().filter(|(Reverse((blocks, _)), ..)| *blocks).count();
    let is_cut = reports.iter().any(|(_, report)| report.more_results > 0);
    let over = if is_cut { "over " } else { "" };
    let mut body = format!("**The scanners have {over}{}", count(results.len(), "new result"));
    body += &match blocking {
        0 => ".**\n".to_owned(),
        1 => ", and 1 blocks the apply.**\n".to_owned(),
        _ => format!(", and {blocking} block the apply.**\n"),
    };
    let mut listed = 0;
    for ((Reverse((blocks, _)), result, scanner), projects) in results.iter().take(MAX_LISTED) {
        let line = result_line(result, scanner, *blocks, projects);
        if listed > 0 && body.len() + line.len() > room * 3 / 4 {
            break;
        }
        body += &line;
        listed += 1;
    }
    if listed < results.len() {
        body += &format!("- and {over}{} more, on the runs' pages\n", results.len() - listed);
    }
    let with_results = reports.iter().filter(|(_, report)| report.total() > 0);
    for note in BTreeSet::from_iter(with_results.filter_map(|(_, report)| report.note.as_ref())) {
        body += &format!("\n{}\n", prose(note));
    }
    if blocking > 0 {
        body += "\n**Fix:** Push a fix for each result with ❌.\n";
    }
    Some(alert(if blocking > 0 { Level::Caution } else { Level::Warning }, &body))
}

fn result_line(
    result: &ScanResult,
    scanner: &str,
    blocks: bool,
    projects: &BTreeSet<&str>,
) -> String {
    let mark = if blocks { "❌ " } else { "" };
    let location = result.location().map(|location| format!(" {}", code(&location)));
    format!(
        "- {mark}**{}**{}: {} ({} of {}, in {})\n",
        result.severity,
        location.unwrap_or_default(),
        prose(&shorten(&result.message, 300)),
        name(&result.rule),
        name(scanner),
        name_list(projects)
    )
}
