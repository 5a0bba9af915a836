//! The command `validate`.

use std::process::ExitCode;

use sluice_engine_core::EngineResult;
use sluice_engine_show::Json;
use sluice_engine_syntax::{Diagnostic, Sources};

use crate::arguments::VariableFlags;
use crate::session::CliSession;
use crate::terminal::{print_line, print_success};

#[derive(clap::Args)]
pub struct Args {
    /// Print the findings as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    variables: VariableFlags,
}

pub fn run(args: &Args, session: &mut CliSession) -> EngineResult<ExitCode> {
    let project = session.root(&args.variables.0).and_then(|root| session.project(root, None));
    let outcome =
        project.and_then(|project| sluice_engine_core::validate(&project, &session.control));
    if !args.json {
        return outcome
            .map(|()| print_success("Success! The configuration is valid."))
            .map(|()| ExitCode::SUCCESS);
    }
    let errors = outcome.err().unwrap_or_default();
    let warnings = session.take_warnings();
    let report = Json::object([
        ("format_version", Json::text("1.0")),
        ("valid", Json::word(errors.is_empty())),
        ("error_count", Json::word(errors.len())),
        ("warning_count", Json::word(warnings.len())),
        (
            "diagnostics",
            Json::array(
                errors
                    .iter()
                    .chain(&warnings)
                    .map(|diagnostic| diagnostic_json(diagnostic, &session.sources)),
            ),
        ),
    ]);
    print_line(&report.0).map(|()| ExitCode::from(u8::from(!errors.is_empty())))
}

pub fn diagnostic_json(diagnostic: &Diagnostic, sources: &Sources) -> Json {
    let range = diagnostic.span.and_then(|span| {
        let source = sources.get(span.file)?;
        let position = |byte: usize| {
            let (number, line) = source.line_at(byte as u32);
            Json::object(
                [("line", number), ("column", byte.saturating_sub(line.start) + 1), ("byte", byte)]
                    .map(|(name, number)| (name, Json::word(number))),
            )
        };
        Some(Json::object([
            ("filename", Json::text(&source.name)),
            ("start", position(span.range().start)),
            ("end", position(span.range().end)),
        ]))
    });
    Json::object([
        ("severity", Json::text(if diagnostic.is_error() { "error" } else { "warning" })),
        ("summary", Json::text(&diagnostic.summary)),
        ("detail", Json::text(&diagnostic.detail)),
        ("range", range.unwrap_or_default()),
    ])
}
