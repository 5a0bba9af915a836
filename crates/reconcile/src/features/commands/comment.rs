//! A command in a comment.

use sluice_model::forge::Role;
use sluice_model::project::Selector;
use sluice_model::text::shorten;

use crate::command::{self, Access, Command, Request, Verb};
use crate::effects::{Announcement, AuditedAction, Message};
use crate::input::CommandComment;
use crate::reconciler::Reconciler;
use crate::record::MrProject;
use crate::render::markup::{code, name, prose};
use crate::render::text;

impl Reconciler<'_> {
    pub(crate) fn handle_comment(&mut self, comment: &CommandComment) {
        self.record.replies.command_written_at(comment.written_at);
        let request = match &comment.parsed {
            Ok(request) => request,
            Err(hint) => {
                self.reply_to_command(comment, nothing_was_run(hint));
                return;
            }
        };
        let verb = request.command.verb();
        // These two commands change nothing, so their answer is a reply and is not audited.
        let only_informs = matches!(verb, Verb::Help | Verb::Version);
        let answer = self.check_is_allowed(comment, request).and_then(|()| {
            if !only_informs {
                self.record.commands.note(&comment.author.login, comment.checks.as_ref());
                self.record.statuses.send_again_if_refused();
            }
            self.carry_out(comment, request)
        });
        match answer {
            Ok(reply) if only_informs => _ = self.reply_to_command(comment, reply),
            Ok(result) => self.report_done(comment, &request.command, result),
            Err(why) => self.refuse(comment, verb, &why),
        }
    }

    /// A repeat that gets no reply is not audited either, so that a flood cannot bury the log.
    fn refuse(&mut self, comment: &CommandComment, verb: Verb, why: &str) {
        if self.reply_to_command(comment, text::refusal(verb.as_str(), why)) {
            let detail =
                format!("{}: {}", code(verb.as_str()), shorten(&why.replace('\n', " "), 500));
            self.effects.audit.push(AuditedAction::new(&comment.author.login, "refused", detail));
        }
    }

    fn report_done(&mut self, comment: &CommandComment, command: &Command, result: String) {
        let (verb, author) = (command.verb(), &comment.author.login);
        self.effects.messages.push(Message::Reaction { comment: comment.id.clone() });
        self.set_latest_line(format!("{} by {}: {result}", code(verb.as_str()), code(author)));
        let reason = match command {
            Command::Freeze(options) => options.reason.clone(),
            _ => None,
        };
        self.effects.audit.push(AuditedAction {
            reason,
            announcement: matches!(verb, Verb::Unlock | Verb::UnlockState)
                .then_some(Announcement::Unlock),
            ..AuditedAction::new(author, verb.as_str(), result)
        });
    }

    fn check_is_allowed(&self, comment: &CommandComment, request: &Request) -> Result<(), String> {
        let verb = request.command.verb();
        if verb == Verb::Help {
            return Ok(());
        }
        let author = code(&comment.author.login);
        if comment.role < Role::Writer {
            return Err(format!(
                "Only people who can push to this repository may command Sluice, and {author} \
                 cannot. Ask one of them to comment."
            ));
        }
        match verb.info().access {
            Access::Admins(action) if comment.role < Role::Admin => {
                return Err(format!(
                    "Only a maintainer or admin of this repository may {action}, and {author} is \
                     neither."
                ));
            }
            Access::Admins(_) | Access::Always => {}
            Access::RunsCode => self.check_code_may_run(comment, verb)?,
        }
        self.check_command_settings(comment, verb, &request.selector)
    }

    fn check_code_may_run(&self, comment: &CommandComment, verb: Verb) -> Result<(), String> {
        let subject = &self.record.subject;
        if self.may_catch_up() {
            if verb != Verb::Plan {
                return Err(
                    "This merge request is merged, and has no plan any more. To plan what \
                    is pending on its target branch, comment `sluice plan`."
                        .to_owned(),
                );
            }
        } else if !self.record.may_plan_and_apply() {
            return Err(
                "This merge request is no longer open. Reopen it, or open a new one.".to_owned()
            );
        }
        if subject.is_from_fork() && !self.context.rules.allow_forks {
            return Err("This merge request comes from a fork, and forks do not run here. Push \
                the branch to this repository, or have the operator set `allow_forks` in \
                `repos.yaml`."
                .to_owned());
        }
        if subject.is_from_fork() && comment.written_at < self.record.head_seen_at {
            return Err(format!(
                "Commit {} reached this fork after the command was written. Read it, then comment \
                 again.",
                code(subject.head().short())
            ));
        }
        Ok(())
    }

    /// Checks what the operator's Atlantis flags allow.
    fn check_command_settings(
        &self,
        comment: &CommandComment,
        verb: Verb,
        selector: &Selector,
    ) -> Result<(), String> {
        let settings = &self.record.command_settings;
        let atlantis_name = verb.info().atlantis_name;
        self.check_is_enabled(verb)?;
        if !settings.team_may(&comment.teams, atlantis_name) {
            return Err(format!(
                "{} is in none of the teams that the operator lets `{atlantis_name}`.{}",
                code(&comment.author.login),
                comment.hidden_team_note()
            ));
        }
        if verb == Verb::Apply && settings.refuses_bare_apply && *selector == Selector::default() {
            return Err(
                "The operator wants each apply to name what it applies, with `-p` or `-d`."
                    .to_owned(),
            );
        }
        if verb == Verb::Unlock
            && let Some(label) = &settings.no_unlock_label
            && self.record.subject.has_label(Some(label))
        {
            let label = code(label);
            return Err(format!("This merge request has the label {label}. Take that off first."));
        }
        Ok(())
    }

    pub(crate) fn check_is_enabled(&self, verb: Verb) -> Result<(), String> {
        let atlantis_name = verb.info().atlantis_name;
        if self.record.command_settings.allows(atlantis_name) {
            return Ok(());
        }
        Err(format!(
            "The operator has not turned it on. They can add `{atlantis_name}` to `--allow-commands`."
        ))
    }

    pub(crate) fn help(&self) -> String {
        command::help(self.record.command_settings.command_name.is_none())
    }

    /// The reply to `sluice version`.
    pub(crate) fn versions(&self, selector: &Selector) -> String {
        let line = |project: &MrProject| {
            Some(format!("\n- {}: {}", name(project.name()), self.record.release_of(project)?))
        };
        let mut lines: String = self.record.selected(selector).filter_map(line).take(100).collect();
        if lines.is_empty() {
            lines += "\nNo selected project has a plan, so none has an engine yet.";
        }
        format!("**Sluice {}**\n{lines}", env!("CARGO_PKG_VERSION"))
    }
}

fn nothing_was_run(hint: &str) -> String {
    format!("**Nothing was run.** {}\n\nComment `sluice help` for the commands.", prose(hint))
}
