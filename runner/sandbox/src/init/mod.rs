//! The first process of a sandbox: builds it, gives up its powers, then serves the supervisor.
//!
//! It is this program, started afresh with no arguments or environment. So nothing that the
//! supervisor knows is in the memory of a process inside, unless it was sent there.

mod confine;
mod delegate;
pub mod filesystem;
mod fork;
mod leftovers;
mod masks;
mod monitor;
mod netlink;
mod network;
mod processes;
mod serve;
mod spawner;
mod tell;
mod tproxy;

use std::collections::HashMap;
use std::ffi::OsString;
use std::os::fd::{AsFd, OwnedFd};

use nix::sys::prctl;
use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

pub use self::filesystem::open_source;
pub use self::network::RESOLVER;
pub use self::tell::BLOCKED_LIST;
use crate::launch::Identity;
use crate::{Channel, Error, ErrorContext, Plan, Result, Steering};

/// The name under which this program is init.
pub const INIT: &std::ffi::CStr = c"stockade-init";
pub const HOSTNAME: &str = "stockade";

#[derive(Serialize, Deserialize)]
pub enum ToInit {
    /// Sent once the user can be assumed. With the broker's socket, if there is one: init ends when it closes.
    Begin(Identity, Steering),
    /// With the tree for the plan's source of this number.
    Tree(usize),
    /// For a fork, with the scratch space of the task that it is a copy of.
    Plan(Plan),
    Enter {
        explain: bool,
        processes: Option<u64>,
    },
    /// With the monitor's end of the call's channel.
    Call {
        only: bool,
    },
    Socket {
        ipv6: bool,
        udp: bool,
    },
    /// Has no answer. With a pipe, which is closed once the text is written.
    Tell {
        pids: Vec<u32>,
        text: String,
        skip: Vec<u64>,
    },
    /// Has no answer. The masks that now lie below a folder which was granted after the start.
    Masks(OsString, Vec<OsString>),
    Scratch,
    /// Asks for the scratch space itself.
    LendScratch,
    /// With the folders in which to look for leftovers.
    Empty(Vec<OsString>),
    /// Asks whether the sandbox has no process but this one and init's own.
    HasOnly(Option<u32>),
    /// Stops every process until the next message, which means nothing else. Says whether there are none.
    Pause,
}

#[derive(Serialize, Deserialize)]
pub enum FromInit {
    /// The answer is the descriptors that come with it.
    Descriptors,
    Built {
        landlock: u32,
    },
    Scratch {
        full: bool,
        leftovers: Vec<OsString>,
    },
    Yes(bool),
    Errno(i32),
    Failed(String),
}

/// The body of the process. Its standard input is the channel to the supervisor.
pub fn main() -> u8 {
    let Ok(control) = Channel::from_stdin() else {
        return 125;
    };
    match build_and_serve(&control) {
        Ok(()) | Err(Error::Ended) => 0,
        Err(error) => {
            let _ = control.send(&FromInit::Failed(error.to_string()), &[]);
            125
        }
    }
}

fn receive(control: &Channel) -> Result<(ToInit, Vec<OwnedFd>)> {
    control
        .receive()
        .doing("hear from the supervisor")?
        .ok_or(Error::Ended)
}

fn answer(control: &Channel, message: &FromInit, fds: &[OwnedFd]) -> Result<()> {
    Ok(control
        .send(message, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>())
        .doing("answer the supervisor")?)
}

fn build_and_serve(control: &Channel) -> Result<()> {
    prctl::set_name(c"sandbox-init").doing("name init")?;
    nix::unistd::dup2_stdin(std::io::stderr()).doing("close init's streams")?;
    // They carried init's capabilities over its exec, and must not do so for a command.
    confine::clear(caps::CapSet::Inheritable).doing("drop inheritable capabilities")?;
    let (ToInit::Begin(identity, steering), lifeline) = receive(control)? else {
        return Err(Error::Ended);
    };
    identity.assume()?;
    // A change of user resets both, so they come after it. If the supervisor has gone already, the channel says so.
    prctl::set_pdeathsig(Signal::SIGKILL)
        .and_then(|()| prctl::set_dumpable(false))
        .doing("tie init to the supervisor")?;
    nix::unistd::sethostname(HOSTNAME).doing("set the host name")?;

    let (sockets, _rules) = network::set_up(steering)?;
    answer(control, &FromInit::Descriptors, &sockets)?;
    drop(sockets);

    let mut trees = HashMap::new();
    let (plan, origin) = loop {
        match receive(control)? {
            (ToInit::Tree(index), mut fds) => trees.extend(fds.pop().map(|tree| (index, tree))),
            (ToInit::Plan(plan), mut fds) => break (plan, fds.pop()),
            _ => return Err(Error::Ended),
        }
    };
    let built = filesystem::build(&plan, trees, origin)?;
    let masks = masks::Masks::watch(built.masks, &plan.variables, &built.scratch)?;
    let (landlock, ruleset) = confine::ruleset(built.rules)?;
    let watched = filesystem::open_watched(&plan);
    answer(control, &FromInit::Built { landlock }, &watched)?;
    drop(watched);
    // Done while the broker is still moving us.
    confine::filter_calls()?;
    if plan.no_unix_sockets {
        confine::forbid_unix_sockets()?;
    }
    drop(plan);
    let (confinement, delegate) = delegate::pair(ruleset).doing("listen for delegated calls")?;
    let lifeline = lifeline.first().map(AsFd::as_fd);
    serve::Init::new(control, lifeline, confinement, built.scratch, masks)?.serve(delegate)
}
