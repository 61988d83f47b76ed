//! The supervisor's handle on a sandbox.

pub mod folders;
mod identity;

use std::collections::BTreeMap;
use std::io::{
    self,
    ErrorKind::{BrokenPipe, ConnectionReset},
};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Mutex, MutexGuard, OnceLock};
use std::time::Duration;

use nix::sched::CloneFlags;
use nix::sys::signal::Signal;
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};
use stockade_sys::process::{self, Child};

pub(crate) use self::identity::Identity;
use crate::init::{self, FromInit, ToInit};
use crate::plan::Content;
use crate::{Channel, Error, ErrorContext, Plan, Result};

/// The cgroup namespace comes later, once init is in the run's cgroup.
const NAMESPACES: CloneFlags = CloneFlags::CLONE_NEWUSER
    .union(CloneFlags::CLONE_NEWNS)
    .union(CloneFlags::CLONE_NEWPID)
    .union(CloneFlags::CLONE_NEWNET)
    .union(CloneFlags::CLONE_NEWIPC)
    .union(CloneFlags::CLONE_NEWUTS);

const ANSWER_TIMEOUT: Duration = Duration::from_secs(20);
const UNLOADED: &str = "cannot start this program again as the sandbox's init; it must be executable by all, and load with no environment";

/// What brings connections to the gate's listeners.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Steering {
    Broker,
    Netfilter,
}

/// Sockets that live in the sandbox's network namespace, for the gate to hold.
pub struct Network {
    pub dns_udp: OwnedFd,
    pub dns_tcp: OwnedFd,
    /// All traffic that is not for loopback is steered to these: TCP and UDP, then both for IPv6 if it is on.
    pub steered: Vec<OwnedFd>,
}

/// Dropping it ends every process inside.
pub struct Sandbox {
    init: Child,
    identity: Identity,
    control: Mutex<Channel>,
    failure: OnceLock<String>,
    has_spoken: AtomicBool,
    /// Goes up when a pause begins and when it ends.
    pauses: AtomicU64,
    mounts: Mutex<Mounts>,
}

/// Each path that something is mounted on, and whether that is scratch space.
type Mounts = BTreeMap<PathBuf, bool>;

/// The nearest mount at or above `path`.
fn mount_above<'a>(mounts: &'a Mounts, path: &Path) -> Option<(&'a PathBuf, &'a bool)> {
    path.ancestors()
        .find_map(|above| mounts.get_key_value(above))
}

impl Sandbox {
    /// Starts init in new namespaces. It ends when the calling thread does.
    pub fn spawn() -> Result<Self> {
        let identity = Identity::current()?;
        let (ours, theirs) = Channel::pair().doing("make a socket pair")?;
        // An inherited "ignore" would have the kernel discard exit statuses.
        process::reset_signal(Signal::SIGCHLD);
        let init = process::exec_self(init::INIT, NAMESPACES, theirs.as_fd()).map_err(|error| {
            Error::Reported(format!(
                "cannot create the sandbox's namespaces: {error}; `stockade doctor` has the fix"
            ))
        })?;
        Ok(Self {
            init,
            identity,
            control: Mutex::new(ours),
            failure: OnceLock::new(),
            has_spoken: AtomicBool::new(false),
            pauses: AtomicU64::new(0),
            mounts: Mutex::default(),
        })
    }

    pub fn pidfd(&self) -> BorrowedFd<'_> {
        self.init.pidfd.as_fd()
    }

    /// The host's user and group that root's sandbox runs as. `None` for other users.
    pub fn stand_in(&self) -> Option<u32> {
        self.identity.stand_in
    }

    pub fn pid(&self) -> Pid {
        self.init.pid
    }

    /// Gives init its user, and lets it set up the network. It ends when the other end of `lifeline` closes.
    pub fn begin(&self, steering: Steering, lifeline: Option<BorrowedFd>) -> Result<()> {
        let control = self.control();
        self.identity.map(self.init.pid)?;
        self.tell(
            &control,
            &ToInit::Begin(self.identity, steering),
            lifeline.as_slice(),
        )
    }

    /// Has init build the filesystem. As root, this needs a process with one thread.
    /// A fork has its `origin`'s [scratch space](Self::lend_scratch).
    pub fn build(&self, plan: Plan, origin: Option<BorrowedFd>) -> Result<()> {
        let control = self.control();
        let mut mounts = Mounts::new();
        for step in &plan.steps {
            if !matches!(step.content, Content::Symlink(_)) {
                let is_scratch = matches!(step.content, Content::Scratch { .. });
                mounts.insert(step.path().into(), is_scratch);
            }
        }
        for path in plan.aliases.iter().map(|alias| Path::new(&alias.path)) {
            // Anywhere else it would cover something, or need a mount point on the host.
            let above = mount_above(&mounts, path).filter(|(_, is_scratch)| !**is_scratch);
            let below = mounts.keys().find(|other| other.starts_with(path));
            if let Some(taken) = above.map(|(above, _)| above).or(below) {
                return Err(Error::Reported(format!(
                    "cannot mount at {}: the sandbox has {} already; choose a path of its own, such as /workspace",
                    path.display(),
                    taken.display()
                )));
            }
            mounts.insert(path.into(), false);
        }
        *stockade_state::lock(&self.mounts) = mounts;
        let trees = self.identity.open_trees(&plan, self.init.pid)?;
        for (index, tree) in trees {
            self.tell(&control, &ToInit::Tree(index), &[tree.as_fd()])?;
        }
        self.tell(&control, &ToInit::Plan(plan), origin.as_slice())
    }

    /// Waits for the network that `begin` asked for.
    pub fn network(&self) -> Result<Network> {
        let mut fds = self.hear(&self.control())?.1.into_iter();
        let mut next = || fds.next().ok_or(Error::Ended);
        Ok(Network {
            dns_udp: next()?,
            dns_tcp: next()?,
            steered: fds.collect(),
        })
    }

    /// Waits for the filesystem. Returns the Landlock ABI in use and the folders to watch, if all of them can be.
    pub fn built(&self) -> Result<(u32, Vec<OwnedFd>)> {
        match self.hear(&self.control())? {
            (FromInit::Built { landlock }, watched) => Ok((landlock, watched)),
            _ => Err(Error::Ended),
        }
    }

    /// Tells init that it is in its cgroup; it gives up its capabilities. With `explain`, returns the
    /// descriptor on which the sandbox's uses of paths are reported. `processes` is a limit
    /// for a run that has no cgroup to keep it.
    pub fn enter(&self, explain: bool, processes: Option<u64>) -> Result<Option<OwnedFd>> {
        let control = self.control();
        self.tell(&control, &ToInit::Enter { explain, processes }, &[])?;
        Ok(if explain {
            self.hear(&control)?.1.pop()
        } else {
            None
        })
    }

    /// Opens the channel to a new command's monitor. If `only`, all processes end when that command does.
    pub fn call(&self, only: bool) -> Result<Channel> {
        let (ours, theirs) = Channel::pair().doing("make a socket pair")?;
        self.notify(&ToInit::Call { only }, &[theirs.as_fd()])?;
        Ok(ours)
    }

    /// A new socket in the sandbox's network namespace.
    pub fn socket(&self, ipv6: bool, udp: bool) -> io::Result<OwnedFd> {
        let answer = self.ask(&ToInit::Socket { ipv6, udp });
        match answer.map_err(io::Error::other)? {
            (FromInit::Errno(errno), _) => Err(io::Error::from_raw_os_error(errno)),
            (_, mut fds) => fds.pop().ok_or_else(|| io::Error::other(Error::Ended)),
        }
    }

    /// Adds `text` to the list of what was blocked, and to the standard error of the first of `pids` that
    /// is still there, unless that is a terminal or a pipe whose inode is in `skip`.
    pub fn tell_process(&self, pids: Vec<u32>, text: String, skip: Vec<u64>) {
        let Ok((written, done)) = io::pipe() else {
            return;
        };
        let _ = self.notify(&ToInit::Tell { pids, text, skip }, &[done.as_fd()]);
        drop(done);
        stockade_sys::wait::readable(written.as_fd(), Duration::from_secs(1));
    }

    /// Ends every process but init, which keeps the mounts. Returns whether scratch space is full, and
    /// what the commands have left directly in those of `folders` that go with it.
    pub fn empty(&self, folders: &[&Path]) -> Result<(bool, Vec<PathBuf>)> {
        let request = ToInit::Empty(folders.iter().map(Into::into).collect());
        let (FromInit::Scratch { full, leftovers }, _) = self.ask(&request)? else {
            return Ok(Default::default());
        };
        Ok((full, leftovers.into_iter().map(Into::into).collect()))
    }

    /// The top of the scratch space, for a fork to copy.
    pub fn lend_scratch(&self) -> Result<OwnedFd> {
        self.ask(&ToInit::LendScratch)?.1.pop().ok_or(Error::Ended)
    }

    pub fn scratch_is_full(&self) -> Result<bool> {
        let (answer, _) = self.ask(&ToInit::Scratch)?;
        Ok(matches!(answer, FromInit::Scratch { full: true, .. }))
    }

    /// Whether no command's process is left. `monitor` is one of ours that may be.
    pub fn has_only(&self, monitor: Option<u32>) -> bool {
        let answer = self.ask(&ToInit::HasOnly(monitor));
        matches!(answer, Ok((FromInit::Yes(true), _)))
    }

    /// Calls `meanwhile` with every process stopped. It must not ask anything of the sandbox.
    pub fn pause(&self, meanwhile: &mut dyn FnMut()) {
        self.paused(|_| meanwhile());
    }

    /// `meanwhile` is told whether the sandbox has no command's process.
    fn paused<T>(&self, meanwhile: impl FnOnce(bool) -> T) -> T {
        let control = self.control();
        self.pauses.fetch_add(1, SeqCst);
        // If this fails, init has ended, and so has every process.
        let answer = self.ask_on(&control, &ToInit::Pause);
        let result = meanwhile(matches!(answer, Ok((FromInit::Yes(true), _))));
        let _ = control.send(&ToInit::Pause, &[]);
        self.pauses.fetch_add(1, SeqCst);
        result
    }

    /// Returns a test of whether the sandbox has been paused at any time from now on.
    pub fn watch_pauses(&self) -> impl Fn() -> bool {
        let before = self.pauses.load(SeqCst);
        move || before % 2 == 1 || self.pauses.load(SeqCst) != before
    }

    /// Ends init, and with it every process, without waiting.
    pub fn kill(&self) {
        let _ = process::signal(&self.init.pidfd, Some(Signal::SIGKILL));
    }

    /// Waits until init, and so every process, has gone.
    pub fn wait(&self) {
        stockade_sys::wait::for_input([Some(self.pidfd())], None);
    }

    fn failure(&self) -> Error {
        self.failure
            .get()
            .cloned()
            .map_or(Error::Ended, Error::Reported)
    }

    fn control(&self) -> MutexGuard<'_, Channel> {
        stockade_state::lock(&self.control)
    }

    /// For a request that has no answer.
    fn notify(&self, request: &ToInit, fds: &[BorrowedFd]) -> Result<()> {
        self.tell(&self.control(), request, fds)
    }

    fn ask(&self, request: &ToInit) -> Result<(FromInit, Vec<OwnedFd>)> {
        self.ask_on(&self.control(), request)
    }

    fn ask_on(&self, control: &Channel, request: &ToInit) -> Result<(FromInit, Vec<OwnedFd>)> {
        self.tell(control, request, &[])?;
        // The command can starve init of processor time, but that must not keep the run alive.
        if !stockade_sys::wait::readable(control.as_fd(), ANSWER_TIMEOUT) {
            self.failure
                .get_or_init(|| "the sandbox's init stopped answering".into());
            self.kill();
            return Err(self.failure());
        }
        self.hear(control)
    }

    fn tell(&self, control: &Channel, request: &ToInit, fds: &[BorrowedFd]) -> Result<()> {
        match control.send(request, fds) {
            // Init has gone; its last message says why.
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => loop {
                self.hear(control)?;
            },
            sent => Ok(sent.doing("reach the sandbox's init")?),
        }
    }

    fn hear(&self, control: &Channel) -> Result<(FromInit, Vec<OwnedFd>)> {
        let heard = control.receive();
        if matches!(heard, Ok(Some(_))) {
            self.has_spoken.store(true, SeqCst);
        } else if !self.has_spoken.load(SeqCst) {
            return Err(Error::Reported(UNLOADED.into()));
        }
        match heard.doing("hear from the sandbox's init")? {
            Some((FromInit::Failed(reason), _)) => {
                Err(Error::Reported(self.failure.get_or_init(|| reason).clone()))
            }
            Some(answer) => Ok(answer),
            None => Err(self.failure()),
        }
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        self.kill();
        let _ = nix::sys::wait::waitpid(self.init.pid, None);
    }
}
