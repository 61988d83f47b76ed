//! Finds a repository's folders as git does, without starting it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use stockade_state::small_file;

/// What a `.git` file starts with.
pub const GITDIR: &[u8] = b"gitdir: ";

/// The path that follows `prefix` in a file that holds one, such as `.git` or `commondir`.
/// To git, a line break before the file's end is part of the path.
pub fn named_path<'a>(text: &'a [u8], prefix: &[u8]) -> Option<&'a Path> {
    let mut path = text.strip_prefix(prefix)?;
    while let [rest @ .., b'\r' | b'\n'] = path {
        path = rest;
    }
    Some(OsStr::from_bytes(path.split(|&byte| byte == 0).next()?).as_ref())
}

/// Where such a file leads. A relative path starts beside it.
pub fn follow(file: &Path, prefix: &[u8]) -> Option<PathBuf> {
    let text = small_file::read(file).ok()?;
    Some(file.with_file_name("").join(named_path(&text, prefix)?))
}

/// The folder with `HEAD` and the one with the objects, for a git folder or a `.git` file.
/// A sandbox may have chosen both.
pub fn own_and_common(dot_git: &Path) -> (PathBuf, PathBuf) {
    let own = follow(dot_git, GITDIR).unwrap_or(dot_git.into());
    let common = follow(&own.join("commondir"), b"").unwrap_or(own.clone());
    (own, common)
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::process::Command;

    use super::*;

    /// What git prints, if it succeeds.
    fn git(folder: &Path, args: &[&str]) -> Option<PathBuf> {
        let mut git = Command::new("git");
        let output = git.current_dir(folder).args(args).output().unwrap();
        let printed = output.stdout.strip_suffix(b"\n").unwrap_or_default();
        (output.status.success()).then(|| OsStr::from_bytes(printed).into())
    }

    #[test]
    fn the_folders_are_those_that_git_finds() {
        let root = tempfile::tempdir().unwrap();
        let top = root.path().join("top");
        for name in ["a", "b", "a ", "a\ngitdir: ../b"] {
            git(root.path(), &["init", "--bare", "--template=", name]).unwrap();
        }
        for folder in ["top", "linked"] {
            fs::create_dir(root.path().join(folder)).unwrap();
        }
        fs::write(root.path().join("linked/HEAD"), "ref: refs/heads/main\n").unwrap();
        let absolute = format!("{}/b", root.path().display());
        for named in [
            "../a",
            "../a\r\n\n",
            "../a \n",
            "../a\0b",
            "../a\ngitdir: ../b",
            &absolute,
        ] {
            fs::write(root.path().join("linked/commondir"), named).unwrap();
            for named in [named, "../linked"] {
                fs::write(top.join(".git"), format!("gitdir: {named}")).unwrap();
                let (own, common) = own_and_common(&top.join(".git"));
                for (ours, question) in [(own, "--git-dir"), (common, "--git-common-dir")] {
                    let theirs = git(&top, &["rev-parse", "--path-format=absolute", question]);
                    assert_eq!(Some(ours.canonicalize().unwrap()), theirs, "{named:?}");
                }
            }
        }
    }
}
