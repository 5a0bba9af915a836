//! Atlantis's custom workflows and hooks.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::project::HookProject;
use crate::regexp::Regexp;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workflow {
    pub plan: Vec<WorkflowStep>,
    pub apply: Vec<WorkflowStep>,
    pub import: Vec<WorkflowStep>,
    pub state_rm: Vec<WorkflowStep>,
    /// Whether Terragrunt runs the built-in steps.
    pub is_terragrunt: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BuiltinStep {
    Init,
    Plan,
    Apply,
    Show,
    PolicyCheck,
    Import,
    StateRm,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WorkflowStep {
    /// A built-in step, with its `extra_args`.
    Builtin(BuiltinStep, Vec<String>),
    Run(Script, OutputFilter),
    Set {
        name: String,
        value: String,
    },
    /// Sets a variable to what the script prints.
    SetFrom {
        name: String,
        script: Script,
    },
    /// Sets several variables from a script that prints `A=1,B="x,y"`.
    SetMany {
        script: Script,
        is_shown: bool,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Script {
    pub command: String,
    /// The shell and its arguments, which the command follows.
    pub shell: Vec<String>,
}

/// What becomes of a script's output in the comment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutputFilter {
    pub is_hidden: bool,
    pub strips_refreshing: bool,
    pub redactions: Vec<Regexp>,
}

/// How a project's plan is checked against the policies.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct PolicyStage {
    /// The steps of the `policy_check` stage. `None` runs Conftest alone.
    pub steps: Option<Vec<WorkflowStep>>,
    /// Whether the scripts' output decides, in place of Conftest. Each set has one script.
    pub is_custom: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hooks {
    pub before: Vec<Hook>,
    pub after: Vec<Hook>,
    /// Whether the hooks before a plan run again for each project. They do if they write any file
    /// but the config, since each run then needs that file, or if they [ask about the
    /// project](Hook::asks_about_project).
    pub rerun_per_project: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hook {
    pub script: Script,
    pub description: Option<String>,
    /// The commands that the hook runs for. Empty means all.
    pub commands: BTreeSet<String>,
}

impl Default for Workflow {
    fn default() -> Self {
        let steps = |verbs: &[BuiltinStep]| {
            verbs.iter().map(|verb| WorkflowStep::Builtin(*verb, vec![])).collect()
        };
        Self {
            plan: steps(&[BuiltinStep::Init, BuiltinStep::Plan]),
            apply: steps(&[BuiltinStep::Apply]),
            import: steps(&[BuiltinStep::Init, BuiltinStep::Import]),
            state_rm: steps(&[BuiltinStep::Init, BuiltinStep::StateRm]),
            is_terragrunt: false,
        }
    }
}

impl Workflow {
    /// The workflow of a Terragrunt unit that names none. Terragrunt runs `init` by itself.
    pub fn terragrunt() -> Self {
        let plan = vec![WorkflowStep::Builtin(BuiltinStep::Plan, Vec::new())];
        Self { plan, is_terragrunt: true, ..Self::default() }
    }

    /// Whether the `apply` stage applies the saved plan, as far as its text shows. A call of the
    /// engine that does otherwise is refused when it is made.
    pub fn applies_saved_plan(&self) -> bool {
        let plans_again = self
            .apply
            .iter()
            .any(|step| matches!(step, WorkflowStep::Builtin(BuiltinStep::Plan, _)));
        !plans_again
            && self.apply.iter().any(|step| match step {
                WorkflowStep::Builtin(verb, _) => *verb == BuiltinStep::Apply,
                WorkflowStep::Run(script, _) => script.command.contains("PLANFILE"),
                _ => false,
            })
    }

    /// Each `-flag=value` among the `extra_args` of the `plan` stage, with `$WORKSPACE` filled in.
    pub fn flags(&self, workspace: &str) -> Vec<(String, String)> {
        let args = self.plan.iter().flat_map(|step| match step {
            WorkflowStep::Builtin(_, args) => args.as_slice(),
            _ => &[],
        });
        let value_of = |name: &str| {
            if name == "WORKSPACE" { workspace.to_owned() } else { format!("${{{name}}}") }
        };
        let mut words = args.flat_map(|arg| split_extra_arg(arg, &value_of));
        let mut flags = Vec::new();
        while let Some(word) = words.next() {
            let Some(flag) = word.strip_prefix('-').map(|flag| flag.trim_start_matches('-')) else {
                continue;
            };
            flags.extend(match flag.split_once('=') {
                Some((name, value)) => Some((name.to_owned(), value.to_owned())),
                None if ["var", "var-file", "backend-config"].contains(&flag) => {
                    words.next().map(|value| (flag.to_owned(), value))
                }
                None => None,
            });
        }
        flags
    }

    /// The variable files and backend files among [`Workflow::flags`].
    pub fn input_files(&self, workspace: &str) -> Vec<String> {
        let is_file = |(name, value): &(String, String)| {
            ["var-file", "backend-config"].contains(&name.as_str()) && !value.contains('=')
        };
        self.flags(workspace).into_iter().filter(is_file).map(|(_, file)| file).collect()
    }

    /// Whether the `plan` stage runs a program that could do anything.
    pub fn has_scripts(&self) -> bool {
        self.plan
            .iter()
            .any(|step| matches!(step, WorkflowStep::Run(..) | WorkflowStep::SetMany { .. }))
    }

    /// The values that the workflow passes as `-backend-config`. `None` if only `init` can tell
    /// which backend it sets up.
    pub fn backend_config(&self, workspace: &str) -> Option<Vec<String>> {
        let is_plain = !self.is_terragrunt
            && self.plan.iter().all(|step| matches!(step, WorkflowStep::Builtin(..)));
        let flags =
            self.flags(workspace).into_iter().filter(|(name, _)| name.starts_with("backend"));
        let known = flags.map(|(name, value)| {
            (name == "backend-config" && !value.contains('$')).then_some(value)
        });
        known.collect::<Option<_>>().filter(|_| is_plain)
    }
}

/// The arguments that one of `extra_args` stands for, with `$NAME` and `${NAME}` filled in.
///
/// Atlantis long handed `extra_args` to a shell, so quotes and spaces mean what they do there. The
/// exception is a list or a map, which a shell would have broken. No shell sees the result.
pub fn split_extra_arg(arg: &str, value_of: &dyn Fn(&str) -> String) -> Vec<String> {
    let before_quotes = arg.split(['"', '\'']).next().unwrap_or_default();
    let has_quotes = before_quotes.len() < arg.len();
    let is_list_or_map = before_quotes.replace("${", "").contains(['[', '{']);
    // In `-var=text=two words`, the space is part of the value.
    let are_arguments = |words: &Vec<String>| {
        let is_apart = |pair: &[String]| {
            pair[1].starts_with('-') || (pair[0].starts_with('-') && !pair[0].contains('='))
        };
        !words.is_empty() && (has_quotes || words.len() > 1) && words.windows(2).all(is_apart)
    };
    match shlex::split(arg).filter(|words| !is_list_or_map && are_arguments(words)) {
        Some(words) if is_dollar_quoted(arg) => words,
        Some(words) => words.iter().map(|word| expanded(word, value_of)).collect(),
        None => vec![expanded(arg, value_of)],
    }
}

fn is_dollar_quoted(arg: &str) -> bool {
    let starts_with_single = arg.chars().find(|c| ['"', '\''].contains(c)) == Some('\'');
    arg.contains("\\$")
        || (starts_with_single
            && arg.split('\'').skip(1).step_by(2).any(|quoted| quoted.contains('$')))
}

fn expanded(word: &str, value_of: &dyn Fn(&str) -> String) -> String {
    let mut pieces = word.split('$');
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        let end =
            piece.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(piece.len());
        let braced = piece.strip_prefix('{').and_then(|rest| rest.split_once('}'));
        let (name, rest) = braced.unwrap_or(piece.split_at(end));
        text += &if name.is_empty() { "$".to_owned() } else { value_of(name) };
        text += rest;
    }
    text
}

impl OutputFilter {
    pub fn visible(&self, printed: &str) -> String {
        let mut text = if self.is_hidden { "" } else { printed };
        let refreshing = ["Refreshing state...", "Refreshing Terraform state"];
        let last = refreshing.iter().filter_map(|words| text.rfind(words)).max();
        if let Some(at) = last.filter(|_| self.strips_refreshing) {
            text = text[at..].split_once('\n').map_or("", |(_, rest)| rest);
        }
        self.redacted(text)
    }

    pub fn redacted(&self, text: &str) -> String {
        self.redactions.iter().fold(text.to_owned(), |text, pattern| {
            pattern.replace_all(&text, "${1}<redacted>${2}").into_owned()
        })
    }
}

impl Hook {
    pub fn is_for(&self, command: &str) -> bool {
        self.commands.is_empty() || self.commands.contains(command)
    }

    /// Whether the hook's command names one of the variables that describe a project.
    pub fn asks_about_project(&self) -> bool {
        let mut words = self.script.command.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.any(|word| HookProject::VARIABLES.contains(&word))
    }
}

impl Hooks {
    pub fn is_empty(&self) -> bool {
        self.before.is_empty() && self.after.is_empty()
    }

    /// Whether a hook could change the code that is planned.
    pub fn run_before_plans(&self) -> bool {
        self.before.iter().any(|hook| hook.is_for("plan"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(arg: &str) -> Vec<String> {
        split_extra_arg(arg, &|name| match name {
            "A" => "$B $(id)".to_owned(),
            "B" => "b".to_owned(),
            _ => String::new(),
        })
    }

    #[test]
    fn a_value_is_expanded_once_and_stays_one_argument() {
        assert_eq!(read("x=$A/${B}c$NONE-$"), ["x=$B $(id)/bc-$"]);
        assert_eq!(read("-var \"x=$A\""), ["-var", "x=$B $(id)"]);
    }

    #[test]
    fn extra_args_that_were_written_for_a_shell_mean_the_same() {
        assert_eq!(
            read(r#"-backend-config="key=${B}.tfstate""#),
            ["-backend-config=key=b.tfstate"]
        );
        assert_eq!(read(r#"v="eu""#), ["v=eu"]);
        assert_eq!(read(r#"-var 'zones=["a", "b"]'"#), ["-var", r#"zones=["a", "b"]"#]);
        assert_eq!(
            read("-var-file a.tfvars -lock=false"),
            ["-var-file", "a.tfvars", "-lock=false"]
        );
        assert_eq!(read("-var 'price=$B'"), ["-var", "price=$B"]);
    }

    #[test]
    fn extra_args_that_a_shell_would_break_stay_as_they_are() {
        for arg in [
            r#"-var=zones=["a","b"]"#,
            r#"tags={"a": "b"}"#,
            "-var=name=O'Brien",
            "-var=text=two words",
            r"-var=path=a\b",
            "",
        ] {
            assert_eq!(read(arg), [arg]);
        }
    }
}
