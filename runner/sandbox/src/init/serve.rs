//! Init once the sandbox is built: reaps, watches the masks and answers the supervisor.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::SystemTime;

use nix::poll::PollFlags;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::stat::fstat;
use nix::sys::statvfs::fstatvfs;
use nix::unistd::Pid;
use stockade_sys::{process, wait};

use super::delegate::{Confinement, Delegate};
use super::masks::Masks;
use super::monitor::{Monitor, Next};
use super::spawner::Spawner;
use super::{FromInit, ToInit, answer, confine, leftovers, network, processes, receive};
use crate::call::FromMonitor;
use crate::{Channel, Error, ErrorContext, Result};

pub struct Init<'a> {
    control: &'a Channel,
    lifeline: Option<BorrowedFd<'a>>,
    confinement: Confinement,
    scratch: OwnedFd,
    masks: Masks,
    signals: SignalFd,
    /// No file of our own making is newer.
    built: SystemTime,
}

/// Blocks the signals that a monitor reads or must not be stopped by, and returns where they arrive.
pub fn watch_children() -> nix::Result<SignalFd> {
    let read = SigSet::from_iter([Signal::SIGCHLD, Signal::SIGIO]);
    (read | Signal::SIGTTOU).thread_block()?;
    SignalFd::with_flags(&read, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
}

impl<'a> Init<'a> {
    pub fn new(
        control: &'a Channel,
        lifeline: Option<BorrowedFd<'a>>,
        confinement: Confinement,
        scratch: OwnedFd,
        masks: Masks,
    ) -> Result<Self> {
        Ok(Self {
            control,
            lifeline,
            confinement,
            scratch,
            masks,
            built: SystemTime::now(),
            signals: watch_children().doing("watch for signals")?,
        })
    }

    pub fn serve(mut self, mut delegate: Delegate) -> Result<()> {
        // A sandbox with one command needs no process between init and that command.
        let mut only: Option<Monitor> = None;
        let mut spawner = Spawner::new(&self.confinement);
        let (mut entered, mut open_calls) = (false, 0usize);
        loop {
            let input = |fd| (fd, PollFlags::POLLIN);
            // Asked first, so that a rest which ends just now leaves us with the descriptor or this.
            let next_look = self.masks.next_look();
            let watched = [
                self.lifeline.map(|fd| (fd, PollFlags::empty())),
                self.masks.table().map(|fd| (fd, PollFlags::POLLPRI)),
                self.masks.opens().map(input),
                Some(input(self.signals.as_fd())),
                Some(input(delegate.as_fd())),
                Some(input(self.control.as_fd())),
                only.as_ref().map(|monitor| input(monitor.channel.as_fd())),
            ];
            let [cut, remounted, opened, signalled, delegated, asked, called] =
                wait::try_for_events(watched, next_look).doing("wait in init")?;
            if cut {
                return Err(Error::Reported("the broker has gone".into()));
            }
            let own = Vec::from_iter(spawner.pid().into_iter().chain(self.masks.helper()));
            // Bounded, since the sandbox can send these signals too.
            let signals = std::iter::from_fn(|| self.signals.read_signal().ok()?)
                .take(if signalled { 2 } else { 0 });
            let new_names = signals.filter(|signal| signal.ssi_signo == Signal::SIGIO as u32);
            if new_names.count() > 0 || remounted || self.masks.is_blind() {
                self.masks
                    .check(&|| open_calls == 0 && processes::are_only(&own))?;
            }
            if opened {
                self.masks.read_opens();
            }
            if signalled {
                reap(&mut only);
            }
            if delegated {
                delegate
                    .serve(&self.confinement)
                    .doing("serve a delegated call")?;
            }
            if called {
                match only.as_mut().map(Monitor::obey) {
                    Some(Next::Kill) => empty(&mut only, None),
                    Some(Next::Abandoned | Next::Detach(_)) => empty(&mut only.take(), None),
                    _ => {}
                }
            }
            if !asked {
                continue;
            }
            match receive(self.control)? {
                (ToInit::Enter { explain, processes }, _) => {
                    processes.map_or(Ok(()), confine::limit_processes)?;
                    confine::drop_capabilities()?;
                    entered = true;
                    if explain {
                        let listener = confine::report_paths()?;
                        answer(self.control, &FromInit::Descriptors, &[listener])?;
                    }
                }
                (ToInit::Call { only: is_only }, mut fds) if entered => {
                    match fds.pop().inspect(|_| open_calls += 1) {
                        Some(channel) if is_only => {
                            only = Some(Monitor::new(channel.into(), Some(&self.confinement)))
                        }
                        Some(channel) => spawner.start(channel.into()),
                        None => {}
                    }
                }
                (ToInit::Socket { ipv6, udp }, _) => match network::new_socket(ipv6, udp) {
                    Ok(socket) => answer(self.control, &FromInit::Descriptors, &[socket])?,
                    Err(errno) => answer(self.control, &FromInit::Errno(errno as i32), &[])?,
                },
                (ToInit::Tell { pids, text, skip }, done) => done
                    .iter()
                    .for_each(|done| drop(super::tell::tell(&pids, &text, &skip, done))),
                (ToInit::Masks(folder, paths), _) => {
                    self.masks.replace_below(folder.as_ref(), paths)?
                }
                // Asked once at the end of each call.
                (ToInit::Scratch, _) => {
                    open_calls = open_calls.saturating_sub(1);
                    self.report_scratch(&[])?;
                }
                (ToInit::LendScratch, _) => self
                    .control
                    .send(&FromInit::Descriptors, &[self.scratch.as_fd()])
                    .doing("answer the supervisor")?,
                (ToInit::HasOnly(monitor), _) => {
                    let monitor = monitor.map(|pid| Pid::from_raw(pid as i32));
                    let is_alone = processes::are_only(&[&own[..], monitor.as_slice()].concat());
                    answer(self.control, &FromInit::Yes(is_alone), &[])?;
                }
                (ToInit::Pause, _) => {
                    let _paused = processes::Pause::begin(self.masks.helper());
                    answer(self.control, &FromInit::Yes(processes::are_only(&own)), &[])?;
                    receive(self.control)?;
                    self.masks.check(&|| true)?;
                }
                (ToInit::Empty(folders), _) => {
                    self.masks.stop_renewing();
                    empty(&mut only, None);
                    self.report_scratch(&folders)?;
                }
                _ => return Err(Error::Reported("init got a request out of turn".into())),
            }
        }
    }

    fn report_scratch(&self, folders: &[OsString]) -> Result<()> {
        let full = fstatvfs(&self.scratch)
            .is_ok_and(|space| space.blocks_free() == 0 || space.files_free() == 0);
        let device = fstat(&self.scratch).map_or(0, |status| status.st_dev);
        let leftovers = leftovers::find(folders, device, self.built);
        answer(self.control, &FromInit::Scratch { full, leftovers }, &[])
    }
}

fn reap(only: &mut Option<Monitor>) {
    // Bounded, so that a fork bomb cannot keep init from its other work. The signal brings us back.
    for _ in 0..256 {
        let Ok(Some((pid, status))) = process::reap(false) else {
            return;
        };
        if let Some(monitor) = only
            && let Some(status) = monitor.notice(pid, status)
        {
            return empty(only, Some(status));
        }
    }
    let _ = nix::sys::signal::raise(Signal::SIGCHLD);
}

/// Ends every other process, and only then reports the command's end: nothing writes after that.
fn empty(only: &mut Option<Monitor>, mut status: Option<i32>) {
    let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
    while let Ok(Some((pid, ended))) = process::reap(true) {
        status = status.or_else(|| only.as_mut()?.notice(pid, ended));
    }
    if let (Some(monitor), Some(status)) = (only, status) {
        monitor.report(&FromMonitor::Exited(status));
    }
}
