//! The remote that records are fetched from and pushed to.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use nix::unistd::User;
use stockade_state::printable;

use super::records::{REF, Records};
use super::{Error, Result};
use stockade_git::{self as git, Git, Objects};

pub(super) struct Remote<'a> {
    git: &'a Git,
    pub name: String,
}

/// `origin`, or the only remote.
pub fn usual_name(git: &Git) -> Result<Option<String>> {
    let names = git.words(["remote"], "")?;
    let is_usual = |name: &&String| names.len() == 1 || *name == "origin";
    Ok(names.iter().find(is_usual).cloned())
}

impl<'a> Remote<'a> {
    pub fn usual(git: &'a Git) -> Result<Option<Self>> {
        let name = usual_name(git)?;
        name.map(|name| Self::named(git, &name)).transpose()
    }

    pub fn named(git: &'a Git, name: &str) -> Result<Self> {
        // If git cannot read the settings, the name would pass unchecked as an address.
        git.run(["rev-parse", "--git-dir"])?;
        let urls = |side| {
            git.run(["remote", "get-url", "--all", side, "--", name])
                .or_else(|_| git.run(["ls-remote", "--get-url", "--", name]))
                .unwrap_or_else(|_| format!("{name}\n").into())
        };
        let urls = [urls("--no-push"), urls("--push")].concat();
        // From a linked worktree, the main one is another workspace.
        let common = git.common_dir()?;
        let main = common.parent().filter(|_| common.ends_with(".git"));
        let workspaces = [git.dir(), main.unwrap_or(&common)];
        for url in urls
            .split(|&byte| byte == b'\n')
            .filter(|url| !url.is_empty())
        {
            // Git would run the hooks and obey the config of a repository that a sandbox made.
            let path = local_path(url).map(|path| git.dir().join(path));
            if path.is_some_and(|path| workspaces.iter().any(|top| leads_through(top, &path))) {
                let (name, url) = (printable(name.as_bytes()), printable(url));
                return Err(Error::Remote(format!(
                    "remote {name} is {url}, inside the workspace, where a sandbox can write its hooks"
                )));
            }
        }
        Ok(Self {
            git,
            name: name.into(),
        })
    }

    fn command(&self, args: &[&str], refspec: &str) -> Command {
        let mut command = self.git.remote_command(args[0]);
        command.args(&args[1..]).args(["--", &self.name, refspec]);
        command
    }

    fn run(&self, args: &[&str], refspec: &str) -> git::Result<Vec<u8>> {
        git::succeeded(args[0], self.command(args, refspec).output()?)
    }

    pub fn has_records(&self) -> Result<bool> {
        let mut command = self.command(&["ls-remote"], REF);
        let output = command.env("GIT_TERMINAL_PROMPT", "0").output();
        Ok(!git::succeeded("ls-remote", output.map_err(git::Error::Io)?)?.is_empty())
    }

    pub fn fetch(&self, objects: &mut Objects) -> Result<Records> {
        let folder = format!("refs/stockade-incoming/{}", stockade_state::RunId::new());
        let incoming = format!("{folder}/records");
        let options = [
            "fetch",
            "--quiet",
            "--no-tags",
            "--no-prune",
            "--no-write-fetch-head",
            "--no-recurse-submodules",
            "--refmap=",
        ];
        // A pattern, unlike a name, may match nothing.
        self.run(
            &options,
            &format!("+refs/stockade/record*:{folder}/record*"),
        )?;
        let records = Records::load(self.git, objects, &incoming);
        self.git
            .run(["update-ref", "--no-deref", "-d", &incoming])?;
        records
    }

    pub fn push(&self, commit: &str) -> Result<()> {
        let options = [
            "push",
            "--quiet",
            "--no-verify",
            "--no-follow-tags",
            "--no-signed",
            "--recurse-submodules=no",
        ];
        Ok(self.run(&options, &format!("{commit}:{REF}")).map(drop)?)
    }
}

/// Where on this machine git would look for the repository at `url`.
fn local_path(url: &[u8]) -> Option<PathBuf> {
    let split = |text: &[u8], at: &[u8]| memchr::memmem::find(text, at);
    let is_here = |host: &[u8]| {
        let host = host.rsplit(|&byte| byte == b'@').next().unwrap_or(host);
        let host = host.strip_prefix(b"[").unwrap_or(host);
        [&b"localhost"[..], b"127.", b"::1]"]
            .iter()
            .any(|name| host.to_ascii_lowercase().starts_with(name))
    };
    // In `[::1]:path` and `[host:22]:path`, the first colon is the host's own.
    let colon = split(url, b"]:")
        .filter(|_| split(url, b"[").is_some_and(|open| Some(open) < split(url, b":")))
        .map_or(split(url, b":"), |bracket| Some(bracket + 1));
    let path: Vec<u8> = match (split(url, b"://"), colon) {
        (Some(end), _) if !url[..end].contains(&b'/') => {
            let rest = &url[end + 3..];
            let (host, path) = rest.split_at(split(rest, b"/")?);
            // Git ignores the host of a `file://` URL.
            if &url[..end] != b"file" && !is_here(host) {
                return None;
            }
            let path = path
                .strip_prefix(b"/")
                .filter(|path| path.starts_with(b"~"))
                .unwrap_or(path);
            percent_encoding::percent_decode(path).collect()
        }
        (_, Some(end)) if !url[..end].contains(&b'/') => {
            let path = is_here(&url[..end]).then_some(&url[end + 1..])?;
            let start: &[u8] = if matches!(path.first(), Some(b'/' | b'~')) {
                b""
            } else {
                b"~/"
            };
            [start, path].concat()
        }
        _ => url.into(),
    };
    let Some(rest) = path.strip_prefix(b"~") else {
        return Some(OsStr::from_bytes(&path).into());
    };
    let (user, below) = rest.split_at(split(rest, b"/").unwrap_or(rest.len()));
    let mut home = match user {
        b"" => std::env::var_os("HOME")?,
        user => User::from_name(str::from_utf8(user).ok()?)
            .ok()??
            .dir
            .into(),
    };
    home.push(OsStr::from_bytes(below));
    Some(home.into())
}

/// Whether a sandbox in `workspace` could have made what git finds at `path`, or a link on the way.
fn leads_through(workspace: &Path, path: &Path) -> bool {
    let mut with_suffix = path.components().as_path().as_os_str().to_owned();
    with_suffix.push(".git");
    let is_inside = |path: &Path| {
        path.canonicalize()
            .is_ok_and(|path| path.starts_with(workspace))
    };
    [path, Path::new(&with_suffix)].into_iter().any(|path| {
        let names = path
            .ancestors()
            .filter(|way| way.file_name().is_some() && way.symlink_metadata().is_ok());
        is_inside(path) || names.filter_map(Path::parent).any(is_inside)
    })
}
