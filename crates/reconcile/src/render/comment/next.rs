//! The "Next" part of the summary comment: exactly what to type.

use std::collections::BTreeSet;

use super::SummaryComment;
use crate::record::{MrProject, Phase};
use crate::render::markup::{name_list, prose};
use crate::render::text::{self, command};

const MAX_LOCK_HOLDERS: usize = 10;

impl SummaryComment<'_> {
    pub(super) fn next_steps(&self) -> String {
        let mut text = match self.steps().as_slice() {
            [] => String::new(),
            [step] => format!("**Next:** {step}\n\n"),
            steps => format!("**Next:**\n- {}\n\n", steps.join("\n- ")),
        };
        text.extend(self.not_gated_note());
        if let Some(latest) = self.record.replies.latest() {
            text += &format!("**Latest:** {latest}\n\n");
        }
        text
    }

    pub(crate) fn steps(&self) -> Vec<String> {
        let record = self.record;
        if let Some(step) = self.how_the_queue_wait_ends() {
            return vec![step];
        }
        if !record.switchovers.are_all_settled() {
            return Vec::new();
        }
        if !record.may_plan_and_apply() {
            return Vec::from_iter(self.step_after_closing());
        }
        let has_apply = record.any_phase(Phase::is_accepted_or_applying);
        let mut steps = self.how_to_get_plans();
        if !has_apply {
            steps.extend(self.what_to_import_first());
            steps.extend(self.what_is_missing());
        }
        if !has_apply && record.is_switchover() {
            steps.extend(self.how_to_switch());
        } else if !has_apply {
            steps.extend(self.how_to_apply());
            steps.extend(self.what_the_merge_applies());
            steps.extend(self.how_to_apply_other_code());
            steps.extend(self.how_to_destroy_protected());
            steps.extend(self.how_destroys_go_on());
            steps.extend(self.how_output_waits_end());
        }
        if steps.is_empty() {
            steps.extend(self.last_step());
        }
        if !has_apply && record.switchovers.has_switched_any() {
            let step = "To put the old engine and its states back, comment `sluice rollback`.";
            steps.push(step.to_owned());
        }
        steps
    }

    fn step_after_closing(&self) -> Option<String> {
        let record = self.record;
        if record.switchovers.has_switched_any() {
            return Some(
                "Get this into the default branch, or comment `sluice rollback`.".to_owned(),
            );
        }
        let mut projects = record.projects.values();
        let failed = projects.find(|project| {
            project.phase.is_partly_applied() && !record.has_unsaved_state(project)
        })?;
        let plan = command("plan", Some(failed.name()));
        let place = if record.subject.is_merged() { "" } else { "open a merge request and " };
        Some(format!("To plan the rest, {place}comment {plan}."))
    }

    /// The steps that come before any apply: waiting, or repairing what has failed.
    fn how_to_get_plans(&self) -> Vec<String> {
        let (record, discovery) = (self.record, &self.record.discovery);
        let is_working =
            record.any_phase(|phase| phase.is_accepted_or_applying() || phase.is_planning());
        let mut steps = Vec::new();
        if record.lock_wait.is_waiting() {
            steps.push(self.how_the_lock_wait_ends());
        } else if let Some(step) = self.how_a_draft_gets_plans() {
            steps.push(step);
        } else if is_working || discovery.is_pending() {
            let delay = discovery.run().and_then(|run| self.delays.get(&run));
            steps.extend(delay.map(|why| format!("Sluice will try again: {}", prose(why))));
            if is_working || discovery.result().is_none() {
                steps.push("Wait. To stop, comment `sluice cancel`.".to_owned());
            }
        } else if discovery.failed_run().is_some() {
            steps.push(
                "Do what the error says. Then push, or comment `sluice plan` to try again."
                    .to_owned(),
            );
        } else if discovery.result().is_none() {
            steps.push("To plan this commit, a writer comments `sluice plan`.".to_owned());
        } else {
            steps.extend(self.how_to_plan_again());
            if !discovery.unclaimed().is_empty() {
                steps.push(
                    "Push a change to the config, so that a project claims each changed file."
                        .to_owned(),
                );
            }
        }
        steps
    }

    fn how_the_lock_wait_ends(&self) -> String {
        let peers = self.record.lock_wait.waiting_for().values();
        if peers.clone().all(|peer| peer.number.is_none()) {
            return format!(
                "Wait. Sluice plans this once a request from the dashboard or the API has ended. \
                 [The locks]({}/locks) show whose it is. To leave the queue, comment `sluice unlock`.",
                self.url
            );
        }
        let peers: BTreeSet<_> =
            peers.map(|peer| text::peer(peer, self.repo, self.forge)).collect();
        format!(
            "Wait. Sluice plans this after {} is merged, closed or \
             unlocked. To leave the queue, comment `sluice unlock`.",
            peers.into_iter().take(MAX_LOCK_HOLDERS).collect::<Vec<_>>().join(" and ")
        )
    }

    /// A step for each reason why projects need a new plan.
    fn how_to_plan_again(&self) -> Vec<String> {
        let record = self.record;
        let mut steps = vec![
            self.plan_step("push a fix for the error, or try again with", |project| {
                record.has_failed_to_plan(project)
            }),
            self.plan_step("fix the cause, then check again with", |project| {
                matches!(project.phase, Phase::ApplyFailed { .. }) && project.engine_change.is_some()
            }),
            self.plan_step(
                "what was done before the failure is in the state. Push a fix, or plan the rest with",
                |project| project.has_failed_to_apply() && project.engine_change.is_none(),
            ),
            self.plan_step(
                "what was done before it was cancelled is in the state. To plan the rest, comment",
                |project| project.cancelled_partway().is_some() && project.engine_change.is_none(),
            ),
            self.plan_step("follow the steps to recover, and import what it was making. To see what the state lacks, comment", |project| {
                matches!(project.phase, Phase::Interrupted { .. })
            }),
        ];
        let mut seen = BTreeSet::new();
        for sentence in record.notices().iter().filter_map(|(_, notice)| notice.next_step) {
            if seen.insert(sentence) {
                steps.push(self.plan_step(sentence, |project| {
                    project.notices().any(|(_, notice)| notice.next_step == Some(sentence))
                }));
            }
        }
        steps.push(self.plan_step("to plan, comment", |project| project.phase.is_idle()));
        steps.push(self.plan_step(
            "this was not a plan of the code as it stands. For that, push, or comment",
            |project| {
                matches!(project.phase, Phase::Applied { .. } | Phase::Unchanged(_))
                    && project.is_confirmed()
                    && !project.is_done()
            },
        ));
        steps.into_iter().flatten().collect()
    }

    /// Names the projects that pass `test`, followed by `sentence` and the `plan` command.
    fn plan_step(&self, sentence: &str, test: impl Fn(&MrProject) -> bool) -> Option<String> {
        let record = self.record;
        let projects = record.projects.values().filter(|project| {
            test(project) && !record.has_unsaved_state(project) && project.destroy.is_none()
        });
        let names: Vec<_> = projects.map(MrProject::name).collect();
        let plan = match names.as_slice() {
            [] => return None,
            [only] if record.projects.len() > 1 => command("plan", Some(only)),
            _ => command("plan", None),
        };
        Some(format!("{}: {sentence} {plan}.", name_list(names)))
    }

    fn last_step(&self) -> Option<String> {
        let record = self.record;
        let step = if record.tests.is_testing() {
            "Wait for the tests. To stop them, comment `sluice cancel`."
        } else if !record.is_done() || record.projects.is_empty() {
            return None;
        } else if let Some(step) = self.automerge_step() {
            return Some(step);
        } else if record.applied_count() > 0 {
            "Merge, which frees the locks."
        } else {
            "Nothing to apply; merge when you like."
        };
        Some(step.to_owned())
    }
}
