//! The lab itself: its folder, users and environment.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use tempfile::TempDir;

use crate::isolation::Isolation;
use crate::watchdog::Watchdog;
use crate::{Authority, Process, Signal};

/// Not /tmp or /var/tmp, which a sandbox replaces with its own.
const LABS: &str = "/var/lib/stockade-lab";

/// Who runs a command. The two ordinary users exist only in the lab's own /etc.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    Root,
    Tester,
    Other,
}

impl User {
    /// Both the user's and the group's id.
    pub fn id(self) -> u32 {
        match self {
            Self::Root => 0,
            Self::Tester => 60701,
            Self::Other => 60702,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::Tester => "tester",
            Self::Other => "other",
        }
    }
}

/// A small machine of a test's own.
///
/// Making one moves the **calling thread** into new mount and network namespaces, with a private
/// /etc, /run and /tmp and no route out. Threads and processes that it then starts are inside too,
/// so plain `std::fs` and `std::net` see the lab. Dropping it, on the same thread, ends whatever
/// still runs inside and removes its files. A thread has one lab at a time.
pub struct Lab {
    pub(crate) user: User,
    pub(crate) env: Mutex<BTreeMap<OsString, OsString>>,
    pub(crate) broker: Mutex<Option<Process>>,
    pub(crate) may_share_broker: bool,
    pub(crate) authority: OnceLock<Authority>,
    pub(crate) hosts: Mutex<Vec<(String, std::net::IpAddr)>>,
    // Fields drop in order: leave the namespaces before removing the folder.
    isolation: Isolation,
    folder: TempDir,
    _watchdog: Watchdog,
}

impl Lab {
    /// An ordinary user, with a running broker that other labs may be using too.
    #[expect(clippy::new_without_default, reason = "it moves the calling thread")]
    pub fn new() -> Self {
        let mut lab = Self::without_broker();
        lab.share_broker();
        lab
    }

    /// For a test that stops or inspects the broker, or depends on what it holds for a user.
    pub fn with_own_broker() -> Self {
        let lab = Self::without_broker();
        lab.start_broker();
        lab
    }

    /// An ordinary user and no broker. Quicker, for commands that need none.
    pub fn without_broker() -> Self {
        Self::of(User::Tester)
    }

    /// Real root and no broker, so that `stockade` starts a private one.
    pub fn as_root() -> Self {
        Self::of(User::Root)
    }

    fn of(user: User) -> Self {
        assert!(
            nix::unistd::geteuid().is_root(),
            "the lab needs root: run the tests with `cargo xtask test`"
        );
        fs::create_dir_all(LABS).expect("make the labs' folder");
        let folder = tempfile::Builder::new().prefix("").tempdir_in(LABS);
        let folder = folder.expect("make the lab's folder");
        for path in [Path::new(LABS), folder.path()] {
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).expect("open up the lab");
        }
        // `nohup … &` ignores these, and every command would inherit that.
        [Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT]
            .into_iter()
            .for_each(stockade_sys::process::reset_signal_at_exec);
        let lab = Self {
            _watchdog: Watchdog::start(),
            user,
            env: Mutex::default(),
            broker: Mutex::default(),
            may_share_broker: false,
            authority: OnceLock::new(),
            hosts: Mutex::default(),
            isolation: Isolation::enter(),
            folder,
        };
        lab.link_binaries();
        crate::isolation::replace_tmp(&lab.root().join("tmp"));
        lab.add_users();
        lab.set_up_environment();
        lab.set_up_network();
        lab.make_workspace();
        lab
    }

    fn add_users(&self) {
        let users = [User::Root, User::Tester, User::Other];
        let replace = |file: &str, line: &dyn Fn(User) -> String| {
            let old = fs::read_to_string(file).expect("read the account list");
            let ours = |line: &str| {
                users
                    .iter()
                    .any(|u| line.split(':').next() == Some(u.name()))
            };
            let kept = old.lines().filter(|line| !ours(line)).map(str::to_owned);
            let lines: Vec<_> = users.into_iter().map(line).chain(kept).collect();
            fs::write(file, lines.join("\n") + "\n").expect("write the account list");
        };
        replace("/etc/passwd", &|user| {
            let (name, id, home) = (user.name(), user.id(), self.home_of(user));
            format!("{name}:x:{id}:{id}::{}:/bin/bash", home.display())
        });
        replace("/etc/group", &|u| format!("{}:x:{}:", u.name(), u.id()));
        for user in users {
            for folder in [self.home_of(user), self.workspace_of(user)] {
                fs::create_dir_all(&folder).expect("make a home");
                crate::files::give(&folder, user);
            }
        }
    }

    fn set_up_environment(&self) {
        let system = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
        self.set_env("PATH", format!("{}:{system}", self.bin().display()));
        self.set_env("LANG", "C.UTF-8");
        self.set_env("TERM", "xterm-256color");
        self.set_env("SHELL", "/bin/bash");
        self.set_env("STOCKADE_BROKER", self.broker_socket());
    }

    fn make_workspace(&self) {
        let identity = "[user]\n\tname = Test User\n\temail = tester@example.test\n";
        self.write(
            "~/.gitconfig",
            format!("{identity}[init]\n\tdefaultBranch = main\n"),
        );
        self.write("README.md", "# Project\n");
        self.git(&["init", "-q"]);
        self.git(&["add", "README.md"]);
        self.git(&["-c", "maintenance.auto=false", "commit", "-qm", "Start"]);
    }

    /// Sets a variable for every command made from now on.
    pub fn set_env(&self, name: &str, value: impl AsRef<OsStr>) {
        let mut env = self.env.lock().unwrap();
        env.insert(name.into(), value.as_ref().into());
    }

    /// Who runs commands unless one says otherwise.
    pub fn user(&self) -> User {
        self.user
    }

    /// The folder that holds the rest. It belongs to root.
    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// The first folder on `PATH`, with `stockade` and `stockade-broker`.
    pub fn bin(&self) -> PathBuf {
        self.root().join("bin")
    }

    pub fn home(&self) -> PathBuf {
        self.home_of(self.user)
    }

    /// `~/project`: a git repository on `main`, with one commit that adds `README.md`.
    pub fn workspace(&self) -> PathBuf {
        self.workspace_of(self.user)
    }

    /// The state folder, in its default place. It exists once `stockade` has made it.
    pub fn state(&self) -> PathBuf {
        self.home().join(".local/state/stockade")
    }

    pub fn home_of(&self, user: User) -> PathBuf {
        self.root().join(user.name())
    }

    /// Where `user`'s commands start. For all but the lab's own user it is an empty folder.
    pub fn workspace_of(&self, user: User) -> PathBuf {
        self.home_of(user).join("project")
    }

    /// The live processes on the lab's host side: its own broker, supervisors, servers.
    pub fn processes(&self) -> Vec<u32> {
        self.isolation.processes()
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        // A broker that is killed outright would leave its cgroups on the machine.
        self.end_broker(Signal::SIGTERM);
    }
}
