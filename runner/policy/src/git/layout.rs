//! Which folders make up the repository at a workspace.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::Host;
use crate::paths::{Link, Node, Resolved, Resolver, within};
use stockade_git::{config, folders};

/// How many folders are searched for the settings of worktrees and submodules.
const MAX_SEARCHED: usize = 1536;

/// The top of the work tree around `folder`. `core.worktree` has no say.
pub(crate) fn work_tree(folder: &Path) -> Option<&Path> {
    // Anyone can put a `.git` in a sticky folder such as /tmp.
    let shared = |top: &Path| fs::metadata(top).is_ok_and(|meta| meta.mode() & 0o1000 != 0);
    let has_git = |top: &&Path| top.join(".git").symlink_metadata().is_ok();
    let top = folder.ancestors().find(has_git)?;
    (top == folder || !shared(top)).then_some(top)
}

#[derive(Clone, Debug)]
pub(crate) struct Repository {
    /// Holds `HEAD` and the index.
    pub own: PathBuf,
    /// Holds objects, refs and settings.
    pub common: PathBuf,
    /// The links that git follows to get there.
    pub links: Vec<Link>,
}

impl Repository {
    /// The repository at `top`, if its folders are inside it or provably belong to it.
    ///
    /// A sandbox can rewrite `.git` and, once it has the git folder, `commondir`. So the first
    /// counts only if the other side agrees, and the second is never read.
    pub fn at(top: &Path, resolver: &mut Resolver) -> Option<Self> {
        let own = named_folder(top, resolver)?;
        let common = match worktree_owner(&own.path, top, resolver) {
            Some(common) => common,
            None if within(&own.path, top) || is_submodule(&own, top, resolver) => own.path.clone(),
            None => return None,
        };
        Some(Self {
            own: own.path,
            common,
            links: own.links,
        })
    }

    /// The folders that lie outside the work tree.
    pub fn outside(&self, top: &Path) -> Vec<PathBuf> {
        let mut folders = vec![self.own.clone(), self.common.clone()];
        folders.dedup();
        folders.retain(|folder| !within(folder, top));
        folders
    }

    /// The files that may hold settings: its own, its worktrees', its submodules', and all that they include.
    pub fn config_files(&self, host: &Host) -> Vec<PathBuf> {
        let (mut files, mut pending) = (Vec::new(), vec![self.common.clone()]);
        for _ in 0..MAX_SEARCHED {
            let Some(folder) = pending.pop() else { break };
            if folder == self.common || folder.join("HEAD").is_file() {
                files.extend(["config", "config.worktree"].map(|name| folder.join(name)));
                pending.extend(["modules", "worktrees"].map(|name| folder.join(name)));
            } else if let Ok(entries) = fs::read_dir(&folder) {
                pending.extend(entries.flatten().take(MAX_SEARCHED).map(|e| e.path()));
            }
        }
        files.push(self.own.join("config.worktree"));
        config::with_included(files, &host.home, 4 * MAX_SEARCHED, config::read)
    }

    pub(super) fn settings(&self) -> Vec<config::Setting> {
        config::read(&self.common.join("config"))
    }
}

/// The folder that `.git` at `top` is, links to or names.
pub(crate) fn named_folder(top: &Path, resolver: &mut Resolver) -> Option<Resolved> {
    let dot_git = top.join(".git");
    let mut own = resolver.resolve(&dot_git);
    if own.node == Node::File {
        own = resolver.resolve(&folders::follow(&dot_git, folders::GITDIR)?);
    }
    (own.node == Node::Folder).then_some(own)
}

/// The repository that lists `own` as the folder of a worktree at `top`.
fn worktree_owner(own: &Path, top: &Path, resolver: &mut Resolver) -> Option<PathBuf> {
    let common = own
        .parent()
        .filter(|p| p.ends_with("worktrees"))?
        .parent()?;
    let back = folders::follow(&own.join("gitdir"), b"")?;
    // The last part is not resolved: another work tree's `.git` could be a link to this one's.
    let points_back = back.ends_with(".git") && resolver.resolve(back.parent()?).path == top;
    (points_back && common.join("HEAD").is_file() && common.join("objects").is_dir())
        .then(|| common.into())
}

/// Whether `own` is where the repository around `top` keeps a submodule of that path.
fn is_submodule(own: &Resolved, top: &Path, resolver: &mut Resolver) -> bool {
    let mut expected = || {
        let outer = work_tree(top.parent()?)?;
        let modules = Repository::at(outer, resolver)?.own.join("modules");
        Some(modules.join(top.strip_prefix(outer).ok()?))
    };
    expected().is_some_and(|expected| expected == own.path)
}
