//! Runs git in a repository that a sandbox may have written.
//!
//! Such a repository's config, attributes and refs are hostile. Git is started so that none of them
//! can run a program or make one object stand for another. In case git has a flaw, it is also
//! [`Confined`], unless it has to reach a remote.

mod access;
mod commit;
mod confined;
mod objects;
mod process;
mod query;
mod rebase;
mod tree;
mod watchdog;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::{env, io};

use crate::folders;
use access::{Access, READ, WRITE};
pub use commit::Commit;
pub use confined::Confined;
pub use objects::{Object, Objects};
pub use process::{exchange, finish, spawn_piped, succeeded};
pub use tree::{Change, Entry, Mode};
use watchdog::Watchdog;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run git: {0}")]
    Io(io::Error),
    #[error("git {command} failed: {message}")]
    Failed { command: String, message: String },
    #[error("{} is not in a git repository", .0.display())]
    NotRepository(PathBuf),
    #[error("git object {0} is missing; fetch the whole history, with no --depth or --filter")]
    Missing(String),
    #[error("git object {id} {problem}; `git fsck` says more")]
    Corrupt { id: String, problem: &'static str },
}

impl Error {
    fn corrupt(id: &str, problem: &'static str) -> Self {
        let id = id.into();
        Self::Corrupt { id, problem }
    }
}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}

const SETTINGS: &[&str] = &[
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.alternateRefsCommand=true",
    "core.useReplaceRefs=false",
    // These caches are believed without a look at the objects that they describe.
    "core.commitGraph=false",
    "core.untrackedCache=false",
    "pack.useBitmaps=false",
    "advice.graftFileDeprecated=false",
    "color.ui=false",
    "log.showSignature=false",
    "status.submoduleSummary=false",
    "submodule.recurse=false",
    "maintenance.auto=false",
    "gc.auto=0",
    "protocol.ext.allow=never",
];

/// The variables that a confined git inherits, by name or by the start of it: where the user's
/// settings are, and who the user is.
const INHERITED: &[&str] = &[
    "HOME",
    "XDG_CONFIG_HOME",
    "TZ",
    "EMAIL",
    "GIT_ATTR_NOSYSTEM",
];
const INHERITED_PREFIXES: &[&str] = &["GIT_AUTHOR_", "GIT_COMMITTER_", "GIT_CONFIG_"];

/// A git that reaches a remote inherits all but these, which point it at other objects or a program.
const REDIRECTS: &[&str] = &[
    "GIT_DIR",
    "GIT_WORK_TREE",
    "GIT_COMMON_DIR",
    "GIT_INDEX_FILE",
    "GIT_NAMESPACE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_SHALLOW_FILE",
    "GIT_EXTERNAL_DIFF",
    "GIT_CONFIG",
];

/// Commands that touch no file of the work tree, and so need no search for filters.
const OBJECTS_ONLY: &[&str] = &[
    "cat-file",
    "check-ignore",
    "commit-tree",
    "for-each-ref",
    "ls-tree",
    "merge-base",
    "mktree",
    "rev-list",
    "rev-parse",
];

/// The only commands that may write, and only to the git folder.
const WRITERS: &[&str] = &["commit-tree", "hash-object", "mktree", "update-ref"];

/// Git, for the repository around one folder.
#[derive(Clone, Debug)]
pub struct Git {
    dir: PathBuf,
    top: Option<PathBuf>,
    git_dir: Option<PathBuf>,
    drivers: OnceLock<Vec<OsString>>,
}

impl Git {
    /// Finds the repository by its `.git` alone, so `core.worktree` has no say. Starts no process.
    pub fn new(dir: impl AsRef<Path>) -> Self {
        let dir = dir
            .as_ref()
            .canonicalize()
            .unwrap_or_else(|_| dir.as_ref().to_owned());
        let top = dir
            .ancestors()
            .find(|dir| dir.join(".git").is_file() || dir.join(".git/HEAD").exists());
        let git_dir = top.map(|top| top.join(".git")).or_else(|| {
            dir.ancestors()
                .find(|dir| is_git_folder(dir))
                .map(Into::into)
        });
        Self {
            top: top.map(Into::into),
            git_dir,
            dir,
            drivers: OnceLock::new(),
        }
    }

    /// The repository around `dir`, with commands run from its top.
    pub fn repository(dir: &Path) -> Result<Self> {
        let git = Self::new(dir);
        let dir = git
            .top
            .clone()
            .or_else(|| git.git_dir.clone())
            .ok_or(Error::NotRepository(git.dir.clone()))?;
        Ok(Self { dir, ..git })
    }

    /// For reading the objects and refs of one git folder.
    pub fn of_git_dir(git_dir: &Path) -> Self {
        Self {
            dir: git_dir.to_owned(),
            top: None,
            git_dir: Some(git_dir.to_owned()),
            drivers: OnceLock::new(),
        }
    }

    pub fn is_repository(&self) -> bool {
        self.git_dir.is_some()
    }

    /// Where commands run.
    pub fn dir(&self) -> &Path {
        &self.dir
    }

    /// The top of the work tree, if there is one.
    pub fn top(&self) -> Option<&Path> {
        self.top.as_deref()
    }

    /// The folder that holds the objects and refs of all worktrees. Starts no process.
    pub fn common_dir(&self) -> Result<PathBuf> {
        let common = |dot_git: &PathBuf| folders::own_and_common(dot_git).1.canonicalize().ok();
        (self.git_dir.as_ref().and_then(common))
            .filter(|common| is_git_folder(common))
            .ok_or_else(|| Error::NotRepository(self.dir.clone()))
    }

    /// The system's program of this name, else the one on `PATH`, but never one from the work tree.
    ///
    /// `PATH` comes last because `.venv/bin` and its kind lie wherever some sandbox has written,
    /// which need not be this repository.
    pub fn program(&self, name: &str) -> Command {
        let (program, search_path) = self.locate(name);
        let mut command = Command::new(program);
        command.env("PATH", search_path);
        command
    }

    /// The file of [`Self::program`], and the `PATH` to give it.
    fn locate(&self, name: &str) -> (PathBuf, OsString) {
        let start = self.top.as_deref().unwrap_or(&self.dir);
        let git_folder = start.ancestors().filter(|dir| dir.ends_with(".git")).last();
        let workspace = git_folder.and_then(Path::parent).unwrap_or(start);
        let planted = |dir: &Path| {
            dir.starts_with(workspace)
                || dir
                    .canonicalize()
                    .is_ok_and(|dir| dir.starts_with(workspace))
        };
        let mut dirs = Vec::from(["/usr/local/bin", "/usr/bin", "/bin"].map(PathBuf::from));
        dirs.extend(env::split_paths(&env::var_os("PATH").unwrap_or_default()));
        dirs.retain(|dir| dir.is_absolute() && !planted(dir));
        dirs.extend(["/usr/bin".into(), "/bin".into()]);
        // Given a bare name and a new `PATH`, std forks, at a cost that grows with our memory.
        let found = dirs.iter().map(|dir| dir.join(name)).find(|path| {
            path.is_file() && nix::unistd::access(path, nix::unistd::AccessFlags::X_OK).is_ok()
        });
        let search_path = env::join_paths(dirs).unwrap_or_default();
        (found.unwrap_or_else(|| name.into()), search_path)
    }

    /// Git with no subcommand yet and none of our variables, able to use this repository.
    fn confined(&self, name: &str) -> Confined {
        let (program, search_path) = self.locate("git");
        let mut command = Command::new(&program);
        command.env_clear().env("PATH", search_path);
        let (name, access) = (name.to_owned(), Access::new(&program));
        let rights = if WRITERS.contains(&&*name) {
            WRITE
        } else {
            READ
        };
        Confined {
            name,
            command,
            access,
        }
        .granting(|access| {
            if let Some(top) = &self.top {
                access.allow_marked(top, ".git", READ);
            }
            if let Some(git_dir) = &self.git_dir {
                access.allow_repository(git_dir, rights);
            }
        })
    }

    /// The same, pointed at this repository and with the user's settings.
    fn local(&self, name: &str) -> Confined {
        let is_inherited = |name: &str| {
            INHERITED.contains(&name) || INHERITED_PREFIXES.iter().any(|p| name.starts_with(p))
        };
        let mut git = self.confined(name);
        git.command
            .envs(env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_inherited)))
            .envs(self.git_dir.iter().map(|dir| ("GIT_DIR", dir)))
            .envs(self.top.iter().map(|top| ("GIT_WORK_TREE", top)))
            // A partial clone would otherwise fetch on demand, through a program that its config names.
            .envs([("GIT_ALLOW_PROTOCOL", ""), ("GIT_NO_LAZY_FETCH", "1")]);
        self.add_basics(&mut git.command);
        git
    }

    fn add_basics(&self, command: &mut Command) {
        command
            .env("GIT_GRAFT_FILE", "/dev/null")
            .env("GIT_OPTIONAL_LOCKS", "0")
            .env("LC_ALL", "C")
            .current_dir(&self.dir)
            .stdin(Stdio::null())
            .args(["--no-pager", "--no-replace-objects"]);
    }

    /// `git ARGS`. The first argument must be the subcommand.
    pub fn command(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Confined {
        let mut args = args.into_iter();
        let name = args.next().map(|name| name.as_ref().to_owned());
        let mut git = self.local(&name.unwrap_or_default().to_string_lossy());
        self.add_subcommand(&mut git.command, &git.name);
        git.args(args)
    }

    /// `git NAME`, for `fetch`, `push` and `ls-remote`. It is not confined, since credential helpers
    /// and ssh may need any file or variable. It obeys the repository's transport settings as the
    /// user's git does, and so keeps git's check of who owns the repository.
    pub fn remote_command(&self, name: &str) -> Command {
        let mut command = self.program("git");
        for name in REDIRECTS {
            command.env_remove(name);
        }
        self.add_basics(&mut command);
        self.add_subcommand(&mut command, name);
        command
    }

    /// Adds `name`, with the settings and switches that keep it from running the repository's programs.
    fn add_subcommand(&self, command: &mut Command, name: &str) {
        for setting in SETTINGS {
            command.args(["-c", setting]);
        }
        if !OBJECTS_ONLY.contains(&name) {
            command.args(self.drivers.get_or_init(|| self.driver_overrides()));
            command.env("STOCKADE_EMPTY", "");
        }
        // A look inside a submodule would start another git, with filters that we have not listed.
        let switches: &[&str] = match name {
            "status" => &["--ignore-submodules=dirty"],
            "diff" | "diff-index" | "diff-files" | "diff-tree" | "log" | "show" => &[
                "--no-ext-diff",
                "--no-textconv",
                "--ignore-submodules=dirty",
                "--submodule=short",
            ],
            _ => &[],
        };
        command.arg(name).args(switches);
    }

    /// Git has no switch for all filters or configured hooks, so each is emptied by name.
    fn driver_overrides(&self) -> Vec<OsString> {
        let query = [
            "config",
            "-z",
            "--name-only",
            "--get-regexp",
            r"^(filter|hook)\..*\.",
        ];
        let names = self
            .local("config")
            .args(query)
            .output(&[])
            .map(|output| output.stdout)
            .unwrap_or_default();
        // Unlike -c, this form takes a name that holds `=`.
        let emptied =
            |key: &[u8]| OsString::from_vec([b"--config-env=", key, b"=STOCKADE_EMPTY"].concat());
        fields(&names)
            .filter(|key| key.starts_with(b"filter.") || key.ends_with(b".event"))
            .map(emptied)
            .collect()
    }

    /// The output of a command that must succeed.
    pub fn run(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Vec<u8>> {
        self.command(args).run(&[])
    }

    /// The words that a command prints, such as object ids.
    pub fn words(
        &self,
        args: impl IntoIterator<Item = impl AsRef<OsStr>>,
        input: &str,
    ) -> Result<Vec<String>> {
        Ok(words(&self.command(args).run(input.as_bytes())?))
    }

    pub fn objects(&self) -> Result<Objects> {
        Objects::start(self)
    }
}

fn is_git_folder(dir: &Path) -> bool {
    dir.join("HEAD").is_file() && dir.join("objects").is_dir() && dir.join("refs").is_dir()
}

/// Whether `text` is a whole object id, SHA-1 or SHA-256.
pub fn is_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn words(output: &[u8]) -> Vec<String> {
    let text = String::from_utf8_lossy(output);
    text.split_ascii_whitespace().map(Into::into).collect()
}

/// The fields of `-z` output.
pub fn fields(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|&byte| byte == 0)
        .filter(|field| !field.is_empty())
}
