//! The thread that keeps the baseline current while a run goes on.

use std::io;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use stockade_state::lock;

use super::Shared;
use super::control::Listener;
use super::step::{Extent, Stepper, Unexplained};
use crate::active::{ActiveRun, now};
use crate::error::Result;
use crate::{autorun, own};

/// Files that run by themselves are read this often, since a mapped write raises no event.
pub const TICK: Duration = Duration::from_millis(250);
/// Without a broker, the likeliest places for new ones are listed this often.
const SCAN_TICK: Duration = Duration::from_millis(100);
/// A save is several events, which gather this long. The run's own writes gather longer.
const AFTER_SAVE: Duration = Duration::from_millis(5);
const AFTER_WRITE: Duration = Duration::from_millis(100);
/// The run's work joins the history after a pause this long, and at least this often.
const QUIET: Duration = Duration::from_secs(2);
const INTERIM: Duration = Duration::from_secs(30);
/// After a piece of work we rest this many times as long, which bounds our share of a core.
const REST_FACTOR: u32 = 20;

pub struct Follower {
    stop: Arc<EventFd>,
    thread: JoinHandle<()>,
}

struct Work {
    shared: Arc<Shared>,
    stepper: Arc<Mutex<Stepper>>,
    stop: Arc<EventFd>,
    listener: Option<Listener>,
    rested: Instant,
    next_sweep: Instant,
    last_interim: Instant,
    /// The latest of the run's touches that a step has seen.
    last_seen: i64,
}

impl Follower {
    pub fn start(shared: Arc<Shared>, stepper: Arc<Mutex<Stepper>>) -> io::Result<Self> {
        let stop = Arc::new(EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?);
        let now = Instant::now();
        let mut work = Work {
            stop: stop.clone(),
            listener: None,
            rested: now,
            next_sweep: now,
            last_interim: now,
            last_seen: 0,
            shared,
            stepper,
        };
        let thread = std::thread::Builder::new()
            .name("baseline".into())
            .spawn(move || {
                if let Err(error) = work.run() {
                    work.shared.observer.stop(error.to_string());
                }
            })?;
        Ok(Self { stop, thread })
    }

    pub fn stop(self) {
        let _ = self.stop.write(1);
        let _ = self.thread.join();
    }
}

impl Work {
    fn run(&mut self) -> Result<()> {
        // Most runs end within this time, and so never need the socket.
        if !self.sleep(AFTER_SAVE * 4)? {
            return Ok(());
        }
        self.listener = Some(Listener::bind(&self.shared.start_state)?);
        loop {
            let scans = self.shared.scans();
            let dir_watches = lock(&self.stepper)
                .baseline
                .dir_watches()
                .filter(|_| !scans);
            let fds = dir_watches.iter().flatten().map(AsFd::as_fd);
            let fds = fds
                .chain([self.stop.as_fd()])
                .chain(self.listener.as_ref().map(AsFd::as_fd));
            let is_woken = wait(fds, if scans { SCAN_TICK } else { TICK });
            if !self.sleep(if is_woken { AFTER_SAVE } else { Duration::ZERO })? {
                return Ok(());
            }
            let is_writing = lock(&self.shared.events).touched.last > self.last_seen;
            let pause = self.rested.saturating_duration_since(Instant::now());
            let pause = if scans {
                Duration::ZERO
            } else if is_writing {
                pause.max(AFTER_WRITE)
            } else {
                pause
            };
            if !self.sleep(pause)? {
                return Ok(());
            }
            let calls = lock(&self.shared.calls);
            let (is_empty, is_in_call) = (
                calls.is_empty,
                calls.latest.is_none() || !calls.open.is_empty(),
            );
            drop(calls);
            if is_empty && scans {
                continue;
            }
            if is_in_call || is_woken || scans {
                ActiveRun::note_alive(&self.shared.start_state);
            }
            if scans {
                self.shared.note_if_empty(&mut lock(&self.stepper))?;
                self.sweep();
            }
            self.tick(scans, is_woken || dir_watches.is_none() || is_writing)?;
        }
    }

    /// Answers requests meanwhile. False once the run is over.
    fn sleep(&self, duration: Duration) -> Result<bool> {
        let end = Instant::now() + duration;
        loop {
            let fds = self
                .listener
                .iter()
                .map(AsFd::as_fd)
                .chain([self.stop.as_fd()]);
            if !wait(fds, end.saturating_duration_since(Instant::now())) {
                return Ok(true);
            }
            if wait([self.stop.as_fd()].into_iter(), Duration::ZERO) {
                return Ok(false);
            }
            (self.listener.iter())
                .try_for_each(|listener| listener.answer(&self.shared, &self.stepper))?;
        }
    }

    fn tick(&mut self, scans: bool, has_changes: bool) -> Result<()> {
        let (shared, begun) = (&*self.shared, Instant::now());
        if begun < self.rested {
            return Ok(());
        }
        let stepper = &mut *lock(&self.stepper);
        let last_touch = lock(&shared.events).touched.last;
        let is_quiet = now() - last_touch > QUIET.as_nanos() as i64;
        let waited = self.last_interim.elapsed();
        let is_due = match scans {
            true => waited > INTERIM,
            false => stepper.has_postponed && (waited > INTERIM || (is_quiet && waited > QUIET)),
        };
        if is_due || (!scans && (has_changes || !shared.quarantine.poll().is_empty())) {
            shared.observer.sync();
            let events = lock(&shared.events);
            // Other runs trust no ref until we have noted which of them are this one's.
            let has_moved_refs = events
                .touched
                .paths()
                .any(|(path, _)| own::decides_tips(path).next().is_some());
            self.last_seen = events.touched.last;
            drop(events);
            let extent = if is_due || has_moved_refs {
                Extent::Interim
            } else {
                Extent::Host
            };
            if extent == Extent::Interim || !stepper.has_postponed {
                self.last_interim = begun;
            }
            shared.step(stepper, extent)?;
        }
        self.rested = begun + begun.elapsed() * REST_FACTOR;
        Ok(())
    }

    /// Looks for what the run has made up, when no event would tell.
    fn sweep(&mut self) {
        let (shared, begun) = (&*self.shared, Instant::now());
        // Held throughout, so that no call begins or ends meanwhile.
        let stepper = lock(&self.stepper);
        if shared.unexplained() != Unexplained::Runs {
            return;
        }
        let (scope, writer, quarantine) = (
            &shared.start_state.scope,
            shared.current_writer(),
            &shared.quarantine,
        );
        let whole = begun >= self.next_sweep;
        let tops = match whole {
            true => scope.live.clone(),
            false => autorun::likely_places(scope, &quarantine.survey()),
        };
        for top in tops.iter().filter(|top| scope.is_live(top)) {
            quarantine.sweep_changed(top, writer, &stepper.version);
        }
        if whole {
            quarantine.take_back_all(&quarantine.poll(), writer);
            self.next_sweep = begun + begun.elapsed() * REST_FACTOR;
        }
    }
}

/// Whether one of them became readable in time.
fn wait<'a>(fds: impl Iterator<Item = std::os::fd::BorrowedFd<'a>>, timeout: Duration) -> bool {
    let mut fds: Vec<_> = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
    poll(&mut fds, timeout.try_into().unwrap_or(PollTimeout::MAX)).is_ok_and(|ready| ready > 0)
}
