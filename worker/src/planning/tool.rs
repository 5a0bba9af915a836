//! Runs a program that judges a plan in the sandbox, away from the checkout and the run's variables.

use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use sluice_model::limits::MB;
use sluice_sandbox::{Exit, Limits, Sandbox, Step, Stream};

use crate::driver::Driver;
use crate::environment::Variables;
use crate::error::{JobError, Result};

pub const TIME: Duration = Duration::from_secs(300);
pub const OUTPUT_BYTES: usize = 64 * MB;
/// How much of a failed program's output is shown.
const ERROR_BYTES: usize = 1_500;

/// A tool's answer, or why it has none, as text that follows "failed:" and is not masked yet.
pub type Answer<T> = std::result::Result<T, String>;

pub struct Call<'a> {
    /// A name to look up, or an absolute path.
    pub program: &'a str,
    pub args: Vec<String>,
    pub env: Variables,
    pub dir: PathBuf,
    pub read: &'a Path,
    /// The only directory that the program may write.
    pub home: &'a Path,
}

pub struct Printed {
    pub code: i32,
    pub stdout: Vec<u8>,
    pub stderr: String,
}

impl Printed {
    /// `why`, followed by the program's own words.
    pub fn failure(&self, why: &str) -> String {
        format!("{why}.\n{}", self.stderr.trim()).trim_end().to_owned()
    }

    pub fn exit_failure(&self) -> String {
        self.failure(&format!("it exited with {}", self.code))
    }
}

pub async fn run(
    driver: &Driver<'_>,
    sandbox: &Sandbox,
    call: Call<'_>,
) -> Result<Answer<Printed>> {
    let Call { program: name, args, mut env, dir, read, home } = call;
    let worker = &driver.attempt.worker;
    let mut found = worker.program_dirs.iter().map(|dir| dir.join(name)).chain([name.into()]);
    let Some(program) = found.find(|path| path.is_absolute() && path.is_file()) else {
        return Ok(Err(format!("the worker has no `{name}` in SLUICE_ENGINE_PATH or PATH.")));
    };
    let path = worker.environment.for_plan().remove("PATH").unwrap_or_default();
    env.entry("PATH".to_owned()).or_insert(path);
    env.insert("HOME".to_owned(), home.display().to_string());
    env.insert("LANG".to_owned(), "C.UTF-8".to_owned());
    let own = [program.clone(), read.to_owned()];
    let step = Step {
        program,
        args,
        env,
        dir,
        read: [&worker.settings.run_read[..], &worker.tool_dirs, &own].concat(),
        write: vec![home.to_owned()],
        may_reach_metadata: false,
        limits: limits(driver),
    };
    let (mut stdout, mut stderr) = (Vec::new(), Vec::new());
    Ok(match capture(driver, sandbox, &step, &mut stdout, &mut stderr).await {
        Ok(Exit::Stopped { .. }) => return Err(JobError::Cancelled),
        Ok(Exit::Code(_)) if stdout.len().max(stderr.len()) == OUTPUT_BYTES => {
            Err(format!("it printed over {} MB.", OUTPUT_BYTES / MB))
        }
        Ok(Exit::Code(code)) => {
            Ok(Printed { code, stdout, stderr: String::from_utf8_lossy(&stderr).into_owned() })
        }
        Ok(Exit::Signal(signal)) => Err(format!("it was killed by signal {signal}.")),
        Ok(Exit::TimedOut { .. }) => Err(format!("it took over {} seconds.", TIME.as_secs())),
        Ok(Exit::OutOfMemory) => Err("it ran out of memory.".to_owned()),
        Err(error) => Err(format!(
            "it did not start: {error}. If it needs other files, name them in SLUICE_RUN_READ."
        )),
    })
}

pub fn limits(driver: &Driver<'_>) -> Limits {
    let memory_bytes = driver.attempt.worker.settings.memory_bytes;
    Limits { time: TIME, memory_bytes, grace: Duration::from_secs(1) }
}

/// Runs `step`, and keeps up to [`OUTPUT_BYTES`] of each stream.
pub async fn capture(
    driver: &Driver<'_>,
    sandbox: &Sandbox,
    step: &Step,
    stdout: &mut Vec<u8>,
    stderr: &mut Vec<u8>,
) -> io::Result<Exit> {
    let mut gather = |stream, bytes: &[u8]| {
        let kept = if stream == Stream::Stdout { &mut *stdout } else { &mut *stderr };
        kept.extend_from_slice(&bytes[..bytes.len().min(OUTPUT_BYTES - kept.len())]);
    };
    Ok(sandbox.run(step, &driver.stop, &mut gather).await?.exit)
}

/// Keeps the start and the end of a masked error, since a program's last words often say the most.
pub fn abridged(error: &str) -> String {
    let end = error.floor_char_boundary(ERROR_BYTES / 3);
    let start = error.ceil_char_boundary(error.len().saturating_sub(ERROR_BYTES * 2 / 3));
    if start <= end {
        error.to_owned()
    } else {
        format!("{}\n…\n{}", &error[..end], &error[start..])
    }
}
