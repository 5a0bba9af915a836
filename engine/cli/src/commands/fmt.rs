//! The command `fmt`.

use std::io::Read;
use std::path::{Component, Path, PathBuf};
use std::process::ExitCode;

use similar::TextDiff;
use sluice_engine_core::EngineResult;
use sluice_engine_eval::Diagnostics;
use sluice_engine_eval::functions::clean_path;
use sluice_engine_syntax::{Diagnostic, FILE_BYTES, Sources, format_file};

use crate::arguments::bool_flags;
use crate::session::{CliSession, file_error};
use crate::terminal::print;

const ENDINGS: [&str; 5] = [".tf", ".tofu", ".tfvars", ".tftest.hcl", ".tofutest.hcl"];
const EXIT_ERROR: u8 = 2;
const EXIT_UNFORMATTED: u8 = 3;

#[derive(clap::Args)]
#[command(mut_args = bool_flags(&["list", "write"]))]
pub struct Args {
    /// Files and directories, or - for standard input
    #[arg(default_value = ".")]
    targets: Vec<PathBuf>,
    /// Name the files whose form differs
    #[arg(long, default_value_t = true)]
    list: bool,
    /// Rewrite them
    #[arg(long, default_value_t = true)]
    write: bool,
    /// Show the changes
    #[arg(long)]
    diff: bool,
    /// Write nothing, and exit with 3 if a file's form differs
    #[arg(long)]
    check: bool,
    /// Go into subdirectories too
    #[arg(long)]
    recursive: bool,
}

struct Formatter<'a> {
    args: &'a Args,
    sources: &'a mut Sources,
    lists: bool,
    writes: bool,
    has_found_any: bool,
    errors: Diagnostics,
}

pub fn run(args: &Args, session: &mut CliSession) -> ExitCode {
    let is_stdin = args.targets[0].as_os_str() == "-";
    let mut formatter = Formatter {
        args,
        sources: &mut session.sources,
        lists: args.list && !is_stdin,
        writes: args.write && !is_stdin && !args.check,
        has_found_any: false,
        errors: Vec::new(),
    };
    if is_stdin {
        formatter.attempt(|formatter| formatter.format(Path::new("<stdin>"), std::io::stdin()));
    } else {
        for target in &args.targets {
            formatter.attempt(|formatter| formatter.target(&relative(target)));
        }
    }
    let Formatter { has_found_any, errors, .. } = formatter;
    session.report(&errors);
    match errors[..] {
        [] if args.check && has_found_any => EXIT_UNFORMATTED.into(),
        [] => ExitCode::SUCCESS,
        _ => EXIT_ERROR.into(),
    }
}

/// The shortest form of `path`, from the working directory.
fn relative(path: &Path) -> PathBuf {
    let path = PathBuf::from(clean_path(&path.to_string_lossy()));
    let Some(here) = std::env::current_dir().ok().filter(|_| path.is_absolute()) else {
        return path;
    };
    let shared = path.components().zip(here.components()).take_while(|(a, b)| a == b).count();
    let up = here.components().skip(shared).map(|_| Component::ParentDir);
    let relative = PathBuf::from_iter(up.chain(path.components().skip(shared)));
    if relative.as_os_str().is_empty() { ".".into() } else { relative }
}

fn has_known_ending(path: &Path) -> bool {
    ENDINGS.iter().any(|ending| path.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes()))
}

impl Formatter<'_> {
    /// Keeps the errors of `work`, since one bad file must not stop the others.
    fn attempt(&mut self, work: impl FnOnce(&mut Self) -> EngineResult) {
        let outcome = work(self);
        self.errors.extend(outcome.err().into_iter().flatten());
    }

    fn target(&mut self, path: &Path) -> EngineResult {
        if path.metadata().map_err(file_error(path.display()))?.is_dir() {
            return self.directory(path);
        }
        if !has_known_ending(path) {
            let endings = ENDINGS.join(", ");
            let detail = format!("{} ends in none of {endings}. Leave it out.", path.display());
            return Err(Diagnostic::error("The file cannot be formatted", detail).into());
        }
        self.file(path)
    }

    fn directory(&mut self, dir: &Path) -> EngineResult {
        let entries = dir.read_dir().and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let mut entries = entries.map_err(file_error(dir.display()))?;
        entries.sort_by_key(std::fs::DirEntry::file_name);
        for entry in entries {
            let name = entry.file_name();
            if let [b'.', ..] | [.., b'~'] | [b'#', .., b'#'] = name.as_encoded_bytes() {
                continue;
            }
            let path = dir.strip_prefix(".").unwrap_or(dir).join(name);
            // A link to a directory is not followed, so the walk cannot loop.
            match entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                true if self.args.recursive => self.attempt(|it| it.directory(&path)),
                false if has_known_ending(&path) => self.attempt(|it| it.file(&path)),
                _ => {}
            }
        }
        Ok(())
    }

    fn file(&mut self, path: &Path) -> EngineResult {
        self.format(path, std::fs::File::open(path).map_err(file_error(path.display()))?)
    }

    fn format(&mut self, path: &Path, input: impl Read) -> EngineResult {
        let name = path.display().to_string();
        let mut old = Vec::new();
        input.take(FILE_BYTES as u64 + 1).read_to_end(&mut old).map_err(file_error(&name))?;
        let new = format_file(self.sources.add(&name, old.clone()), &old)?;
        if !(self.lists || self.writes || self.args.diff || self.args.check) {
            return Ok(print(&new)?);
        }
        if new == old {
            return Ok(());
        }
        self.has_found_any = true;
        if self.lists {
            print(format!("{name}\n").as_bytes())?;
        }
        if self.writes {
            std::fs::write(path, &new).map_err(file_error(&name))?;
        }
        if self.args.diff && (self.lists || !self.args.check) {
            let [old, new] = [&old, &new].map(|bytes| String::from_utf8_lossy(bytes));
            let diff = TextDiff::from_lines(&*old, &*new);
            let [from, to] = ["old", "new"].map(|side| format!("{side}/{name}"));
            print(diff.unified_diff().header(&from, &to).to_string().as_bytes())?;
        }
        Ok(())
    }
}
