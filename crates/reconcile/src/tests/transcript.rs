//! A readable record of all that a test's merge request sees: whole comments, replies and statuses.
//! Each is compared with a snapshot when its test ends. `cargo insta review` shows what has changed.

use std::cell::Cell;
use std::collections::HashMap;
use std::fmt::Write;

use uuid::Uuid;

use crate::{Effects, Input, Message};

const UUID_LENGTH: usize = 36;

thread_local! {
    /// How many transcripts the current test has ended. Each test has a thread of its own.
    static ENDED: Cell<usize> = const { Cell::new(0) };
}

#[derive(Default)]
pub struct Transcript {
    text: String,
    last_comment: String,
    /// What each run is, such as `plan of app`.
    runs: HashMap<Uuid, String>,
}

impl Transcript {
    pub fn inputs(&mut self, inputs: &[Input]) {
        for input in inputs {
            let line = match input {
                Input::MergeRequest { mr, .. } => {
                    format!("the merge request is {:?} at {}", mr.state, mr.head.short())
                }
                Input::Command(comment) => {
                    format!("{} comments: {}", comment.author.login, comment.text)
                }
                Input::Admin(_) => "an admin acts on the dashboard".to_owned(),
                Input::Dashboard(action) => format!("{} acts on the dashboard", action.by),
                Input::WorkingTree(_) => "a working tree arrives".to_owned(),
                Input::TargetMoved { .. } => "the target branch moves".to_owned(),
                Input::RunEnded(run) => match &run.outcome {
                    Some(outcome) => format!("{} ends: {:?}", self.runs[&run.id], outcome.status()),
                    None => format!("the worker of the {} vanishes", self.runs[&run.id]),
                },
                Input::Internal(_) => "another part of Sluice reports".to_owned(),
                Input::Checks { .. } | Input::Reviews { .. } => {
                    "the forge reports the approvals".to_owned()
                }
                Input::ApiRequest { .. } => "a request comes through the API".to_owned(),
            };
            _ = writeln!(self.text, ">>> {line}");
        }
    }

    /// `comment` is the summary comment, if the effects bring it up to date.
    pub fn effects(&mut self, effects: &Effects, comment: Option<String>) {
        for run in &effects.runs {
            let kind = format!("{:?}", run.kind).to_lowercase();
            let name = run.project.as_ref().map_or(kind.clone(), |it| format!("{kind} of {it}"));
            self.runs.insert(run.id, name);
        }
        for message in &effects.messages {
            _ = match message {
                Message::Reply { body } => writeln!(self.text, "[reply]\n{}\n", body.trim_end()),
                Message::Status(it) | Message::FirstStatus(it) => {
                    writeln!(self.text, "[status] {}: {:?}: {}", it.name, it.state, it.description)
                }
                Message::EndOldStatuses { commit } => {
                    writeln!(self.text, "[end old statuses] {}", commit.short())
                }
                Message::Merge { .. } => writeln!(self.text, "[merge]"),
                Message::SummaryComment(_) | Message::Reaction { .. } => Ok(()),
            };
        }
        if let Some(comment) = comment.filter(|comment| *comment != self.last_comment) {
            _ = writeln!(self.text, "[comment]\n{comment}");
            self.last_comment = comment;
        }
    }

    /// The text, with each run's id replaced by what the run is.
    fn text(&self) -> String {
        let mut pieces = self.text.split("/runs/");
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (id, rest) = piece.split_at(UUID_LENGTH);
            let run = &self.runs[&id.parse().unwrap()];
            _ = write!(text, "/runs/{}{rest}", run.replace(' ', "-"));
        }
        text
    }

    pub fn assert_snapshot(&self) {
        let thread = std::thread::current();
        let test = thread.name().unwrap().trim_start_matches("tests::").replace("::", "-");
        let name = match ENDED.replace(ENDED.get() + 1) {
            0 => test,
            earlier => format!("{test}-{}", earlier + 1),
        };
        insta::with_settings!({ prepend_module_to_snapshot => false, omit_expression => true }, {
            insta::assert_snapshot!(name, self.text());
        });
    }
}
