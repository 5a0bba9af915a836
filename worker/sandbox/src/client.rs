//! The worker's side: starts a shim and passes its output on.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};
use tokio_util::sync::CancellationToken;

use crate::protocol::{self, Report, Spec, failed_to};
use crate::{AddressRange, Ending, Exit, Limits, Step, Stream, Support, relay, scratch};

#[derive(Clone, Debug)]
pub struct Sandbox {
    shim: PathBuf,
    shim_args: Vec<String>,
    metadata: Vec<AddressRange>,
    intercepts: bool,
}

impl Sandbox {
    /// `shim`, run with `shim_args`, must call [`crate::supervise`].
    /// No step connects to an address in `metadata`, unless it says that it may.
    pub fn new(shim: PathBuf, shim_args: Vec<String>, metadata: Vec<AddressRange>) -> Self {
        Self { shim, shim_args, metadata, intercepts: true }
    }

    /// The same sandbox, with every address blocked as a metadata address is.
    pub fn offline(&self) -> Self {
        let all = ["0.0.0.0/0", "::/0"].map(|range| range.parse().expect("it is a range"));
        Self { metadata: all.into(), ..self.clone() }
    }

    pub fn support(&self) -> Support {
        Support::of_this_kernel(self.intercepts)
    }

    /// Tries whether a shim can intercept a step's system calls here, with a `chmod` from `path`.
    /// If not, says why, and runs all later steps without that part of the sandbox.
    pub async fn try_intercepting(&mut self, path: &str) -> Result<(), String> {
        let step = Step {
            program: "sh".into(),
            args: vec!["-c".into(), r#"chmod 700 "$TMPDIR""#.into()],
            env: [("PATH".into(), format!("{path}:/usr/bin:/bin"))].into(),
            dir: "/".into(),
            read: Vec::new(),
            write: Vec::new(),
            may_reach_metadata: false,
            limits: Limits {
                time: Duration::from_secs(60),
                memory_bytes: u64::MAX,
                grace: Duration::ZERO,
            },
        };
        let mut printed = Vec::new();
        let mut keep = |_, bytes: &[u8]| printed.extend_from_slice(bytes);
        let why = match self.run(&step, &CancellationToken::new(), &mut keep).await {
            Ok(Ending { exit: Exit::Code(0), .. }) => return Ok(()),
            Ok(Ending { exit, .. }) if printed.is_empty() => format!("it ended with {exit:?}"),
            Ok(_) => String::from_utf8_lossy(&printed).trim().to_owned(),
            Err(error) => error.to_string(),
        };
        self.intercepts = false;
        Err(why)
    }

    /// Runs `step`. When this returns, nothing that the step started is alive.
    ///
    /// Dropping the future acts as `stop` does, but does not wait. An error means that the
    /// program did not start, or that its shim was killed.
    pub async fn run(
        &self,
        step: &Step,
        stop: &CancellationToken,
        output: &mut (dyn FnMut(Stream, &[u8]) + Send),
    ) -> io::Result<Ending> {
        if stop.is_cancelled() {
            return Ok(Ending { exit: Exit::Stopped { code: None }, refused: None });
        }
        let blocks = self.intercepts && !step.may_reach_metadata;
        let spec = protocol::line(&Spec {
            step: step.clone(),
            scratch_root: scratch::root(),
            intercepts: self.intercepts,
            blocked: if blocks { self.metadata.clone() } else { Vec::new() },
        })?;
        let (mut shim, mut control) = self.start()?;
        control.write_all(&spec).await.map_err(|error| failed_to("reach the sandbox", error))?;

        let (Some(mut stdout), Some(mut stderr)) = (shim.stdout.take(), shim.stderr.take()) else {
            return Err(io::Error::other("the sandbox has no output pipes"));
        };
        let (mut out, mut err) = (vec![0; relay::CHUNK], vec![0; relay::CHUNK]);
        let (mut out_open, mut err_open, mut stopping) = (true, true, false);
        while out_open || err_open {
            tokio::select! {
                read = stdout.read(&mut out), if out_open => match read? {
                    0 => out_open = false,
                    n => output(Stream::Stdout, &out[..n]),
                },
                read = stderr.read(&mut err), if err_open => match read? {
                    0 => err_open = false,
                    n => output(Stream::Stderr, &err[..n]),
                },
                () = stop.cancelled(), if !stopping => {
                    stopping = true;
                    // This fails only if the shim has already gone.
                    let _ = control.shutdown().await;
                }
            }
        }

        let mut reports = Vec::new();
        // A shim that died early resets the socket; its exit status says more than that error.
        let _ = control.read_to_end(&mut reports).await;
        conclude(&reports, shim.wait().await?)
    }

    fn start(&self) -> io::Result<(Child, UnixStream)> {
        let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
        ours.set_nonblocking(true)?;
        let shim = Command::new(&self.shim)
            .args(&self.shim_args)
            .env_clear()
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            // Ctrl-C goes to the terminal's group, and the worker decides what it means.
            .process_group(0)
            .spawn()
            .map_err(|error| failed_to(format!("start {}", self.shim.display()), error))?;
        Ok((shim, UnixStream::from_std(ours)?))
    }
}

fn conclude(reports: &[u8], status: ExitStatus) -> io::Result<Ending> {
    match serde_json::Deserializer::from_slice(reports).into_iter().map_while(Result::ok).last() {
        Some(Report::Ended(ending)) => Ok(ending),
        Some(Report::Failed { not_found, message }) => {
            let kind = if not_found { io::ErrorKind::NotFound } else { io::ErrorKind::Other };
            Err(io::Error::new(kind, message))
        }
        Some(Report::Started { group, scratch }) => {
            // The kernel has killed the program, but not its providers.
            if let Some(group) = Pid::from_raw(group) {
                let _ = kill_process_group(group, Signal::KILL);
            }
            scratch::remove(&scratch);
            Err(io::Error::other(format!("the sandbox died ({status}), and the program with it")))
        }
        None => Err(io::Error::other(format!("the sandbox died as it started ({status})"))),
    }
}
