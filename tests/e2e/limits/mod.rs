//! Each stated limit, just under and far over, with memory and time capped.

mod files;
mod runs;
mod server;

use crate::harness::Process;

const MB: usize = 1024 * 1024;

fn cap(process: &Process, megabytes: usize) {
    let limit = rustix::process::Rlimit { current: Some((megabytes * MB) as u64), maximum: None };
    let pid = rustix::process::Pid::from_raw(process.pid().cast_signed());
    rustix::process::prlimit(pid, rustix::process::Resource::Data, limit).unwrap();
}
