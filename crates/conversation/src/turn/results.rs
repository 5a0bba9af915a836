//! What the end of a run means.

use sluice_model::forge::MrState;
use sluice_model::run::{Outcome, Outdated};
use sluice_model::state::StateKey;
use sluice_model::switch::Route;

use super::Turn;
use super::io::EndedRun;
use crate::command::is_partial;
use crate::cutover::Cutover;
use crate::markup::name as code_name;
use crate::record::{Idle, Interruption, Phase, SavedPlan, Touched};
use crate::scrutiny::Reviewed;
use crate::wording;

impl Turn<'_> {
    /// A run that nothing waits for any more was superseded, and its result is dropped.
    pub(super) fn run_ended(&mut self, run: EndedRun) {
        if let Some((_, orders)) = self.talk.discovery.running.take_if(|(id, _)| *id == run.id) {
            return self.discovery_ended(run.id, &orders, run.outcome);
        }
        if self.cross_check_ended(&run) || self.key_check_ended(&run) || self.test_ended(&run) {
            return;
        }
        let is_its_job = |cutover: &Cutover| cutover.job.is_some_and(|job| job.run == run.id);
        if let Some((state, _)) = self.talk.cutovers.iter().find(|(_, it)| is_its_job(it)) {
            return self.job_ended(&state.clone(), run);
        }
        let interruptions = &self.talk.interruptions;
        if let Some(index) = interruptions.iter().position(|i| i.run == run.id && !i.was_switching)
        {
            return self.heard_from_lost_worker(index, run);
        }
        if let Some(name) = self.talk.written_off.remove(&run.id) {
            self.reply(wording::came_back(&name, run.outcome.as_ref()));
            return self.state_arrived(&name);
        }
        if let Some(index) = interruptions.iter().position(|i| i.freeing == Some(run.id)) {
            return self.unlock_ended(index, run);
        }
        let Some(entry) = self.talk.entries.values().find(|e| e.phase.live_run() == Some(run.id))
        else {
            return;
        };
        let (name, is_partial) = (entry.name().to_owned(), is_partial(&entry.args));
        match (entry.phase.clone(), run.outcome.clone()) {
            (Phase::Applying { plan, .. }, _)
                if plan.rehearsed.is_some() && run.begun_at.is_some() =>
            {
                self.cutover_ended(&name, plan, run)
            }
            (Phase::Applying { plan, .. }, _) => self.apply_ended(&name, plan, run),
            (_, Some(Outcome::Located(state))) => self.located(&name, state),
            (
                Phase::Planning { source, .. },
                Some(Outcome::Planned { release, summary, review }),
            ) => {
                let reviewed = Reviewed::new(*review, self.policy_sets(&name));
                let plan = SavedPlan::new(run.id, source, release);
                self.planned(
                    &name,
                    SavedPlan {
                        changes: summary.changes,
                        is_partial,
                        reviewed,
                        has_printed: !summary.printed.trim().is_empty(),
                        ..plan
                    },
                    None,
                );
            }
            (Phase::Planning { source, .. }, Some(Outcome::Rehearsed(rehearsal))) => {
                let route = rehearsal.route.clone();
                let plan = SavedPlan::new(run.id, source, route.to.clone());
                self.planned(
                    &name,
                    SavedPlan { rehearsed: Some((*rehearsal).into()), ..plan },
                    Some(route),
                );
            }
            (Phase::Planning { source, .. }, Some(Outcome::Tried(dry_run))) => {
                self.tried(&name, run.id, source, *dry_run)
            }
            (_, Some(Outcome::Outdated(why))) => self.void(&name, why),
            _ => self.set_phase(&name, Phase::PlanFailed { run: run.id }),
        }
    }

    fn planned(&mut self, name: &str, plan: SavedPlan, route: Option<Route>) {
        self.newsworthy |= !self.talk.any(|phase| matches!(phase, Phase::Planned(_)));
        let Some(entry) = self.talk.entries.get_mut(name) else { return };
        let is_empty = plan.changes.is_empty() && route.is_none();
        if !plan.is_partial {
            entry.previous = (!plan.changes.is_empty()).then_some(plan.run);
        }
        entry.phase = if is_empty { Phase::Unchanged(plan) } else { Phase::Planned(plan) };
        entry.route = route;
    }

    pub(super) fn set_phase(&mut self, name: &str, phase: Phase) {
        if let Some(entry) = self.talk.entries.get_mut(name) {
            entry.phase = phase;
        }
    }

    pub(super) fn void(&mut self, name: &str, why: Outdated) {
        if let Some(entry) = self.talk.entries.get_mut(name) {
            entry.void(why);
            self.talk.discovery.make_due();
        }
    }

    fn located(&mut self, name: &str, state: StateKey) {
        self.adopt_state(name, &state);
        let twin = (self.talk.entries.values())
            .find(|other| {
                other.name() != name && other.located && other.state.as_ref() == Some(&state)
            })
            .map(|other| wording::shared_state(other.name()));
        let Some(entry) = self.talk.entries.get_mut(name) else { return };
        // A plan that disagrees with its own `locate` would go round for ever.
        let unsteady = entry.located && entry.state != entry.project.state;
        (entry.state, entry.located) = (Some(state), true);
        let problem = twin.or_else(|| unsteady.then(wording::unsteady_state));
        entry.phase = match problem.or_else(|| self.world.inherit_gates(entry).err()) {
            Some(problem) => Phase::Blocked(problem),
            None => Phase::PENDING,
        };
    }

    fn apply_ended(&mut self, name: &str, plan: SavedPlan, run: EndedRun) {
        let touched = run.begun_at.is_some() && !matches!(run.outcome, Some(Outcome::Outdated(_)));
        if touched {
            self.note_applied(name, run.outcome.as_ref());
            self.tell_line(name, &plan, run.outcome.as_ref());
        }
        // A discovery is due after every push, and none ends while an apply runs.
        let is_current = self.talk.discovery.last.is_some() && self.talk.is_live();
        if !touched && self.talk.mr.state == MrState::Merged && !self.talk.is_live() {
            self.announce(wording::merged_unapplied(&[name]));
        }
        let mut phase = match run.outcome {
            Some(Outcome::Applied) => Phase::Applied { plan: plan.clone(), run: run.id },
            Some(Outcome::Outdated(_) | Outcome::Stopped) if !touched && !is_current => {
                Phase::Idle(Idle::Unplanned)
            }
            Some(Outcome::Outdated(why)) => {
                self.void(name, why);
                self.announce(wording::voided_at_apply(name, why));
                return self.stop_the_rest();
            }
            Some(Outcome::Stopped) if !touched => Phase::Planned(plan.clone()),
            None | Some(Outcome::Interrupted) => {
                self.note_interruption(name, &plan, &run);
                Phase::Interrupted { plan: plan.clone(), run: run.id }
            }
            Some(_) => Phase::ApplyFailed { run: run.id },
        };
        let succeeded = matches!(phase, Phase::Applied { .. });
        if succeeded {
            self.talk.interruptions.retain(|lost| lost.on.project.id.name != name);
        } else {
            self.stop_the_rest();
        }
        if let Some(trial) = plan.trial.as_ref().filter(|_| succeeded) {
            phase = self.operation_done(name, &trial.operation).unwrap_or(phase);
        }
        if touched && plan.changes.outputs + plan.changes.unread > 0 {
            self.replan_readers(name);
        }
        if is_current || !self.talk.is_live() {
            return self.set_phase(name, phase);
        }
        if touched {
            let how = if succeeded { "was applied" } else { "**was applied only in part**" };
            let commit = plan.source.refs.head.short();
            self.announce(format!("{} {how} at the earlier commit `{commit}`.", code_name(name)));
        }
        self.set_phase(name, Phase::Idle(Idle::Unplanned));
    }

    /// Of an apply that has begun.
    fn tell_line(&mut self, name: &str, plan: &SavedPlan, outcome: Option<&Outcome>) {
        let Some(ticket) = self.talk.entries.get(name).and_then(|it| self.ticket(it)) else {
            return;
        };
        match outcome {
            Some(Outcome::Applied) if plan.is_partial || plan.trial.is_some() => {}
            Some(Outcome::Applied) => self.world.line.restart(&ticket.state),
            Some(Outcome::Failed(failure)) if failure.changed_nothing => {}
            _ => self.world.line.stop(ticket),
        }
    }

    fn note_applied(&mut self, name: &str, outcome: Option<&Outcome>) {
        let Some(entry) = self.talk.entries.get_mut(name) else { return };
        let Some(state) = entry.state.clone() else { return };
        entry.previous = None;
        if outcome == Some(&Outcome::Applied) {
            self.talk.written_with.insert(state.clone(), entry.project.writing_key.clone());
            match entry.has_new_key() {
                true => self.talk.rekeyed.insert(state.clone(), entry.project.id.clone()),
                false => self.talk.rekeyed.remove(&state),
            };
        }
        if self.talk.applied.insert(Touched { id: entry.project.id.clone(), state })
            && self.talk.mr.state == MrState::Closed
        {
            self.warn_closed_after_apply();
        }
    }

    fn note_interruption(&mut self, name: &str, plan: &SavedPlan, run: &EndedRun) {
        let Some(entry) = self.talk.entries.get(name) else { return };
        self.talk.interruptions.push(Interruption {
            run: run.id,
            on: entry.task(&plan.source),
            release: plan.release.clone(),
            pool: entry.gates.pool.clone(),
            from: run.begun_at.unwrap_or(run.ended_at),
            until: run.ended_at,
            unsettled: run.outcome.is_none(),
            freeing: None,
            was_switching: false,
        });
    }

    /// The worker had only lost contact, or has been restarted and delivered what it had.
    fn heard_from_lost_worker(&mut self, index: usize, run: EndedRun) {
        let lost = &mut self.talk.interruptions[index];
        let (name, state) = (lost.on.project.id.name.clone(), lost.on.project.state.clone());
        lost.unsettled = run.outcome.is_none();
        lost.until = run.ended_at;
        let Some(outcome) = run.outcome else { return };
        self.talk.written_off.remove(&run.id);
        self.announce(wording::worker_is_back(&name, &outcome));
        self.state_arrived(&name);
        if outcome == Outcome::Interrupted {
            return;
        }
        self.talk.interruptions.remove(index);
        let plan = self.talk.entries.get(&name).and_then(|entry| match &entry.phase {
            Phase::Interrupted { plan, .. } => Some(plan.clone()),
            _ => None,
        });
        let trial = plan.as_ref().and_then(|plan| plan.trial.clone());
        if let Some(state) = state.filter(|_| outcome == Outcome::Applied && trial.is_none()) {
            self.world.line.restart(&state);
        }
        let Some(plan) = plan else { return };
        self.note_applied(&name, Some(&outcome));
        let phase = match outcome {
            Outcome::Applied => trial
                .and_then(|trial| self.operation_done(&name, &trial.operation))
                .unwrap_or(Phase::Applied { plan, run: run.id }),
            _ => Phase::ApplyFailed { run: run.id },
        };
        self.set_phase(&name, phase);
    }

    /// What was planned while its worker was away saw an older state.
    fn state_arrived(&mut self, name: &str) {
        self.replan_readers(name);
        if self.talk.is_live()
            && let Some(entry) = self.talk.entries.get_mut(name)
            && matches!(
                entry.phase,
                Phase::Planning { .. } | Phase::Planned(_) | Phase::Unchanged(_)
            )
        {
            entry.void(Outdated::StateChanged);
        }
    }

    fn unlock_ended(&mut self, index: usize, run: EndedRun) {
        let lost = &mut self.talk.interruptions[index];
        lost.freeing = None;
        let name = code_name(&lost.on.project.id.name);
        match run.outcome {
            Some(Outcome::Unlocked { freed }) => {
                self.talk.interruptions.remove(index);
                let result = if freed { "is freed" } else { "was free already" };
                self.announce(format!("the backend's lock on {name} {result}."));
            }
            Some(Outcome::Failed(failure)) => self.reply(wording::unlock_failed(&name, &failure)),
            _ => self.reply(wording::unlock_failed(&name, &Default::default())),
        }
    }
}
