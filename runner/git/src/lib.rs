//! Reads git's config and index, and with the feature `run`, runs git.

pub mod config;
pub mod folders;
pub mod index;
#[cfg(feature = "run")]
mod run;

#[cfg(feature = "run")]
pub use run::*;

/// The hooks that a folder must have to stand in for a repository's own. Others slow git down, or change
/// what it does by being there.
pub const HOOKS: &str = "applypatch-msg commit-msg post-applypatch post-checkout post-commit post-merge \
    post-receive post-rewrite post-update pre-applypatch pre-auto-gc pre-commit pre-merge-commit \
    pre-push pre-rebase pre-receive prepare-commit-msg reference-transaction update";
