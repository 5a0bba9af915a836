//! What Sluice says about a freeze, a window, a stop and a wait in the production queue.

use sluice_model::forge::ForgeKind;
use sluice_model::time::in_utc;
use uuid::Uuid;

use super::queue::{Freeze, Hold, ProductionQueue, QueueEntry, QueueWait};
use crate::render::comment::SummaryComment;
use crate::render::markup::{Level, alert, code, name, name_list};

const IN_AN_EMERGENCY: &str =
    "If it cannot wait, an admin comments `sluice apply --emergency --reason TEXT`.";

impl Freeze {
    pub(super) fn describe(&self) -> String {
        let reason = self.reason.as_deref().map(|why| format!(": {}", code(why)));
        let (by, reason) = (code(&self.by), reason.unwrap_or_default());
        let place = self
            .stage
            .as_ref()
            .map_or("this repository".to_owned(), |stage| format!("the stage {}", name(stage)));
        let until = self.until.map(|time| format!(" until {}", in_utc(time))).unwrap_or_default();
        format!("Applies in {place} are frozen by {by}{until}{reason}.")
    }
}

impl ProductionQueue {
    /// The freezes and the stops that hold applies back, as sentences of Markdown.
    pub fn what_holds(&self) -> Option<String> {
        let stopped = (!self.stopped_by.is_empty()).then(|| {
            let projects = name_list(self.stopped_by.iter().map(|stop| &stop.project));
            format!("The production queue is stopped by {projects}.")
        });
        let all = Vec::from_iter(self.freezes.iter().map(Freeze::describe).chain(stopped));
        (!all.is_empty()).then(|| all.join(" "))
    }
}

impl Hold {
    /// What holds a run, as sentences, and when that ends, as an adverb.
    fn describe(&self) -> (String, &'static str) {
        match self {
            Self::Frozen(freeze) if freeze.until.is_some() => {
                (freeze.describe(), "after that time")
            }
            Self::Frozen(freeze) => (freeze.describe(), "after an admin's `sluice thaw`"),
            Self::OutsideWindow(closed) => match closed.opening() {
                Some(time) => {
                    (format!("Its next window for applies opens on {}.", code(&time)), "then")
                }
                None => ("Its rules name windows that never overlap.".to_owned(), "once they do"),
            },
        }
    }

    pub(crate) fn refusal(&self) -> String {
        let (what, when) = self.describe();
        format!("{what} Comment again {when}. {IN_AN_EMERGENCY}")
    }

    pub(crate) fn refusal_on_dashboard(&self) -> String {
        let (what, when) = self.describe();
        format!("{what} Try again {when}.")
    }
}

impl QueueEntry {
    /// Whose run this is. `quote` marks up a repository's name. A bare number would link to a merge
    /// request of the reader's own repository.
    fn place(&self, forge: ForgeKind, quote: fn(&str) -> String) -> String {
        match (&self.other_repo, self.number) {
            (Some(repo), Some(number)) => format!("merge request {number} of {}", quote(repo)),
            (Some(repo), None) => quote(repo),
            (None, number) => forge.mention(number),
        }
    }
}

impl QueueWait {
    /// Plain text that follows "Waiting for".
    pub(crate) fn waits_for(&self, forge: ForgeKind) -> String {
        match self {
            Self::Held(Hold::Frozen(freeze)) => format!("the end of the freeze by {}", freeze.by),
            Self::Held(Hold::OutsideWindow(closed)) => closed
                .opening()
                .map_or("a window".to_owned(), |time| format!("its window on {time}")),
            Self::Stopped(by) => {
                let place = by.place(forge, str::to_owned);
                format!("{} in {place}, which stopped the queue", by.project)
            }
            Self::Behind(ahead) => {
                format!("{} in {}", ahead.project, ahead.place(forge, str::to_owned))
            }
        }
    }
}

impl SummaryComment<'_> {
    pub(crate) fn queue_headline(&self) -> Option<&'static str> {
        Some(match self.record.production_queue.wait()? {
            QueueWait::Held(Hold::Frozen(_)) => "🧊 Applies are frozen",
            QueueWait::Held(Hold::OutsideWindow(_)) => "🚦 Waiting for a window",
            QueueWait::Stopped(_) => "🚦 The production queue is stopped",
            QueueWait::Behind(_) => "🚦 Waiting for the production queue",
        })
    }

    /// The status of a project's row, if the project's `run` waits in the queue.
    pub(crate) fn queue_status(&self, run: Uuid) -> Option<String> {
        let (_, wait) =
            self.record.production_queue.waiting.as_ref().filter(|waiting| waiting.0 == run)?;
        let (lead, entry) = match wait {
            QueueWait::Held(Hold::Frozen(_)) => return Some("🧊 Waiting for a thaw".to_owned()),
            QueueWait::Held(Hold::OutsideWindow(_)) => {
                return Some("🚦 Waiting for its window".to_owned());
            }
            QueueWait::Stopped(entry) => ("Queue stopped by", entry),
            QueueWait::Behind(entry) => ("Waiting for", entry),
        };
        Some(format!("🚦 {lead} {} in {}", name(&entry.project), entry.place(self.forge, code)))
    }

    pub(crate) fn how_the_queue_wait_ends(&self) -> Option<String> {
        let queue = &self.record.production_queue;
        let wait = match queue.wait()? {
            QueueWait::Held(hold) => match (hold.describe(), &queue.stop) {
                ((what, when), None) => format!("{what} This goes on {when}. {IN_AN_EMERGENCY}"),
                ((what, when), Some(by)) => {
                    let (stopped, restart) = self.describe_stop(by);
                    format!("{what} {stopped} This goes on {when}, and only once {restart}.")
                }
            },
            QueueWait::Stopped(by) => {
                let (stopped, restart) = self.describe_stop(by);
                format!("{stopped} This goes on when {restart}.")
            }
            QueueWait::Behind(_) => {
                "Production goes one project at a time, and this goes on in its turn.".to_owned()
            }
        };
        Some(format!("{wait} To leave the queue, comment `sluice cancel`."))
    }

    /// What has stopped the queue, as a sentence, and what restarts it, as a clause.
    fn describe_stop(&self, by: &QueueEntry) -> (String, String) {
        let (project, place) = (name(&by.project), by.place(self.forge, code));
        let restart = match by.number {
            Some(_) => format!("comments `sluice unlock` in {place}"),
            None => "restarts the queue on the dashboard".to_owned(),
        };
        (
            format!("Production is stopped, since {project} did not finish in {place}."),
            format!("that project is applied, or an admin {restart}"),
        )
    }

    pub(crate) fn queue_stopped_alert(&self) -> Option<String> {
        let projects = &self.record.production_queue.stopped_by;
        let body = format!(
            "**The production queue is stopped**, since {} did not finish. No other production \
             project in the queue is applied until it succeeds, or an admin comments \
             `sluice unlock` here.",
            name_list(projects)
        );
        (!projects.is_empty()).then(|| alert(Level::Caution, &body))
    }
}
