//! Files that send git to another folder: a `.git` that is no folder, and `commondir`.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use stockade_git::folders;

use super::{Files, Judge, OnHost, config};
use crate::nofollow;

impl Judge<'_> {
    /// Whether this `.git` leads to settings that we do not check, or could be made to later.
    pub(super) fn misleads(&self, dot_git: &Path) -> bool {
        let Some(target) = target(dot_git, self.files) else {
            return false;
        };
        let Some(real) = self.straight(&target, dot_git) else {
            return true;
        };
        let obeys = |dir: &PathBuf| real.strip_prefix(dir).is_ok_and(|rest| !is_submodule(rest));
        !self.scope.contains(&real) || self.survey.upward.iter().any(obeys)
    }

    /// Where the `target` named in `file` leads. `None` if it goes through a symlink or back through `..`:
    /// git writes no such path, and a run could redirect it by replacing a name on the way.
    pub(super) fn straight(&self, target: &Path, file: &Path) -> Option<PathBuf> {
        let named = target
            .strip_prefix(file.with_file_name(""))
            .unwrap_or(target);
        let is_up = |part: &Component| *part == Component::ParentDir;
        let mut crooked = named
            .components()
            .skip_while(is_up)
            .any(|part| is_up(&part));
        let real = (self.files).resolve(target, &mut |link, _, _| {
            crooked |= self.scope.contains(link)
        });
        (!crooked).then_some(real)
    }

    /// Whether a known `.git` leads to or through `path`.
    pub(super) fn is_on_a_way(&self, path: &Path) -> bool {
        let ways = &self.survey.ways;
        let next = ways.get(ways.partition_point(|way| way.as_path() < path));
        next.is_some_and(|way| way.starts_with(path))
    }

    /// `git worktree add` writes `worktrees/NAME/commondir`, leading two folders up.
    pub(super) fn is_usual_commondir(&self, path: &Path) -> bool {
        let in_worktrees = path
            .ancestors()
            .nth(2)
            .is_some_and(|folder| folder.ends_with("worktrees"));
        !self.files.is_link(path)
            && named_in(path, b"", self.files)
                .is_none_or(|named| in_worktrees && named.as_os_str() == "../..")
    }
}

/// Whether this part of a git folder has a config of its own.
fn is_submodule(part: &Path) -> bool {
    let before = if part.starts_with("worktrees") { 2 } else { 0 };
    part.iter()
        .nth(before)
        .is_some_and(|name| name == "modules")
}

/// The git folder of the work tree at `top`, if it has one.
pub fn git_dir(top: &Path) -> PathBuf {
    let dot_git = top.join(".git");
    target(&dot_git, &OnHost).map_or(dot_git, |path| OnHost.real(&path))
}

/// The git folder that has the objects and branches of the work tree at `top`.
pub fn common_dir(top: &Path) -> PathBuf {
    let own = git_dir(top);
    shared_by(&own).unwrap_or(&own).to_owned()
}

/// The main git folder, if `git_dir` is that of a linked worktree.
pub fn shared_by(git_dir: &Path) -> Option<&Path> {
    let worktrees = git_dir
        .parent()
        .filter(|above| above.ends_with("worktrees"));
    worktrees?.parent()
}

/// What a `.git` file or symlink names, with no link followed yet.
pub fn target(dot_git: &Path, files: &dyn Files) -> Option<PathBuf> {
    let link = nofollow::read_link(&files.locate(dot_git)).ok();
    let named = link.or_else(|| named_in(dot_git, folders::GITDIR, files))?;
    Some(beside(dot_git, named.as_os_str().as_bytes()))
}

pub fn beside(file: &Path, target: &[u8]) -> PathBuf {
    file.with_file_name("").join(OsStr::from_bytes(target))
}

/// The path that a file holds. The file is empty for a moment while git writes it.
fn named_in(file: &Path, prefix: &[u8], files: &dyn Files) -> Option<PathBuf> {
    let text = nofollow::read(&files.locate(file), config::MAX_SIZE).ok();
    Some(folders::named_path(&text.filter(|text| !text.is_empty())?, prefix)?.into())
}
