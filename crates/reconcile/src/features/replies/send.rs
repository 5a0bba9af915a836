//! Sending a reply, and setting the summary comment's "Latest" line.

use crate::effects::Message;
use crate::input::CommandComment;
use crate::reconciler::Reconciler;

impl Reconciler<'_> {
    /// Puts `markdown` on the "Latest" line of the summary comment.
    pub(crate) fn set_latest_line(&mut self, markdown: String) {
        self.record.replies.latest = Some(markdown);
        self.is_urgent = true;
    }

    pub(crate) fn reply(&mut self, body: String) {
        self.reply_once(body);
    }

    /// Replies to a command. In a burst of commands each reply is given once, and a repeat only gets
    /// a reaction. Returns whether it has replied.
    pub(crate) fn reply_to_command(&mut self, comment: &CommandComment, body: String) -> bool {
        // After an outage one reconciliation can hold two bursts. It sends their equal replies once.
        let has_replied = self.record.replies.add_to_burst(&body) && self.reply_once(body);
        if !has_replied {
            self.effects.messages.push(Message::Reaction { comment: comment.id.clone() });
        }
        has_replied
    }

    /// Refuses a `plan` that was accepted, and that discovery has since shown to be wrong.
    pub(crate) fn refuse_after_discovery(&mut self, body: String) {
        self.record.replies.latest = None;
        if self.record.replies.add_to_burst(&body) {
            self.reply(body);
        }
    }

    /// Returns false if this reconciliation has sent the same reply already.
    fn reply_once(&mut self, body: String) -> bool {
        let reply = Message::Reply { body: self.record.with_command_name(body) };
        let is_new = !self.effects.messages.contains(&reply);
        if is_new {
            self.effects.messages.push(reply);
        }
        is_new
    }
}
