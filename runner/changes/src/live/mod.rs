//! Follows the folders that a run writes directly.

mod control;
mod follow;
mod hard_links;
mod look;
mod net_changes;
mod others;
mod progress;
mod quarantine;
mod step;
mod touched;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use stockade_log::FileChange;
use stockade_state::lock;

pub use self::control::Control;
use self::follow::Follower;
pub use self::follow::TICK;
use self::hard_links::HardLinks;
pub use self::hard_links::Inode;
pub use self::net_changes::NetChanges;
pub use self::others::Others;
pub use self::progress::Progress;
use self::quarantine::Quarantine;
pub use self::step::Written;
use self::step::{Extent, Stepper, Unexplained};
use self::touched::Touched;
pub use self::touched::{Touch, Writer};
use super::active::{StartState, now};
use super::baseline::{Baseline, UpdateOptions, Version};
use super::error::Result;
use super::git_view::GitView;
use super::report::{combined, note};
use super::session::{Observer, Outcome};

/// How often a scanned call's end looks whether its last processes have gone, and how far apart.
/// After a commit, git leaves one behind for a moment.
const LINGER_LOOKS: usize = 50;
const LINGER_PAUSE: Duration = Duration::from_millis(5);

/// How we learn what a run writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tracking {
    /// The broker reports each write, through [`super::Session::touched`].
    Broker,
    /// We compare the tree with how it was.
    Scan,
}

#[derive(Default)]
struct Events {
    touched: Touched,
    hard_links: HardLinks,
    scans: bool,
}

/// The calls of a task.
#[derive(Default)]
struct Calls {
    open: BTreeSet<u64>,
    latest: Option<u64>,
    /// The sandbox has had no process since the last step.
    is_empty: bool,
    /// It had none when the latest call began.
    was_empty: bool,
}

/// What the supervisor's threads and ours share.
struct Shared {
    start_state: Arc<StartState>,
    observer: Arc<dyn Observer>,
    quarantine: Arc<Quarantine>,
    events: Mutex<Events>,
    calls: Mutex<Calls>,
    /// Another run or command has asked for a step, and so may want to know how far we have got.
    is_asked: AtomicBool,
}

pub struct Live {
    shared: Arc<Shared>,
    stepper: Arc<Mutex<Stepper>>,
    follower: Option<Follower>,
}

impl Shared {
    /// Whether changes are found by [`Tracking::Scan`].
    fn scans(&self) -> bool {
        lock(&self.events).scans
    }

    fn unexplained(&self) -> Unexplained {
        match self.scans() {
            _ if lock(&self.calls).is_empty => Unexplained::SurelyHosts,
            false => Unexplained::Hosts,
            true => Unexplained::Runs,
        }
    }

    /// Who gets the blame for a change that no event explains.
    fn current_writer(&self) -> Writer {
        let call = lock(&self.calls).latest;
        Writer { pid: None, call }
    }

    fn step(&self, stepper: &mut Stepper, extent: Extent) -> Result<()> {
        stepper.step(self, extent, self.unexplained())
    }

    /// Quarantines, records and taints what changed since the last checkpoint.
    /// Returns all that no report has named yet.
    fn checkpoint(&self, stepper: &mut Stepper, is_going: bool) -> Result<Vec<super::Change>> {
        let stepped = self.step(stepper, Extent::All);
        let surveyed = self.quarantine.checkpoint(&stepper.net_changes, is_going);
        let changed = stepper.net_changes.checkpoint(self);
        let noted = stepper.history.note_checkpoint();
        let changed = stepped.and(surveyed).and(noted).and(changed)?;
        Ok(combined(std::mem::take(&mut stepper.unreported), changed))
    }

    /// Once all that a task's calls left running has ended, takes in its work. Later changes are the user's.
    fn note_if_empty(&self, stepper: &mut Stepper) -> Result<()> {
        let calls = lock(&self.calls);
        let is_between_calls = calls.latest.is_some() && calls.open.is_empty() && !calls.is_empty;
        drop(calls);
        if is_between_calls && self.observer.is_idle() {
            stepper.unreported = self.checkpoint(stepper, false)?;
            lock(&self.calls).is_empty = true;
        }
        Ok(())
    }
}

impl Live {
    /// `version` is the baseline up to which the run's history is complete.
    pub fn new(
        start_state: Arc<StartState>,
        observer: Arc<dyn Observer>,
        baseline: Baseline,
        version: Version,
        git_view: Option<GitView>,
    ) -> Self {
        let shared = Shared {
            quarantine: Quarantine::new(
                start_state.clone(),
                observer.clone(),
                version.clone(),
                git_view,
            ),
            events: Mutex::default(),
            calls: Mutex::default(),
            is_asked: AtomicBool::new(false),
            start_state,
            observer,
        };
        Self {
            stepper: Arc::new(Mutex::new(Stepper::new(&shared, baseline, version))),
            shared: Arc::new(shared),
            follower: None,
        }
    }

    /// Call just before the command starts. A task's sandbox is empty until its first call.
    pub fn follow(&mut self, tracking: Tracking, is_task: bool) -> std::io::Result<()> {
        if tracking == Tracking::Scan {
            self.scan("no broker reports this run's writes");
        }
        lock(&self.shared.calls).is_empty = is_task;
        self.follower = Some(Follower::start(self.shared.clone(), self.stepper.clone())?);
        Ok(())
    }

    /// For a run that was killed, and wrote nothing after `ended`. `found` has its changes if they
    /// cannot be told from the baseline.
    pub fn recover(&self, ended: i64, found: Vec<(PathBuf, FileChange)>) {
        self.scan("the supervisor was killed");
        self.shared.quarantine.adopt_stage();
        let stepper = &mut *lock(&self.stepper);
        stepper.ended = Some(ended);
        stepper.history.resume(&mut stepper.net_changes);
        let has_no_baseline = !found.is_empty();
        for (path, change) in found {
            let (existed, exists) = (change != FileChange::Created, change != FileChange::Removed);
            stepper.net_changes.note(&path, existed, exists, None);
        }
        for path in stepper.net_changes.paths() {
            self.shared
                .quarantine
                .inspect(path, Writer::default(), true);
        }
        // Starts from the tree as it is now, or our own take-backs would count as the run's changes.
        if has_no_baseline && let Ok(version) = stepper.baseline.update(UpdateOptions::default()) {
            stepper.version = version;
        }
    }

    pub fn touched(&self, path: &Path, writer: Writer, touch: Touch) {
        let quarantine = &self.shared.quarantine;
        if !self.shared.start_state.scope.is_live(path) {
            return;
        }
        let mut events = lock(&self.shared.events);
        let relinked = touch
            .written
            .and_then(|file| events.hard_links.written(file));
        let full = !events.touched.add(path, writer, touch, now()) || events.hard_links.is_full();
        drop(events);
        quarantine.touched(path, writer, touch);
        relinked.inspect(|inode| quarantine.written_elsewhere(inode.number, writer));
        if full {
            self.overflowed();
        }
    }

    pub fn relinked(&self, file: u64, inode: Inode) {
        let mut events = lock(&self.shared.events);
        let written = events.hard_links.relinked(file, inode);
        let full = events.hard_links.is_full();
        drop(events);
        let writer = self.shared.current_writer();
        if let Some(inode) = written {
            let quarantine = &self.shared.quarantine;
            quarantine.written_elsewhere(inode.number, writer);
        }
        if full {
            self.overflowed();
        }
    }

    pub fn overflowed(&self) {
        self.scan("file events were lost");
    }

    fn scan(&self, why: &str) {
        if !std::mem::replace(&mut lock(&self.shared.events).scans, true) {
            self.shared.observer.record(note(format!(
                "{why}, so its changes are found by a scan, which also counts edits made on the host meanwhile"
            )));
        }
    }

    /// Takes in what the user has changed, so that the call can be undone without touching that.
    pub fn begin_call(&self, call: u64) -> Result<()> {
        let stepper = &mut *lock(&self.stepper);
        // What an earlier call has left running may have written.
        if !lock(&self.shared.calls).is_empty && stepper.baseline.may_have_changed() {
            self.shared.observer.sync();
        }
        stepper.cooling.clear();
        let stepped = self.shared.step(stepper, Extent::BeforeCall);
        let calls = &mut *lock(&self.shared.calls);
        calls.was_empty = std::mem::take(&mut calls.is_empty);
        calls.latest = Some(call);
        calls.open.insert(call);
        stepped
    }

    /// `is_alone` says whether the call has left no process behind.
    pub fn end_call(&self, call: u64, is_alone: &dyn Fn() -> bool) -> Result<Outcome> {
        // A server that an earlier call started is not waited for again. The sweeps go on meanwhile.
        let waits = self.shared.scans() && lock(&self.shared.calls).was_empty;
        for _ in (0..LINGER_LOOKS).take_while(|_| waits && !is_alone()) {
            std::thread::sleep(LINGER_PAUSE);
        }
        let stepper = &mut *lock(&self.stepper);
        let is_alone = self.shared.scans() && is_alone();
        let mut outcome = Outcome::default();
        let is_going = lock(&self.shared.calls).open.len() > 1;
        let changed = self.shared.checkpoint(stepper, is_going);
        let calls = &mut *lock(&self.shared.calls);
        calls.open.remove(&call);
        calls.is_empty = is_alone && calls.open.is_empty() && changed.is_ok();
        outcome.changed = changed?;
        // A call that is still going will be told of its own.
        let is_due = |writer: Writer| writer.call.is_none_or(|call| !calls.open.contains(&call));
        outcome.messages = self.shared.quarantine.new_messages(&is_due);
        outcome.messages.extend(stepper.history.losses(Some(call)));
        Ok(outcome)
    }

    /// The last checkpoint. The outcome gets what to tell the user even if that fails.
    pub fn finish(mut self, outcome: &mut Outcome) -> Result<()> {
        self.follower.take().into_iter().for_each(Follower::stop);
        let stepper = &mut *lock(&self.stepper);
        let changed = self.shared.checkpoint(stepper, false);
        outcome.messages.extend(self.shared.quarantine.finish());
        outcome.messages.extend(stepper.history.losses(None));
        outcome.wants_pruning = stepper.baseline.has_added(super::baseline::MAX_FILE);
        outcome.changed = changed?;
        Progress::remove(&self.shared.start_state);
        Ok(())
    }
}
