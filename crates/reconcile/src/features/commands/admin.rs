//! What people do on the dashboard or through the API. Each action is reported on the merge request.

use sluice_model::project::Selector;

use crate::effects::{Announcement, AuditedAction};
use crate::features::apply_rules::Asker;
use crate::input::{AdminAction, AdminActionKind};
use crate::reconciler::Reconciler;
use crate::render::markup::{block, code};

impl Reconciler<'_> {
    /// The server has already checked that the person's role allows the action.
    pub(crate) fn handle_admin_action(&mut self, action: AdminAction) {
        let AdminAction { by, role, kind, reason } = action;
        let only = |name: &String| Selector { names: vec![name.clone()], ..Selector::default() };
        let (action, answer) = match &kind {
            AdminActionKind::Cancel { run } => ("cancel", self.cancel_run(*run)),
            // An admin's `unlock` comment also restarts the production queue. Here that is an action
            // of its own.
            AdminActionKind::Unlock { project } => {
                let asker = Asker { login: &by, role, checks: None };
                ("unlock", self.unlock_projects(asker, &only(project)))
            }
            AdminActionKind::UnlockState { project } => {
                ("unlock --state", self.unlock_state(&only(project), false))
            }
            AdminActionKind::RestartQueue => ("restart the production queue", self.restart_queue()),
        };
        if let Ok(result) = &answer {
            let what = match kind {
                AdminActionKind::RestartQueue => "A restart of the production queue".to_owned(),
                _ => code(action),
            };
            let summary =
                format!("{what} by {}, through the dashboard or the API: {result}", code(&by));
            let mut reply = summary.clone();
            if let Some(reason) = &reason {
                reply += &format!("\n\nThe reason:\n\n{}", block("", reason, 4_000));
            }
            self.reply(reply);
            self.set_latest_line(summary);
            let is_unlock = matches!(
                kind,
                AdminActionKind::Unlock { .. } | AdminActionKind::UnlockState { .. }
            );
            let announcement = is_unlock.then_some(Announcement::Unlock);
            let audited = AuditedAction::new(&by, action, result.clone());
            self.effects.audit.push(AuditedAction { reason, announcement, ..audited });
        }
        self.effects.answer = Some(answer);
    }
}
