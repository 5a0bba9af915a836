//! Freezes and windows: the commands `freeze` and `thaw`, and what they hold.

use std::collections::BTreeSet;

use sluice_model::Time;
use sluice_model::apply_rules::ApplyRules;
use sluice_model::time::{in_utc, parse_end};
use sluice_model::windows::closed_at;
use uuid::Uuid;

use super::queue::{Freeze, Hold, ProductionQueue, Timing};
use crate::blockers::Blocker;
use crate::command::FreezeOptions;
use crate::context::Context;
use crate::effects::Answer;
use crate::reconciler::Reconciler;
use crate::record::{MrProject, MrRecord};
use crate::render::markup::{name, name_list};

impl Freeze {
    /// `stages` are those of the repository's projects. The error is Markdown.
    pub fn new(
        by: &str,
        options: &FreezeOptions,
        stages: &[String],
        now: Time,
    ) -> Result<Self, String> {
        let known = |typed: &String| {
            let stage = stages.iter().find(|stage| stage.eq_ignore_ascii_case(typed.trim()));
            stage.cloned().ok_or_else(|| {
                let known = match name_list(stages) {
                    names if names.is_empty() => {
                        "Sluice knows of none that has a stage.".to_owned()
                    }
                    names => format!("Their stages are {names}."),
                };
                format!("No project of this repository is in the stage {}. {known}", name(typed))
            })
        };
        Ok(Self {
            by: by.to_owned(),
            reason: options.reason.clone(),
            stage: options.stage.as_ref().map(known).transpose()?,
            until: options.until.as_ref().map(|text| parse_end(text, now)).transpose()?,
        })
    }

    /// Where and for how long no apply starts, as Markdown. `repo` stands for the whole repository,
    /// and `thaw` says how a freeze with no end is ended.
    pub fn extent(&self, repo: &str, thaw: &str) -> String {
        let place = self.stage.as_ref().map(|stage| format!("the stage {} of ", name(stage)));
        let end = self.until.map_or_else(|| thaw.to_owned(), in_utc);
        format!("no apply starts in {}{repo} until {end}.", place.unwrap_or_default())
    }
}

impl Context {
    /// A merge request can move a project to a later stage, but not out of the freeze of its own.
    pub(crate) fn stages_of(&self, project: &MrProject) -> BTreeSet<String> {
        let merged = project.on_default_branch.iter().map(|old| &old.project_rules);
        let of_state = self.owner_of(project.state.as_ref()).map(|owner| &owner.rules);
        let all = merged.chain(of_state).chain([&project.rules]);
        all.filter_map(|rules| Some(rules.stage.as_ref()?.name.clone())).collect()
    }
}

impl MrRecord {
    fn timing(&self, stages: BTreeSet<String>, rules: &ApplyRules, now: Time) -> Timing {
        let closed_window = closed_at(&rules.windows, now);
        Timing { stages, closed_window, is_emergency: self.is_in_emergency(now) }
    }

    /// `None` for a run that nothing holds, such as a recovery.
    pub(super) fn timing_of(&self, run: Uuid, now: Time) -> Option<Timing> {
        let permission = self.permission(run)?;
        Some(self.timing(permission.stages.clone(), &permission.rules, now))
    }

    /// Why `run` may not begin at `now`, as Markdown that starts in lower case.
    pub fn why_held(&self, run: Uuid, queue: &ProductionQueue, now: Time) -> Option<String> {
        Some(match queue.hold(&self.timing_of(run, now)?)? {
            Hold::Frozen(_) => "applies were frozen before it began.".to_owned(),
            Hold::OutsideWindow(_) => "its window closed before it began.".to_owned(),
        })
    }
}

impl Reconciler<'_> {
    pub(crate) fn freeze(&mut self, by: &str, options: &FreezeOptions) -> Answer {
        let freeze = Freeze::new(by, options, &self.context.stages, self.context.now)?;
        let answer = freeze.extent("this repository", "an admin comments `sluice thaw`");
        self.context.production_queue.freeze(freeze);
        Ok(answer)
    }

    pub(crate) fn thaw(&mut self, stage: Option<&str>) -> Answer {
        let queue = &mut self.context.production_queue;
        let has_thawed = queue.thaw(stage);
        let left = queue.what_holds().unwrap_or_default();
        match (has_thawed, stage) {
            (true, _) if left.is_empty() => {
                Ok("applies may start again, and those that were waiting go on.".to_owned())
            }
            (true, _) => Ok(format!("that freeze has ended. {left}")),
            (false, Some(stage)) if !queue.freezes.is_empty() => {
                Err(format!("The stage {} has no freeze of its own. {left}", name(stage)))
            }
            (false, _) => Err("Applies are not frozen.".to_owned()),
        }
    }

    /// Refuses a whole command while the whole repository is frozen.
    pub(crate) fn check_not_frozen(&self) -> Result<(), String> {
        let timing = self.record.timing(BTreeSet::new(), &ApplyRules::default(), self.context.now);
        self.context.production_queue.hold(&timing).map_or(Ok(()), |hold| Err(hold.refusal()))
    }

    pub(crate) fn timing_blocker(&self, project: &MrProject) -> Option<Blocker> {
        let context = &*self.context;
        let rules = context.current_apply_rules(project);
        let timing = self.record.timing(context.stages_of(project), &rules, context.now);
        context.production_queue.hold(&timing).map(Blocker::Held)
    }
}
