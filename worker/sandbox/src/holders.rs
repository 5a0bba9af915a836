//! Telling whether any process still holds a file that it opened earlier.

use std::fs::File;
use std::io;
use std::path::Path;

use crate::sys;

/// The magic numbers of ext4, XFS, Btrfs and tmpfs. Overlayfs, for one, does not count a mapping
/// whose descriptor was closed.
const COUNT_HOLDERS: [u32; 4] = [0xEF53, 0x5846_5342, 0x9123_683E, 0x0102_1994];

/// Whether [`open_alone`] can be trusted on the file system of `dir`.
pub fn counts_holders_in(dir: &Path) -> bool {
    rustix::fs::statfs(dir).is_ok_and(|it| COUNT_HOLDERS.contains(&(it.f_type as u32)))
}

/// Fails if any process has the file open or mapped.
pub fn open_alone(path: &Path) -> io::Result<File> {
    let file = File::open(path)?;
    sys::take_sole_lease(&file).map(|()| file)
}
