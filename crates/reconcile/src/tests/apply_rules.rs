//! Who may apply, and whose approval that needs.

use sluice_model::apply_rules::{
    ApplyRules, Approvals, CodeOwners, OperatorRule, People, Place, Scope,
};
use sluice_model::rules::ProjectRules;

use super::*;
use crate::permission::ForgeFacts;

pub(super) fn people(users: &[&str], teams: &[&str]) -> People {
    let names = |names: &[&str]| names.iter().map(|name| name.to_string()).collect();
    let place = Place { file: "sluice.yaml".into(), line: Some(4) };
    People { users: names(users), teams: names(teams), place }
}

pub(super) fn only_dba() -> ApplyRules {
    ApplyRules { apply_by: [people(&[], &["dba"])].into(), ..ApplyRules::default() }
}

pub(super) fn two_approvals() -> ApplyRules {
    let approvals = Approvals { count: 2, from: people(&["ann", "bob"], &["dba"]) };
    ApplyRules { approvals: [approvals].into(), ..ApplyRules::default() }
}

pub(super) fn guarded(name: &str, rules: ApplyRules) -> FoundProject {
    let mut project = staged(name, &[]);
    project.project_rules.apply_rules = rules;
    project
}

pub(super) fn user(login: &str) -> User {
    User { id: login.to_owned().into(), login: login.into() }
}

/// Dora is the one member of the team `dba`.
pub(super) fn approved_by(logins: &[&str]) -> Checks {
    let teams = [("dba".to_owned(), Ok(["dora".to_owned()].into()))].into();
    Checks { approvers: logins.iter().map(|login| user(login)).collect(), teams, ..CHECKS }
}

impl Scenario {
    /// Comments as a writer who is no admin.
    pub(super) fn say_as(&mut self, login: &str, comment: &str, checks: Checks) {
        let Input::Command(command) = self.comment_after(60, comment) else { unreachable!() };
        let (author, checks) = (user(login), Some(checks));
        self.reconcile(vec![Input::Command(CommandComment {
            author,
            role: Role::Writer,
            checks,
            ..command
        })]);
    }
}

pub(super) fn one_change(_: &str) -> Outcome {
    planned(1, 0, 1)
}

#[test]
fn until_the_reviews_are_read_the_comment_names_each_rule() {
    let rules = ApplyRules { apply_by: only_dba().apply_by, ..two_approvals() };
    let scenario = Scenario::of(&[guarded("db", rules)], one_change);
    assert_has(
        &scenario.comment(),
        "needs 2 approvals from `ann`, `bob` or the team `dba`, and is only for the team `dba`",
    );
}

#[test]
fn only_those_who_are_named_apply_or_test_a_project() {
    let mut scenario = Scenario::of(&[staged("dev", &[]), guarded("prod", only_dba())], one_change);
    scenario.say_as("walt", "sluice test -p prod", approved_by(&[]));
    assert_has(scenario.last_reply(), "only the team `dba` may apply it");
    scenario.say_as("walt", "apply", approved_by(&[]));
    assert_has(scenario.last_reply(), "(`sluice.yaml`, line 4), and not `walt`");
    assert_eq!(
        scenario.walk(RunKind::Apply, |_| Outcome::Finished(Output::Apply(Applied))),
        ["dev"]
    );
    scenario.say_as("Dora", "apply", approved_by(&[]));
    assert!(scenario.has_queued(RunKind::Apply));
}

#[test]
fn a_refusal_says_whose_approval_is_missing() {
    let mut scenario = Scenario::of(&[guarded("prod", two_approvals())], one_change);
    scenario.say_as("walt", "apply", approved_by(&["ann", "stranger"]));
    assert_has(
        scenario.last_reply(),
        "1 approval from `bob` or the team `dba`, besides that of `ann`",
    );
    let objecting =
        Checks { changes_requested_by: vec![user("carl")], ..approved_by(&["ann", "bob"]) };
    scenario.say_as("walt", "apply", objecting);
    assert_has(scenario.last_reply(), "`carl` has requested changes");
    assert!(!scenario.has_queued(RunKind::Apply));
    scenario.say_as("walt", "apply", approved_by(&["ann", "dora"]));
    assert!(scenario.has_queued(RunKind::Apply));
}

#[test]
fn nothing_is_applied_while_a_team_or_the_code_owners_are_unknown() {
    let owners = ApplyRules { code_owners: CodeOwners::NotRead, ..ApplyRules::default() };
    let mut scenario = Scenario::of(&[guarded("a", only_dba()), guarded("b", owners)], one_change);
    let teams = [("dba".to_owned(), Err("GitHub shows the bot no team dba".to_owned()))].into();
    scenario.say_as("dora", "apply", Checks { teams, ..CHECKS });
    assert_has(
        scenario.last_reply(),
        "cannot tell who is in the team `dba` (`sluice.yaml`, line 4)",
    );
    assert_has(scenario.last_reply(), "its code owners must approve");
    assert!(!scenario.has_queued(RunKind::Apply));
}

#[test]
fn the_rules_must_still_hold_when_the_apply_starts() {
    let mut rules = only_dba();
    rules.tighten(&two_approvals());
    let mut scenario = Scenario::without_snapshot();
    scenario.replan(&[guarded("prod", rules)], one_change);
    scenario.say_as("dora", "apply", approved_by(&["ann", "bob"]));
    let apply = scenario.take(RunKind::Apply).remove(0);
    let permission = scenario.record.permission(apply.id).unwrap();
    let judge = |change: fn(&mut Checks)| {
        let comment = Comment {
            id: 1.into(),
            author: user("dora"),
            body: "apply".into(),
            created_at: NOW,
            edited: false,
        };
        let mut now = ForgeFacts {
            mr: scenario.mr().clone(),
            comment: Some(comment),
            role: Role::Writer,
            teams: Default::default(),
            checks: approved_by(&["ann", "bob"]),
        };
        change(&mut now.checks);
        let why = permission.why_withdrawn(
            scenario.mr(),
            &now,
            &scenario.context.rules,
            ForgeKind::Github,
        );
        (why.unwrap_or_default(), permission.awaits_team(&now))
    };
    assert_eq!(judge(|_| {}), (String::new(), false));
    assert_has(&judge(|it| it.approvers.truncate(1)).0, "still needs 1 approval");
    let (why, waits) = judge(|it| _ = it.teams.insert("dba".into(), Ok(Default::default())));
    assert!(why.contains("and not `dora`") && !waits, "{why}");
    assert!(judge(|it| _ = it.teams.insert("dba".into(), Err("it is hidden".into()))).1);
    assert_has(&judge(|it| _ = it.denied.insert("prod".into(), "it forbids".into())).0, "forbids");
}

#[test]
fn a_project_takes_the_rules_that_its_state_or_the_operator_has_gained() {
    let mut scenario = Scenario::without_snapshot();
    scenario.replan(&[found("copy"), staged("prod", &[])], one_change);
    let rules = ProjectRules { apply_rules: only_dba(), ..ProjectRules::default() };
    let owner = Some(StateOwner { repo: Uuid::nil(), project: Some("db".into()), rules });
    scenario
        .context
        .states
        .insert(StateKey::in_backend("s3", "copy"), StateFacts { owner, ..Default::default() });
    let scope = Scope::Stage { name: "production".into(), place: Place::default() };
    scenario.context.rules.apply_rules.push(OperatorRule { scope, rules: two_approvals() });
    scenario.say_as("walt", "apply -p copy -p prod", approved_by(&[]));
    assert_has(scenario.last_reply(), "`copy`: only the team `dba`");
    assert_has(scenario.last_reply(), "`prod`: commit `00c0ffee` still needs 2 approvals");
    assert_eq!(Vec::from_iter(scenario.record.teams()), ["dba"]);
}

#[test]
fn unlocking_an_applied_change_takes_what_an_apply_takes() {
    let mut scenario =
        Scenario::of(&[guarded("a", only_dba()), guarded("b", only_dba())], one_change);
    scenario.say_as("dora", "apply -p a", approved_by(&[]));
    scenario.end_all(RunKind::Apply, |_| Outcome::Finished(Output::Apply(Applied)));
    scenario.say_as("walt", "unlock", approved_by(&[]));
    assert_has(scenario.last_reply(), "What was applied to `a` is not merged");
    let kind = AdminActionKind::Unlock { project: "a".into() };
    scenario.reconcile(vec![Input::Admin(AdminAction {
        by: "walt".into(),
        role: Role::Writer,
        kind,
        reason: None,
    })]);
    scenario.say_as("walt", "unlock -p b", approved_by(&[]));
    assert_eq!(scenario.locks(), ["a"]);
    scenario.say_as("dora", "unlock", approved_by(&[]));
    assert!(scenario.locks().is_empty());
}

#[test]
fn a_merge_applies_only_if_whoever_merged_may_apply() {
    for (login, applies) in [("dora", true), ("walt", false)] {
        let mut project = guarded("prod", only_dba());
        project.project_rules.after_merge = true;
        let mut scenario = Scenario::without_snapshot();
        scenario.replan(&[project], one_change);
        let mr = MergeRequest {
            state: MrStatus::Merged,
            merged_by: Some(user(login)),
            ..scenario.mr().clone()
        };
        let merge = Some(Merge { at: NOW, checks: approved_by(&[]) });
        scenario.reconcile(vec![Input::MergeRequest { mr, head_seen_at: NOW, merge }]);
        assert_eq!(scenario.has_queued(RunKind::Apply), applies, "{login}");
    }
}

#[test]
fn an_api_request_is_nobody_even_for_merged_code() {
    let mut scenario = Scenario::without_snapshot();
    let project = guarded("prod", only_dba());
    scenario.replan(std::slice::from_ref(&project), one_change);
    let selectors = vec![Default::default()];
    let request = ApiRequest { id: Uuid::nil(), selectors, applies: true, is_merged_code: true };
    let head = scenario.mr().head.clone();
    scenario.reconcile(vec![Input::ApiRequest { request, head, checks: CHECKS }]);
    scenario.replan(&[project], one_change);
    let failure = scenario.record.api_report(Uuid::nil()).unwrap().failure.clone();
    assert_has(&failure.unwrap(), "only the team `dba` may apply it");
}
