//! What a plan would do. Every text in here has been masked.

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;

use crate::limits::LISTED_RESOURCES;

/// A plan's changes, counted as the engines count them: a replacement is one `add` and one
/// `destroy`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    pub add: u32,
    pub change: u32,
    pub destroy: u32,
    pub import: u32,
    pub moved: u32,
    pub forget: u32,
    pub outputs: u32,
    /// The number of plans that a workflow has not saved, and that may hold anything.
    pub unread: u32,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl std::iter::Sum for Changes {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |a, b| Self {
            add: a.add + b.add,
            change: a.change + b.change,
            destroy: a.destroy + b.destroy,
            import: a.import + b.import,
            moved: a.moved + b.moved,
            forget: a.forget + b.forget,
            outputs: a.outputs + b.outputs,
            unread: a.unread + b.unread,
        })
    }
}

/// What a plan does to a resource. The most dangerous action sorts first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, IntoStaticStr,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Action {
    Delete,
    Replace,
    /// The object leaves the state, but is not destroyed.
    Forget,
    Update,
    Create,
    /// The object is imported, and otherwise unchanged.
    Import,
    /// The object gets a new address, and is otherwise unchanged.
    Move,
    /// A data source that is read during the apply.
    Read,
}

impl Action {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ResourceChange {
    pub address: String,
    pub action: Action,
    /// For a deletion or a replacement, the cause as a clause: "`name` changes".
    pub reason: Option<String>,
    /// Lines for a `diff` code block, with a heading, and each sign in the first column.
    pub diff: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PlanSummary {
    pub changes: Changes,
    /// The changed resources, sorted by action and then in the plan's order.
    pub resources: Vec<ResourceChange>,
    /// The changed outputs, as lines for a `diff` code block.
    pub outputs: String,
    /// Changes made outside the code that affect this plan.
    pub drift: Vec<ResourceChange>,
    /// What the scripts of the project's workflow printed.
    pub printed: String,
}

impl PlanSummary {
    /// Whether the plan may have more changes than `resources` lists.
    pub fn may_be_cut(&self) -> bool {
        self.resources.len() >= LISTED_RESOURCES
    }
}
