//! The system calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::Duration;
use std::{fs, ptr};

use libc::c_int;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::retry_on_intr;

/// A service manager sends these to every process of a service. If the shim died of one, the
/// engine would be killed in the middle of saving its state.
const ENDING_SIGNALS: [c_int; 4] = [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM];

/// SIGCHLD as a descriptor, so that one `poll` waits for children, the worker and the clock.
pub struct ChildSignals(OwnedFd);

impl ChildSignals {
    /// Also blocks [`ENDING_SIGNALS`]. Threads started later inherit both.
    pub fn take_over() -> io::Result<Self> {
        // An ignored signal stays ignored across exec, and `sluice &` in a script ignores SIGINT.
        let taken = [&ENDING_SIGNALS[..], &[libc::SIGCHLD]].concat();
        block_exactly(&taken)?;
        for signal in taken {
            // SAFETY: the default action runs none of our code.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        let flags = libc::SFD_CLOEXEC | libc::SFD_NONBLOCK;
        // SAFETY: the set is initialised and outlives the call.
        let fd = check(unsafe { libc::signalfd(-1, &signal_set(&[libc::SIGCHLD]), flags) })?;
        // SAFETY: the descriptor is new, and nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    /// Waits for a child to end, `other` to be ready or `limit` to pass. True if `other` is ready.
    pub fn wait(&self, other: Option<BorrowedFd<'_>>, limit: Duration) -> io::Result<bool> {
        let watched = [self.0.as_fd()].into_iter().chain(other);
        let mut fds: Vec<_> =
            watched.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let limit = Timespec::try_from(limit).map_err(io::Error::other)?;
        retry_on_intr(|| poll(&mut fds, Some(&limit)))?;
        let _ = rustix::io::read(&self.0, &mut [0; size_of::<libc::signalfd_siginfo>()]);
        Ok(fds.get(1).is_some_and(|other| !other.revents().is_empty()))
    }
}

/// Runs `prepare` in the child, between fork and exec. Only for the shim, before its threads.
pub fn spawn_prepared(
    command: &mut Command,
    mut prepare: impl FnMut() -> io::Result<()> + Send + Sync + 'static,
) -> io::Result<Child> {
    // SAFETY: the shim has one thread when it forks, so the child inherits no held lock.
    unsafe { command.pre_exec(move || prepare().and_then(|()| block_exactly(&[]))) }.spawn()
}

/// Keeps from the program any descriptor that the worker inherited or leaked.
pub fn close_descriptors_on_exec() -> io::Result<()> {
    for entry in fs::read_dir("/proc/self/fd")? {
        let fd = entry?.file_name().to_str().and_then(|name| name.parse::<c_int>().ok());
        if let Some(fd) = fd.filter(|fd| *fd > libc::STDERR_FILENO) {
            // SAFETY: this sets a flag, and neither closes nor uses the descriptor.
            check(unsafe { libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) })?;
        }
    }
    Ok(())
}

/// The kernel grants it only while nothing can write the file. It ends when the file is closed.
pub fn take_read_lease(file: &fs::File) -> io::Result<()> {
    const F_SETSIG: c_int = 10;
    // A writer that came meanwhile would raise SIGIO here, which kills. SIGURG is ignored.
    for (command, value) in [(F_SETSIG, libc::SIGURG), (libc::F_SETLEASE, libc::F_RDLCK)] {
        // SAFETY: the descriptor is open, and both commands take a number.
        check(unsafe { libc::fcntl(file.as_raw_fd(), command, value) })?;
    }
    Ok(())
}

/// The kernel's Landlock ABI version; 0 without Landlock.
pub fn landlock_abi() -> i64 {
    const ASK_VERSION: u32 = 1;
    let call = libc::SYS_landlock_create_ruleset;
    // SAFETY: with this flag the call reads no memory and creates nothing.
    let answer = unsafe { libc::syscall(call, ptr::null::<u8>(), 0usize, ASK_VERSION) };
    answer.max(0) as _
}

fn block_exactly(signals: &[c_int]) -> io::Result<()> {
    // SAFETY: the set is initialised, and the old mask is not asked for.
    check(unsafe { libc::sigprocmask(libc::SIG_SETMASK, &signal_set(signals), ptr::null_mut()) })
        .map(drop)
}

fn signal_set(signals: &[c_int]) -> libc::sigset_t {
    let mut set = MaybeUninit::zeroed();
    // SAFETY: `sigemptyset` initialises the set before anything reads it.
    unsafe {
        libc::sigemptyset(set.as_mut_ptr());
        for signal in signals {
            libc::sigaddset(set.as_mut_ptr(), *signal);
        }
        set.assume_init()
    }
}

fn check(result: c_int) -> io::Result<c_int> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}
