//! One step's output on its way into the log.
//!
//! A plan prints values before its JSON tells which are sensitive. So only what cannot hold one is
//! logged at once, and the rest is held back until the secrets are known.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::path::Path;

use sluice_model::limits::{LOG_BYTES, MB, PLAN_JSON_BYTES};
use sluice_plan::{LineSplitter, Masker, error_excerpt, progress_line};
use sluice_sandbox::Stream;

use crate::identity::Identity;
use crate::log::Log;

/// Of standard error, which is where the engines explain a failure.
const KEPT_ERRORS: usize = 2 * MB;
const EXCERPT_BYTES: usize = 12_000;

/// What to do with standard output. Standard error is always held.
pub enum Stdout {
    /// Every secret that it can hold is known.
    Live(Masker),
    Held,
    /// It is data, and stays out of the log.
    Captured,
}

pub struct Transcript<'a> {
    log: &'a Log,
    identity: &'a Identity,
    mode: Stdout,
    stdout: LineSplitter,
    stderr: LineSplitter,
    held: BufWriter<File>,
    held_bytes: usize,
    /// Not masked.
    pub errors: String,
    pub captured: Vec<u8>,
    /// Of standard output, not masked.
    pub last_line: String,
    /// Whether the engine has said that it works on a resource.
    pub made_progress: bool,
}

impl<'a> Transcript<'a> {
    /// What is held goes into a file without a name in `dir`.
    pub fn new(log: &'a Log, identity: &'a Identity, mode: Stdout, dir: &Path) -> io::Result<Self> {
        Ok(Self {
            log,
            identity,
            mode,
            stdout: LineSplitter::default(),
            stderr: LineSplitter::default(),
            held: BufWriter::new(tempfile::tempfile_in(dir)?),
            held_bytes: 0,
            errors: String::new(),
            captured: Vec::new(),
            last_line: String::new(),
            made_progress: false,
        })
    }

    pub fn push(&mut self, stream: Stream, bytes: &[u8]) {
        let lines = match (stream, &self.mode) {
            (Stream::Stdout, Stdout::Captured) if self.is_overfull() => return,
            (Stream::Stdout, Stdout::Captured) => return self.captured.extend_from_slice(bytes),
            (Stream::Stdout, _) => self.stdout.push(bytes),
            (Stream::Stderr, _) => self.stderr.push(bytes),
        };
        lines.into_iter().for_each(|line| self.take_line(stream, line));
    }

    /// The step has ended.
    pub fn finish(&mut self) {
        for (stream, last) in
            [(Stream::Stdout, self.stdout.finish()), (Stream::Stderr, self.stderr.finish())]
        {
            last.into_iter().for_each(|line| self.take_line(stream, line));
        }
    }

    pub fn is_overfull(&self) -> bool {
        self.captured.len() > PLAN_JSON_BYTES
    }

    fn take_line(&mut self, stream: Stream, line: String) {
        let line = self.identity.mask(line);
        let line = line.as_str();
        if stream == Stream::Stderr {
            if self.errors.len() < KEPT_ERRORS {
                self.errors.extend([line, "\n"]);
            }
            return self.hold(line);
        }
        if !line.is_empty() {
            line.clone_into(&mut self.last_line);
        }
        let progress = progress_line(line);
        self.made_progress |= progress.is_some();
        match (&self.mode, progress) {
            (Stdout::Live(masker), progress) => {
                self.log.line(&masker.mask(progress.as_deref().unwrap_or(line)))
            }
            (_, Some(progress)) => self.log.line(&progress),
            (_, None) => self.hold(line),
        }
    }

    fn hold(&mut self, line: &str) {
        // Past the log's limit it would be cut in any case.
        if self.held_bytes <= LOG_BYTES {
            self.held_bytes += line.len() + 1;
            _ = writeln!(self.held, "{line}");
        }
    }

    /// For when the secrets cannot be learnt: of all that was held, only the headings of the errors
    /// are kept.
    pub fn withhold(&mut self) -> io::Result<()> {
        self.log.line(
            "sluice: the rest of the output is withheld, since its secrets could not be read \
             from the state",
        );
        self.held.rewind()?;
        self.held.get_ref().set_len(0)?;
        let headings = self.errors.lines().filter(|line| line.starts_with("Error: "));
        self.errors = headings.flat_map(|line| [line, "\n"]).collect();
        self.held.write_all(self.errors.as_bytes())
    }

    /// Not masked.
    pub fn held_text(&mut self) -> io::Result<String> {
        self.held.rewind()?;
        io::read_to_string(self.held.get_ref())
    }

    /// Logs what was held, and returns the errors among it, both masked.
    pub fn release(self, masker: &Masker) -> String {
        let copy = || {
            let mut held = self.held.into_inner()?;
            held.rewind()?;
            BufReader::new(held)
                .lines()
                .try_for_each(|line| line.map(|line| self.log.line(&masker.mask(&line))))
        };
        if let Err(error) = tokio::task::block_in_place(copy) {
            self.log.line(&format!("[Some output is lost: {error}]"));
        }
        let masked: String =
            self.errors.lines().map(|line| masker.mask(line).into_owned() + "\n").collect();
        error_excerpt(&masked, EXCERPT_BYTES)
    }
}
