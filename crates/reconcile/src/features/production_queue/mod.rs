//! Starting the runs that write a state. In production they go one at a time in the repository, or in
//! all that share its queue. Freezes, windows and stops are part of this.

mod comment;
mod emergency;
mod freeze;
pub mod queue;
mod start;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use self::emergency::Emergency;
use self::queue::{QueueEntry, QueueWait};

/// A merge request's own view of the repository's queue, for its comment.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct QueueState {
    /// The run that is next to write a state, and why it has to wait.
    waiting: Option<(Uuid, QueueWait)>,
    /// The stop that holds the waiting run, whatever else does.
    stop: Option<QueueEntry>,
    /// The projects whose failure in this merge request has stopped the queue.
    stopped_by: Vec<String>,
    emergency: Option<Emergency>,
}

impl QueueState {
    pub fn forget_emergency(&mut self) {
        self.emergency = None;
    }

    pub fn wait(&self) -> Option<&QueueWait> {
        self.waiting.as_ref().map(|(_, wait)| wait)
    }
}
