//! Flags as OpenTofu takes them.

use std::ffi::OsString;
use std::time::Duration;

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, ArgMatches, Command};
use sluice_engine_module::ProviderSource;
use sluice_engine_module::inputs::VariableArgument;
use sluice_engine_state::StateStore;

use crate::session::CliSession;

/// Inserts the words of `TF_CLI_ARGS` and `TF_CLI_ARGS_name` after the command's name.
pub fn with_environment_args(
    mut arguments: Vec<OsString>,
    variable: impl Fn(&str) -> Option<String>,
) -> Vec<OsString> {
    let is_word = |argument: &OsString| !argument.as_encoded_bytes().starts_with(b"-");
    let Some(first) = arguments.iter().position(is_word) else { return arguments };
    let is_family =
        ["state", "workspace", "providers"].iter().any(|name| arguments[first] == *name);
    let has_member = arguments.get(first + 1).is_some_and(is_word);
    let end = first + 1 + usize::from(is_family && has_member);
    let name = arguments[first..end].join("_".as_ref()).to_string_lossy().replace('-', "_");
    let texts = ["TF_CLI_ARGS".to_owned(), format!("TF_CLI_ARGS_{name}")]
        .into_iter()
        .filter_map(|name| variable(&name));
    // Text with an unclosed quote stays one word, which the parser then refuses.
    let words = Vec::from_iter(texts.flat_map(|text| shlex::split(&text).unwrap_or(vec![text])));
    arguments.splice(end..end, words.into_iter().map(OsString::from));
    arguments
}

/// Lets the flags in `names` be given bare, or with `=true` or `=false`.
pub fn bool_flags(names: &'static [&str]) -> impl Fn(Arg) -> Arg {
    move |arg| if names.contains(&arg.get_id().as_str()) { with_optional_bool(arg) } else { arg }
}

fn with_optional_bool(arg: Arg) -> Arg {
    arg.action(ArgAction::Set)
        .num_args(0..=1)
        .require_equals(true)
        .default_missing_value("true")
        .value_name("BOOL")
        .value_parser(BoolishValueParser::new())
        .hide_possible_values(true)
}

/// Lets every switch of `command` take `=true` or `=false`, as all of OpenTofu's do.
pub fn with_bool_switches(command: Command) -> Command {
    let widen = |arg: Arg| match arg.get_action() {
        ArgAction::SetTrue => {
            with_optional_bool(arg).default_value("false").hide_default_value(true)
        }
        _ => arg,
    };
    command.mut_args(widen).mut_subcommands(with_bool_switches)
}

pub fn provider_source(text: &str) -> Result<ProviderSource, &'static str> {
    ProviderSource::parse(text).ok_or("a provider's address has the form [HOST/]NAMESPACE/NAME")
}

#[derive(clap::Args)]
#[command(mut_args = bool_flags(&["lock", "input"]))]
pub struct LockFlags {
    /// Hold the state's lock
    #[arg(long, default_value_t = true)]
    lock: bool,
    /// How long to wait for the lock
    #[arg(long, value_name = "TIME", default_value = "0s", value_parser = humantime::parse_duration)]
    lock_timeout: Duration,
    /// Ask for approval. A variable is never asked for
    #[arg(long, default_value_t = true)]
    pub input: bool,
}

impl LockFlags {
    pub fn lock(
        &self,
        store: &mut StateStore,
        operation: &str,
        session: &CliSession,
    ) -> sluice_engine_state::Result<()> {
        if self.lock {
            store.lock(operation, self.lock_timeout)?;
        }
        session.catch_signals();
        Ok(())
    }
}

/// Gives long flags the second dash that `clap` expects. OpenTofu writes them with one.
pub fn with_two_dashes(arguments: Vec<OsString>) -> impl Iterator<Item = OsString> {
    arguments.into_iter().map(|argument| match argument.as_encoded_bytes() {
        [b'-', first, _, ..] if first.is_ascii_alphabetic() => {
            [OsString::from("-"), argument].into_iter().collect()
        }
        _ => argument,
    })
}

/// `-var` and `-var-file`, in the order in which they were given.
pub struct VariableFlags(pub Vec<VariableArgument>);

impl VariableFlags {
    /// The names of the variables that `-var` sets.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|argument| {
            if let VariableArgument::Value(pair) = argument { pair.split('=').next() } else { None }
        })
    }
}

impl clap::Args for VariableFlags {
    fn augment_args(command: Command) -> Command {
        let flag = |name| Arg::new(name).long(name).action(ArgAction::Append);
        command.args([
            flag("var").value_name("NAME=VALUE").help("Set a variable"),
            flag("var-file").value_name("FILE").help("Set variables from a file"),
        ])
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for VariableFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = |name| {
            matches
                .indices_of(name)
                .into_iter()
                .flatten()
                .zip(matches.get_many::<String>(name).into_iter().flatten().cloned())
        };
        let values = given("var").map(|(at, pair)| (at, VariableArgument::Value(pair)));
        let mut all: Vec<_> = values
            .chain(given("var-file").map(|(at, path)| (at, VariableArgument::File(path.into()))))
            .collect();
        all.sort_by_key(|&(position, _)| position);
        Ok(Self(all.into_iter().map(|(_, argument)| argument).collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}
