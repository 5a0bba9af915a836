//! The command `console`.

use std::io::{BufRead, IsTerminal, Read, Write};
use std::process::ExitCode;

use sluice_engine_core::{ConsoleScope, EngineResult};
use sluice_engine_syntax::{
    Diagnostic, Expr, ExprKind, FILE_BYTES, Severity, Sources, parse_expression,
};
use sluice_engine_value::Value;

use crate::arguments::{LockFlags, VariableFlags};
use crate::session::CliSession;
use crate::terminal::report;

const HELP: &str = "Type an expression, such as max(1, 2) or var.name, to see its value. An \
    open bracket goes on to the next line. type(…) shows a type, and exit or Ctrl-D ends.";

/// The limit on the lines of one expression, since each new line has all of them parsed again.
const MAX_LINES: usize = 2_000;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    variables: VariableFlags,
    /// The console reads the state once and never writes it, so it takes no lock.
    #[command(flatten)]
    _locking: LockFlags,
}

/// What the console prints for `line`.
pub fn answer(
    line: &str,
    evaluate: impl Fn(&Expr) -> EngineResult<Value>,
    sources: &mut Sources,
) -> EngineResult<String> {
    let expr = parse_expression(sources.add("<console-input>", line), line)
        .map_err(|error| vec![error])?;
    match &expr.kind {
        ExprKind::Call(call)
            if matches!(&*call.name, "type" | "core::type")
                && call.arguments.len() == 1
                && !call.spreads_last =>
        {
            evaluate(&call.arguments[0]).map(|value| value.ty().in_full())
        }
        _ => evaluate(&expr).map(|value| value.to_string()),
    }
}

/// Whether more lines could make `text` an expression.
fn is_unfinished(text: &str) -> bool {
    let error = parse_expression(Default::default(), text).err();
    error.is_some_and(|error| {
        error.span.is_some_and(|span| span.range().start >= text.len())
            || error.detail.starts_with("The heredoc needs")
    })
}

pub(crate) fn run(args: &Args, session: &mut CliSession) -> EngineResult<ExitCode> {
    let mut root = session.root_with_encryption(&args.variables.0)?;
    // A variable that has no value is unknown here.
    for (name, variable) in &root.module.variables {
        if variable.default.is_none() && !root.given.contains_key(name) {
            root.variables.insert(name.clone(), variable.accept(Some(&Value::dynamic()), None));
        }
    }
    let variables = root.values()?;
    let state = session.store(&root)?.read()?.unwrap_or_default();
    let project = session.project(root, Some(&state))?;
    session.report(&[]);
    let CliSession { control, sources, .. } = session;
    ConsoleScope::with(&project, &variables, &state, control, |scope| {
        if scope.errors.iter().any(|error| error.severity == Severity::Refusal) {
            return Err(scope.errors.clone());
        }
        if !report(&scope.errors, sources) {
            eprintln!("\nThe console goes on. What depends on these errors is unknown.");
        }
        Ok(ExitCode::from(u8::from(!converse(scope, sources))))
    })?
}

/// Answers each expression, and returns whether the input ended without an error. When the input is
/// a pipe, the first error ends it.
fn converse(scope: &ConsoleScope, sources: &mut Sources) -> bool {
    let is_interactive = std::io::stdin().is_terminal();
    let mut pending = Vec::new();
    loop {
        if is_interactive {
            eprint!("{}", if pending.is_empty() { "> " } else { "  " });
        }
        let length = std::io::stdin()
            .lock()
            .take(FILE_BYTES as u64 + 1)
            .read_until(b'\n', &mut pending)
            .unwrap_or(0);
        let text = String::from_utf8_lossy(&pending).into_owned();
        let printed = match text.trim() {
            "" if length == 0 => return true,
            "exit" => return true,
            "" => Ok(String::new()),
            "help" => Ok(HELP.to_owned()),
            _ if text.lines().count() > MAX_LINES => Err(vec![Diagnostic::error(
                "Expression too long",
                format!(
                    "The console takes at most {MAX_LINES} lines for one. Put it in a local value."
                ),
            )]),
            _ if length > 0 && is_unfinished(&text) => continue,
            _ => answer(&text, |expr| scope.evaluate(expr), sources),
        };
        pending.clear();
        let continues = match printed {
            Ok(text) => writeln!(std::io::stdout(), "{text}").is_ok(),
            Err(errors) => report(&errors, sources) || is_interactive,
        };
        if !continues {
            return false;
        }
    }
}
