//! Who a spool file belongs to. A process owns its files for as long as it holds its lock file,
//! which the operating system releases however the process ends.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use crate::private;

/// The folder's `.gitignore`. It names only our files, in case the folder has others.
const GITIGNORE: &str = "/v1-*\n/.gitignore\n";

pub(super) fn lock_path(dir: &Path, owner: u64) -> PathBuf {
    dir.join(format!("v1-{owner:016x}.owner"))
}

/// Where an owner writes a batch before it renames it into place.
pub(super) fn draft_path(dir: &Path, owner: u64) -> PathBuf {
    lock_path(dir, owner).with_extension("draft")
}

pub(super) fn of_lock_file(name: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_prefix("v1-")?.strip_suffix(".owner")?, 16).ok()
}

/// Makes the folder if need be, and takes `owner`'s lock in it.
pub(super) fn register(dir: &Path, owner: u64) -> io::Result<File> {
    private::create_folder(dir)?;
    let gitignore = dir.join(".gitignore");
    if !gitignore.metadata().is_ok_and(|file| file.len() > 0) {
        private::file()
            .write(true)
            .create(true)
            .open(gitignore)?
            .write_all(GITIGNORE.as_bytes())?;
    }
    let path = lock_path(dir, owner);
    loop {
        let file = private::file().write(true).create(true).open(&path)?;
        file.lock()?;
        // Before we locked it, another process may have cleared it away as a dead owner's.
        if path.try_exists()? {
            return Ok(file);
        }
    }
}

/// Whether `owner` still runs. If not, its lock file and draft are cleared away.
pub(super) fn is_alive(dir: &Path, owner: u64) -> bool {
    let file = match File::open(lock_path(dir, owner)) {
        Ok(file) => file,
        Err(error) => return error.kind() != ErrorKind::NotFound,
    };
    match file.try_lock_shared() {
        Ok(()) => {
            retire(dir, owner);
            false
        }
        Err(TryLockError::WouldBlock | TryLockError::Error(_)) => true,
    }
}

pub(super) fn retire(dir: &Path, owner: u64) {
    let _ = fs::remove_file(draft_path(dir, owner));
    let _ = fs::remove_file(lock_path(dir, owner));
}
