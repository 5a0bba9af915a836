//! What the scanners' results and a cost estimate do to a merge request.

use sluice_model::cost::{CostReport, CostSettings, Estimate};
use sluice_model::scanners::{Program, ScanReport, ScanResult, Scanner, Severity};

use super::review::reviewed;
use super::*;

fn with_scanner(block: Option<Severity>) -> Scenario {
    let mut scenario = Scenario::open();
    scenario.context.rules.scanners = Some(vec![Scanner {
        name: "trivy".into(),
        program: Program::Trivy,
        args: Vec::new(),
        config: None,
        block,
        allow_inline_ignores: false,
        digest: "1".into(),
    }]);
    scenario
}

fn scanned(plan: Outcome, report: ScanReport) -> Outcome {
    let report = ScanReport { scanner: "trivy".into(), digest: "1".into(), ..report };
    reviewed(plan, |review| review.scans = Some(vec![report]))
}

fn result(severity: Severity) -> ScanResult {
    ScanResult {
        severity,
        file: Some("modules/db/main.tf".into()),
        line: Some(7),
        rule: format!("RULE-{severity}"),
        message: "<img src=x> @all | [a](https://evil.example)".into(),
    }
}

#[test]
fn a_new_result_blocks_the_apply_from_its_severity_on() {
    let mut scenario = with_scanner(Some(Severity::High));
    scenario.replan(&[found("db"), found("web")], |name| {
        let worst = (name == "db").then(|| result(Severity::High));
        let results = worst.into_iter().chain([result(Severity::Medium)]).collect();
        scanned(
            planned(1, 0, 1),
            ScanReport { block: Some(Severity::High), results, ..Default::default() },
        )
    });
    assert_eq!(scenario.comment().matches("RULE-medium").count(), 1);
    assert_has(&scenario.status("plan"), "Failure");
    scenario.say("apply -p db");
    assert_has(scenario.last_reply(), "has a new result that blocks it");
    scenario.say("apply -p web");
    assert!(scenario.has_queued(RunKind::Apply));
}

#[test]
fn a_scanner_that_failed_never_passes_for_clean() {
    let mut scenario = with_scanner(None);
    let failure =
        |block| ScanReport { block, error: Some("trivy failed: ```".into()), ..Default::default() };
    scenario.replan(&[found("app")], |_| scanned(planned(1, 0, 1), failure(None)));
    assert_has(&scenario.status("plan"), "a scanner failed");

    scenario.context.rules.scanners.as_mut().unwrap()[0].digest = "2".into();
    scenario.say("apply");
    assert_has(scenario.last_reply(), "the scanners have changed");

    // Code with no changes is checked too, since it would become the baseline.
    scenario.say("plan");
    scenario.replan(&[found("app")], |_| scanned(planned(0, 0, 1), failure(Some(Severity::High))));
    assert_has(&scenario.status("plan"), "Failure");
}

#[test]
fn a_cost_that_is_over_the_limit_or_not_known_needs_an_approval() {
    let settings = CostSettings { currency: "USD".into(), monthly_limit: Some(100) };
    let mut scenario = Scenario::open();
    scenario.context.rules.cost = Some(settings.clone());
    let costs = BTreeMap::from([("at", Some(10_000)), ("over", Some(10_001)), ("unknown", None)]);
    scenario.replan(&Vec::from_iter(costs.keys().map(|name| found(name))), |name| {
        let estimate =
            Estimate { settings: settings.clone(), monthly_cents: costs[name], unpriced: 0 };
        let error = costs[name].is_none().then(|| "Infracost failed: no key".to_owned());
        reviewed(planned(1, 0, 1), |review| review.cost = Some(CostReport { estimate, error }))
    });
    assert_has(&scenario.comment(), "+100.00 USD");
    assert_has(&scenario.comment(), "3 projects ready to apply, 2 of them once approved");
    scenario.say("apply");
    let applies = scenario.take(RunKind::Apply);
    assert_eq!(Vec::from_iter(applies.iter().flat_map(|run| &run.project)), ["at"]);
    assert_has(scenario.last_reply(), "its cost is over the limit or is not known, so it must be");
    scenario.end(&applies[0], Some(Outcome::Finished(Output::Apply(Applied))));

    let Input::Command(mut command) = scenario.comment_after(60, "apply") else { unreachable!() };
    let approvers = vec![User { id: 3.into(), login: "reviewer".into() }];
    command.checks = Some(Checks { approvers, ..CHECKS });
    scenario.reconcile(vec![Input::Command(command)]);
    assert_eq!(
        scenario.walk(RunKind::Apply, |_| Outcome::Finished(Output::Apply(Applied))),
        ["over", "unknown"]
    );
}
