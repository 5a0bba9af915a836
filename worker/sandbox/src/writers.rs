//! Telling whether any process can still write a file that it opened earlier.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::sys;

/// The magic numbers of ext4, XFS, Btrfs and tmpfs. Overlayfs, for one, does not count a mapping
/// whose descriptor was closed.
const COUNT_WRITERS: [u32; 4] = [0xEF53, 0x5846_5342, 0x9123_683E, 0x0102_1994];

/// Whether [`open_unless_written`] can be trusted on the file system of `dir`.
pub fn knows_writers_in(dir: &Path) -> bool {
    rustix::fs::statfs(dir).is_ok_and(|it| COUNT_WRITERS.contains(&(it.f_type as u32)))
}

/// Fails if any process has the file open or mapped for writing.
pub fn open_unless_written(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    sys::take_read_lease(&file).map(|()| file)
}
