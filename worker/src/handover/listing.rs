//! What a fresh checkout holds, and taking a used one back to that.

use std::collections::HashMap;
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use sha2::{Digest, Sha256};
use walkdir::{DirEntry, WalkDir};

use crate::archive::Moment;

const DEFAULT_ACL: &str = "system.posix_acl_default";

/// By path from the root, which is itself among them.
pub struct Listing(HashMap<PathBuf, Entry>);

struct Entry {
    /// With the type.
    mode: u32,
    changed: Moment,
    content: Content,
}

enum Content {
    /// Its default ACL decides the modes of the files that are made in it.
    Dir {
        acl: Vec<u8>,
    },
    Link,
    File {
        digest: [u8; 32],
    },
}

impl Listing {
    /// No run may start before the file system's clock has moved on: see [`Moment::now_in`].
    pub fn of(root: &Path) -> io::Result<Self> {
        let listed = |found: walkdir::Result<DirEntry>| {
            let found = found?;
            Ok((within(root, &found), Entry::of(found.path(), &found.metadata()?)?))
        };
        walk(root).map(listed).collect::<io::Result<_>>().map(Self)
    }

    /// Removes all that is not exactly as listed, and tells whether nothing is missing then.
    ///
    /// No run may have the right to write under `root` any more.
    pub fn prune(&self, root: &Path) -> io::Result<bool> {
        let (mut all, mut kept) = (walk(root), 0);
        while let Some(found) = all.next().transpose()? {
            let listed = self.0.get(&within(root, &found));
            if listed.is_some_and(|entry| entry.is_at(found.path()).unwrap_or(false)) {
                kept += 1;
            } else if found.file_type().is_dir() {
                all.skip_current_dir();
                fs::remove_dir_all(found.path())?;
            } else {
                fs::remove_file(found.path())?;
            }
        }
        Ok(kept == self.0.len())
    }
}

impl Entry {
    fn of(path: &Path, facts: &Metadata) -> io::Result<Self> {
        let content = if facts.is_dir() {
            Content::Dir { acl: default_acl(path)? }
        } else if facts.is_symlink() {
            Content::Link
        } else {
            Content::File { digest: digest_of(File::open(path)?)? }
        };
        Ok(Self { mode: facts.mode(), changed: Moment::of(facts), content })
    }

    fn is_at(&self, path: &Path) -> io::Result<bool> {
        let facts = fs::symlink_metadata(path)?;
        // This also tells of a second name, which can be reopened even after it is unlinked.
        let is_untouched = Moment::of(&facts) == self.changed;
        Ok(match &self.content {
            _ if facts.mode() != self.mode => false,
            Content::Dir { acl } => is_untouched || default_acl(path)? == *acl,
            Content::Link => is_untouched,
            // A write through a mapping can leave the time as it was, or be yet to come.
            Content::File { digest } => {
                is_untouched && digest_of(sluice_sandbox::open_alone(path)?)? == *digest
            }
        })
    }
}

fn default_acl(dir: &Path) -> io::Result<Vec<u8>> {
    let mut acl = [0; 4096];
    match rustix::fs::lgetxattr(dir, DEFAULT_ACL, &mut acl) {
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(Vec::new()),
        length => Ok(acl[..length?].to_vec()),
    }
}

fn walk(root: &Path) -> walkdir::IntoIter {
    WalkDir::new(root).follow_root_links(false).into_iter()
}

fn within(root: &Path, found: &DirEntry) -> PathBuf {
    found.path().strip_prefix(root).expect("a walk stays under its root").to_owned()
}

fn digest_of(mut file: File) -> io::Result<[u8; 32]> {
    let (mut hash, mut chunk) = (Sha256::new(), [0; 16 << 10]);
    loop {
        match file.read(&mut chunk)? {
            0 => return Ok(hash.finalize().into()),
            n => hash.update(&chunk[..n]),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::Permissions;
    use std::os::unix::fs::{PermissionsExt, symlink};

    use rustix::fs::{CWD, Mode, XattrFlags, mkfifoat, setxattr};

    use super::*;

    const ALL: [&str; 5] = ["", "app", "app/main.tf", "link", "readme"];

    /// What is left of a checkout after `run`, which also gets a directory outside it.
    fn left_after<T>(run: impl FnOnce(&Path, &Path) -> io::Result<T>) -> Vec<String> {
        let dir = tempfile::tempdir().unwrap();
        let (root, outside) = (dir.path().join("repo"), dir.path().join("outside"));
        for place in [&root, &outside] {
            fs::create_dir_all(place.join("app")).unwrap();
            fs::write(place.join("app/main.tf"), "code").unwrap();
        }
        fs::write(root.join("readme"), "text").unwrap();
        symlink("readme", root.join("link")).unwrap();
        let listing = Listing::of(&root).unwrap();
        Moment::now_in(dir.path()).unwrap();
        // A process that another test is starting has a copy of our descriptors for a moment.
        for file in ["app/main.tf", "readme"] {
            let is_alone = |_| sluice_sandbox::open_alone(&root.join(file)).is_ok();
            assert!((0..1_000_000).any(is_alone));
        }

        let _held = run(&root, &outside).unwrap();
        let is_whole = listing.prune(&root).unwrap();
        assert!(outside.join("app/main.tf").exists(), "it went through a link");
        let left = walk(&root).flatten().map(|it| within(&root, &it).display().to_string());
        let mut left = Vec::from_iter(left);
        left.sort();
        assert_eq!(is_whole, left == ALL);
        left
    }

    #[test]
    fn what_a_run_added_goes() {
        let left = left_after(|root, outside| {
            fs::create_dir_all(root.join("app/.terraform/modules"))?;
            fs::write(root.join("app/terraform.tfstate"), "secret")?;
            symlink(outside, root.join("away"))
        });
        assert_eq!(left, ALL);
    }

    #[test]
    fn a_file_that_differs_or_could_still_change_goes() {
        type Deed = fn(&Path, &Path) -> io::Result<Option<File>>;
        let deeds: [Deed; 8] = [
            |file, _| fs::write(file, "evil").map(|()| None),
            |file, _| fs::set_permissions(file, Permissions::from_mode(0o755)).map(|()| None),
            |file, outside| fs::hard_link(file, outside.join("other name")).map(|()| None),
            |file, outside| {
                fs::hard_link(file, outside.join("other name"))?;
                fs::remove_file(outside.join("other name")).map(|()| None)
            },
            |file, _| File::open(file).map(Some),
            |file, _| File::options().write(true).open(file).map(Some),
            |file, outside| {
                fs::remove_file(file)?;
                symlink(outside.join("app/main.tf"), file).map(|()| None)
            },
            |file, _| {
                fs::remove_file(file)?;
                Ok(mkfifoat(CWD, file, Mode::from_raw_mode(0o644)).map(|()| None)?)
            },
        ];
        for (at, deed) in deeds.into_iter().enumerate() {
            let left = left_after(|root, outside| deed(&root.join("app/main.tf"), outside));
            assert_eq!(left, ["", "app", "link", "readme"], "deed {at}");
        }
    }

    #[test]
    fn other_content_goes_even_if_its_time_is_right() {
        let dir = tempfile::tempdir().unwrap();
        let file = dir.path().join("main.tf");
        fs::write(&file, "code").unwrap();
        let listed = Entry::of(&file, &file.metadata().unwrap()).unwrap();
        fs::write(&file, "evil").unwrap();
        let listed = Entry { changed: Moment::of(&file.metadata().unwrap()), ..listed };
        assert!(!listed.is_at(&file).unwrap_or(false));
    }

    #[test]
    fn a_directory_that_would_give_new_files_other_modes_goes() {
        // The version, and then read access for the owner, the group and others.
        let entry = |tag: u8| [tag, 0, 4, 0, 255, 255, 255, 255];
        let acl = [&[2, 0, 0, 0][..], &entry(1), &entry(4), &entry(32)].concat();
        let left = left_after(|root, _| {
            Ok(setxattr(root.join("app"), DEFAULT_ACL, &acl, XattrFlags::empty())?)
        });
        assert_eq!(left, ["", "link", "readme"]);
    }

    #[test]
    fn a_link_that_leads_elsewhere_goes() {
        let left = left_after(|root, _| {
            fs::remove_file(root.join("link"))?;
            symlink("app", root.join("link"))
        });
        assert_eq!(left, ["", "app", "app/main.tf", "readme"]);
    }

    #[test]
    fn a_link_in_the_place_of_a_directory_is_not_followed() {
        let swap = |dir: &Path, target: &Path| {
            fs::remove_dir_all(dir)?;
            symlink(target, dir)
        };
        let left = left_after(|root, outside| swap(&root.join("app"), &outside.join("app")));
        assert_eq!(left, ["", "link", "readme"]);
        assert!(left_after(swap).is_empty());
    }
}
