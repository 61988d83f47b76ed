//! The files that a confined git may open, as a Landlock ruleset.
//!
//! A repository names other places: its git folder, borrowed objects, included settings. A sandbox
//! may have written those names, so a place is granted only if it looks like what it is named as.
//! The check and the grant use one descriptor, so swapping a link between them gains nothing.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use landlock::{
    ABI, Access as _, AccessFs, BitFlags, CompatLevel, Compatible, PathBeneath, Ruleset,
    RulesetAttr, RulesetCreated, RulesetCreatedAttr, make_bitflags,
};
use nix::fcntl::AtFlags;
use nix::sys::stat::fstatat;
use stockade_state::small_file;

use crate::config::{self, Config, Setting};
use crate::folders;

pub const READ: BitFlags<AccessFs> = make_bitflags!(AccessFs::{ReadFile | ReadDir});
pub const WRITE: BitFlags<AccessFs> = BitFlags::ALL;

/// Git, its libraries, and what they read at the start.
const SYSTEM: &str = "/usr /bin /lib /lib64 /nix/store /gnu/store /home/linuxbrew/.linuxbrew \
    /dev/urandom /etc/ld.so.cache /etc/localtime /etc/nsswitch.conf /etc/passwd /etc/hosts \
    /etc/mailname /etc/gitattributes";
/// The same, beside the `bin` of a git that is installed elsewhere.
const INSTALLED: &str = "bin lib lib64 libexec share/git-core";
/// The most settings files, or stores of objects, that are followed.
const MAX_FOLLOWED: usize = 256;

pub struct Access {
    abi: ABI,
    ruleset: RulesetCreated,
}

impl Access {
    /// What `program` needs to start. `None` on a kernel whose Landlock is too old for any sandbox:
    /// `check` must still work there, on a clone that no sandbox has written.
    pub fn new(program: &Path) -> io::Result<Option<Self>> {
        let abi = match stockade_sys::landlock::abi() {
            Ok(version @ 2..) => ABI::from(version as i32),
            _ => return Ok(None),
        };
        let strict = Ruleset::default().set_compatibility(CompatLevel::HardRequirement);
        let ruleset = strict.handle_access(AccessFs::from_all(abi));
        let ruleset = ruleset.and_then(Ruleset::create);
        let ruleset = ruleset.map_err(io::Error::other)?;
        let mut access = Self { abi, ruleset };
        let program = program.canonicalize()?;
        let prefix = program.ancestors().nth(2).unwrap_or(&program);
        let installed = INSTALLED.split(' ').map(|part| prefix.join(part));
        for path in SYSTEM.split(' ').map(PathBuf::from).chain(installed) {
            access.allow(&path, READ | AccessFs::Execute);
        }
        access.allow("/dev/null".as_ref(), WRITE);
        access.allow_user_settings(prefix);
        Ok(Some(access))
    }

    pub fn into_ruleset(self) -> io::Result<OwnedFd> {
        Option::from(self.ruleset).ok_or_else(|| io::Error::other("Landlock made no ruleset"))
    }

    pub fn allow(&mut self, path: &Path, rights: BitFlags<AccessFs>) {
        self.allow_if(path, rights, |_| true);
    }

    /// Grants a folder only if it has an entry named `marker`.
    pub fn allow_marked(&mut self, path: &Path, marker: &str, rights: BitFlags<AccessFs>) {
        let has_marker = |file: &File| fstatat(file, marker, AtFlags::AT_SYMLINK_NOFOLLOW).is_ok();
        self.allow_if(path, rights, has_marker);
    }

    fn allow_if(&mut self, path: &Path, rights: BitFlags<AccessFs>, fits: impl Fn(&File) -> bool) {
        let mut options = File::options();
        let opened = options
            .read(true)
            .custom_flags(nix::libc::O_PATH)
            .open(path);
        if let Some(file) = opened.ok().filter(fits) {
            self.add(&file, rights);
        }
    }

    /// A rule that cannot be added only leaves git with less.
    fn add(&mut self, file: &File, rights: BitFlags<AccessFs>) {
        let possible = match file.metadata().is_ok_and(|meta| meta.is_dir()) {
            true => AccessFs::from_all(self.abi),
            false => AccessFs::from_file(self.abi),
        };
        let _ = (&mut self.ruleset).add_rule(PathBeneath::new(file, rights & possible));
    }

    /// The repository whose git folder, or `.git` file, is `dot_git`.
    pub fn allow_repository(&mut self, dot_git: &Path, rights: BitFlags<AccessFs>) {
        let (own, common) = folders::own_and_common(dot_git);
        self.allow_marked(&own, "HEAD", rights);
        self.allow_marked(&common, "HEAD", rights);
        // Some tools share these between repositories through links.
        for part in ["refs", "config"] {
            let real = common.join(part).canonicalize().unwrap_or_default();
            self.allow_marked(&real.with_file_name(""), "HEAD", rights);
        }
        let mut stores = vec![common.join("objects")];
        for index in 0..MAX_FOLLOWED {
            let Some(store) = stores.get(index).cloned() else {
                break;
            };
            self.allow_marked(&store, "pack", if index == 0 { rights } else { READ });
            let borrowed = lines(&store.join("info/alternates")).into_iter();
            stores.extend(borrowed.take(MAX_FOLLOWED).map(|path| store.join(path)));
        }
        let files = vec![common.join("config"), own.join("config.worktree")];
        let mut lists = pattern_lists(&self.allow_settings(files));
        lists.extend(["info/exclude", "info/attributes"].map(|name| common.join(name)));
        for list in lists {
            self.allow_if(&list, READ, is_named_like_a_pattern_list);
        }
    }

    fn allow_user_settings(&mut self, prefix: &Path) {
        let variable = |name: &str| env::var_os(name).map(PathBuf::from);
        let mut files = config::user_files(&home(), variable);
        let defaults = ["ignore", "attributes"];
        let mut lists: Vec<_> = (files.iter().filter(|file| file.ends_with("git/config")))
            .flat_map(|file| defaults.map(|name| file.with_file_name(name)))
            .collect();
        files.push(prefix.join("etc/gitconfig"));
        let mut settings = config::from_environment();
        let included = settings.iter().filter(|setting| setting.is_include());
        files.extend(included.map(|setting| setting.path(&home(), "".as_ref())));
        settings.extend(self.allow_settings(files));
        lists.extend(pattern_lists(&settings));
        for list in lists {
            self.allow_if(&list, READ, |file| {
                file.metadata().is_ok_and(|m| m.is_file())
            });
        }
    }

    /// Grants those of `files`, and of the files that they include, that hold only git settings.
    fn allow_settings(&mut self, files: Vec<PathBuf>) -> Vec<Setting> {
        let mut all = Vec::new();
        let mut read = |path: &Path| {
            let (file, mut text) = (small_file::open(path).ok()?, Vec::new());
            (&file).take(config::MAX_SIZE).read_to_end(&mut text).ok()?;
            let config = Config::parse(&text);
            let is_whole = config.understood == text.len();
            let settings = config.into_settings();
            // A lone word, such as a token, parses as a key with no section.
            (is_whole && settings.iter().all(|s| !s.parts().0.is_empty())).then_some(())?;
            self.add(&file, READ);
            all.extend(settings.iter().cloned());
            Some(settings)
        };
        let read = |path: &Path| read(path).unwrap_or_default();
        config::with_included(files, &home(), MAX_FOLLOWED, read);
        all
    }
}

fn home() -> PathBuf {
    env::var_os("HOME").unwrap_or_default().into()
}

/// The paths in `file`, one on each line.
fn lines(file: &Path) -> Vec<PathBuf> {
    let text = small_file::read(file).unwrap_or_default();
    (text.split(|byte| b"\r\n".contains(byte)))
        .filter(|line| !line.is_empty())
        .map(|path| OsStr::from_bytes(path).into())
        .collect()
}

/// The lists of ignored files and of attributes that `settings` name. A relative one is in the work tree.
fn pattern_lists(settings: &[Setting]) -> Vec<PathBuf> {
    (settings.iter())
        .filter(|s| s.key == "core.excludesfile" || s.key == "core.attributesfile")
        .map(|setting| setting.path(&home(), "".as_ref()))
        .filter(|path| path.is_absolute())
        .collect()
}

/// Any text is a valid list of patterns, so only its name can tell it from a secret.
fn is_named_like_a_pattern_list(file: &File) -> bool {
    let real = fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap_or_default();
    let name = real.file_name().unwrap_or_default().to_string_lossy();
    let words = ["ignore", "exclude", "attributes"];
    words.iter().any(|word| name.contains(word)) && file.metadata().is_ok_and(|m| m.is_file())
}
