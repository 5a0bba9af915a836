//! Tells a command or flag of OpenTofu that the engine lacks from a typing error.
//!
//! The table has all of OpenTofu 1.12's, and is asked only about what the parser has rejected. So it
//! needs no change when the engine learns a command or a flag.

use std::ffi::OsString;

use clap::error::{ContextKind, ContextValue, ErrorKind};
use sluice_engine_syntax::Diagnostic;

const EVERYWHERE: &str = "no-color compact-warnings consolidate-warnings consolidate-errors \
    concise deprecation version v install-autocomplete uninstall-autocomplete";
const VARIABLES: &str = "var var-file";
const JSON: &str = "json json-into";
const LOCK: &str = "lock lock-timeout";
const STATE_FILES: &str = "state state-out backup";
const REMOTE: &str = "ignore-remote-version";
const PLANNING: &str = "input parallelism refresh destroy refresh-only target target-file exclude \
    exclude-file replace";
const APPLYING: &str = "auto-approve show-sensitive suppress-forget-errors";
const TAINTING: &[&str] = &[VARIABLES, JSON, LOCK, STATE_FILES, REMOTE, "allow-missing"];

/// Each command, with its flags.
const COMMANDS: &[(&str, &[&str])] = &[
    ("apply", &[VARIABLES, JSON, LOCK, STATE_FILES, PLANNING, APPLYING]),
    ("console", &[VARIABLES, JSON, LOCK, "input state"]),
    ("destroy", &[VARIABLES, JSON, LOCK, STATE_FILES, PLANNING, APPLYING]),
    ("fmt", &["list write diff check recursive"]),
    ("force-unlock", &[VARIABLES, JSON, "force"]),
    ("get", &[VARIABLES, JSON, "update test-directory"]),
    ("graph", &[VARIABLES, "draw-cycles type module-depth verbose plan"]),
    ("import", &[VARIABLES, JSON, LOCK, STATE_FILES, REMOTE, "input parallelism config"]),
    (
        "init",
        &[
            VARIABLES,
            JSON,
            LOCK,
            REMOTE,
            "input backend cloud backend-config from-module get upgrade plugin-dir lockfile",
            "test-directory force-copy reconfigure migrate-state",
        ],
    ),
    ("login", &[VARIABLES, JSON, "input"]),
    ("logout", &[JSON]),
    ("metadata", &[]),
    ("metadata functions", &["json"]),
    ("output", &[VARIABLES, JSON, "raw state show-sensitive"]),
    (
        "plan",
        &[
            VARIABLES,
            JSON,
            LOCK,
            STATE_FILES,
            PLANNING,
            "detailed-exitcode out generate-config-out show-sensitive",
        ],
    ),
    ("providers", &[VARIABLES, "test-directory"]),
    ("providers lock", &[VARIABLES, JSON, "platform fs-mirror net-mirror"]),
    ("providers mirror", &[VARIABLES, JSON, "platform"]),
    ("providers schema", &[VARIABLES, "json"]),
    ("refresh", &[VARIABLES, JSON, LOCK, STATE_FILES, PLANNING]),
    ("show", &[VARIABLES, JSON, "show-sensitive state plan config module"]),
    ("state list", &[VARIABLES, JSON, "state id"]),
    ("state mv", &[VARIABLES, JSON, LOCK, STATE_FILES, REMOTE, "dry-run backup-out"]),
    ("state pull", &[VARIABLES]),
    ("state push", &[VARIABLES, JSON, LOCK, REMOTE, "force"]),
    ("state replace-provider", &[VARIABLES, JSON, LOCK, REMOTE, "auto-approve backup state"]),
    ("state rm", &[VARIABLES, JSON, LOCK, REMOTE, "dry-run backup state"]),
    ("state show", &[VARIABLES, JSON, "show-sensitive state"]),
    ("taint", TAINTING),
    ("test", &[VARIABLES, JSON, "filter test-directory verbose"]),
    ("untaint", TAINTING),
    ("validate", &[VARIABLES, JSON, "test-directory no-tests"]),
    ("version", &["json"]),
    ("workspace delete", &[VARIABLES, JSON, LOCK, "force"]),
    ("workspace list", &[VARIABLES, JSON]),
    ("workspace new", &[VARIABLES, JSON, LOCK, "state"]),
    ("workspace select", &[VARIABLES, JSON, "or-create"]),
    ("workspace show", &[VARIABLES]),
];

pub fn refusal(what: &str) -> Diagnostic {
    let detail = format!("The embedded engine does not have {what}. Use OpenTofu for this.");
    Diagnostic::error("Unsupported by the embedded engine", detail).refusing()
}

/// The refusal for `arguments`, if `parser` has rejected them with `error` and OpenTofu would not.
pub fn refusal_for(
    parser: &clap::Command,
    arguments: &[OsString],
    error: &clap::Error,
) -> Option<Diagnostic> {
    let (name, is_known) = command_in(parser, arguments);
    let own_flags = COMMANDS.iter().find(|(own, _)| *own == name).map(|(_, flags)| *flags);
    if own_flags.is_some() && !is_known && error.use_stderr() {
        return Some(refusal(&format!("the command \"{name}\"")));
    }
    let ContextValue::String(given) = error.get(ContextKind::InvalidArg)? else { return None };
    let flag = given.strip_prefix('-')?.trim_start_matches('-').split('=').next()?;
    let groups = own_flags.into_iter().flatten().chain([&EVERYWHERE]);
    let is_theirs = groups.flat_map(|group| group.split(' ')).any(|own| own == flag);
    let of = if name.is_empty() { name } else { format!(" of \"{name}\"") };
    (is_theirs && error.kind() == ErrorKind::UnknownArgument)
        .then(|| refusal(&format!("the flag -{flag}{of}")))
}

/// The name of the command that `arguments` ask for, and whether `parser` has it.
fn command_in(mut parser: &clap::Command, arguments: &[OsString]) -> (String, bool) {
    let mut words = arguments.iter().map(|argument| argument.to_string_lossy());
    let mut name = Vec::new();
    while let Some(word) = words.next().filter(|_| parser.has_subcommands()) {
        if ["--chdir", "--var", "--var-file", "--test-directory"].contains(&&*word) {
            words.next();
        } else if let Some(command) = parser.find_subcommand(&*word) {
            name.push(command.get_name().to_owned());
            parser = command;
        } else if !word.starts_with('-') {
            name.push(word.into_owned());
            break;
        }
    }
    (name.join(" "), !parser.has_subcommands())
}
