//! One step of a live run: bring the baseline up to date, and sort what has changed into the run's
//! work, which is judged and recorded, and the host's, which joins the baseline.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use stockade_state::lock;

use super::Shared;
use super::look::Found;
use super::net_changes::NetChanges;
use super::others::Others;
use super::progress::{self, Progress};
use super::touched::Writer;
use crate::active::{StartState, file_clock, now};
use crate::baseline::{Baseline, Difference, Entry, Version};
use crate::error::Result;
use crate::history::History;
use crate::own::{self, Tips};
use crate::report::Change;

/// Between checkpoints, a larger file that the host keeps changing is copied no faster than this.
const SMALL_FILE: u64 = 128 << 10;
const HOST_BYTES_A_SECOND: u64 = 32 << 10;
const PRUNE_AFTER: u64 = 1 << 30;
/// A save on the host may be half done when we look, so it gets a few more looks.
const LOOKS: usize = 4;
const BETWEEN_LOOKS: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Extent {
    /// The host's changes, and those of the run's that cannot wait.
    Host,
    /// Also the run's small files, so that the user can come back to this moment.
    Interim,
    /// The same, and no new file of the host's waits, since the call could change it.
    BeforeCall,
    All,
}

/// Whose a change is when no event says.
#[derive(Clone, Copy, PartialEq)]
pub enum Unexplained {
    Hosts,
    /// No process of the run's could have made it.
    SurelyHosts,
    Runs,
}

/// One of the run's changes.
pub struct Written {
    pub difference: Difference,
    pub writer: Writer,
    /// The host has changed the path since, or may have.
    pub contested: bool,
}

pub struct Stepper {
    pub baseline: Baseline,
    pub version: Version,
    pub history: History,
    pub net_changes: NetChanges,
    /// Changes that no event told of. If the run later closes such a file, it wrote it through a mapping.
    pub unclaimed: BTreeMap<PathBuf, Difference>,
    /// When the last step began, by the clock that stamps files.
    since: i64,
    /// After a kill: nothing later than this is the run's work.
    pub ended: Option<i64>,
    /// Some of the run's changes are not in the baseline yet.
    pub has_postponed: bool,
    /// Files that the host keeps writing, such as a log, each with when it may be copied again.
    pub cooling: HashMap<PathBuf, Instant>,
    /// What a checkpoint between two calls found, for the next report.
    pub unreported: Vec<Change>,
}

impl Stepper {
    pub fn new(shared: &Shared, baseline: Baseline, version: Version) -> Self {
        Self {
            history: History::of(&shared.start_state),
            net_changes: NetChanges::new(&shared.start_state),
            unclaimed: BTreeMap::new(),
            since: shared.start_state.started,
            ended: None,
            has_postponed: false,
            cooling: HashMap::new(),
            unreported: Vec::new(),
            baseline,
            version,
        }
    }

    /// The caller must first wait until the broker's events so far have arrived.
    pub fn step(
        &mut self,
        shared: &Shared,
        extent: Extent,
        mut unexplained: Unexplained,
    ) -> Result<()> {
        let (start_state, quarantine) = (&*shared.start_state, &shared.quarantine);
        let _pin = start_state.scope.store().pin()?;
        let (begun, judged) = (now(), file_clock());
        let linked = match extent {
            Extent::Host => HashSet::new(),
            _ => {
                let events = &mut *lock(&shared.events);
                let relinked = events.hard_links.take();
                (events.touched).with_other_names(&start_state.scope, self.since, relinked)
            }
        };
        // First of all, so that nothing which fails below can leave a hook in place.
        let mut doubts = quarantine.poll();
        let mut looks = 1;
        let found = loop {
            let found = self.look(shared, extent, unexplained, &linked, &doubts);
            let found = found.inspect_err(|_| {
                quarantine.take_back_all(&doubts, Writer::default());
                for root in &start_state.scope.live {
                    if shared.unexplained() == Unexplained::Runs {
                        quarantine.sweep_changed(root, Writer::default(), &self.version);
                    }
                }
            })?;
            // Events were lost meanwhile, so their absence proves nothing.
            if unexplained == Unexplained::Hosts && shared.scans() {
                unexplained = Unexplained::Runs;
                continue;
            }
            let (acts, others) = (
                quarantine.acts(),
                Others::new(&start_state.scope, &start_state.run),
            );
            doubts = self.judge(shared, &found, doubts, unexplained, &others);
            if looks >= LOOKS || unexplained == Unexplained::Runs {
                quarantine.take_back_all(&std::mem::take(&mut doubts), shared.current_writer());
            }
            if doubts.is_empty() && (quarantine.acts() == acts || looks > LOOKS) {
                break found;
            }
            if !doubts.is_empty() {
                std::thread::sleep(BETWEEN_LOOKS);
            }
            looks += 1;
        };
        self.record_refs(shared, &found)?;
        let mut events = lock(&shared.events);
        self.net_changes
            .note_git_paths(events.touched.paths(), &found.postponed);
        events.touched.forget(begun, &found.postponed);
        drop(events);
        (self.since, self.has_postponed) = (judged, !found.postponed.is_empty());
        self.advance(shared, found, judged)
    }

    /// Takes back what the run made up, and adopts what the user wrote. Returns what may be either.
    fn judge(
        &self,
        shared: &Shared,
        found: &Found,
        mut doubts: Vec<PathBuf>,
        unexplained: Unexplained,
        others: &Others,
    ) -> Vec<PathBuf> {
        let quarantine = &shared.quarantine;
        quarantine.catch_up();
        for written in &found.by_run {
            let Difference { path, after, .. } = &written.difference;
            if after.is_none() {
                continue;
            }
            let touches = lock(&shared.events).touched.of(path);
            match touches {
                Some(run) if !run.content => doubts.push(path.clone()),
                _ => {
                    quarantine.inspect(path, written.writer, touches.is_none() || written.contested)
                }
            }
        }
        let by_host = found.by_host.iter().map(|difference| &difference.path);
        doubts.extend(by_host.filter(|path| quarantine.may_matter(path)).cloned());
        doubts.sort_unstable();
        doubts.dedup();
        doubts.retain(|path| {
            let entry = found.version.get(path).ok().flatten();
            let touches = lock(&shared.events).touched.of(path);
            let is_hosts = match unexplained {
                Unexplained::SurelyHosts => true,
                Unexplained::Runs => false,
                Unexplained::Hosts => {
                    touches.is_none_or(|run| !run.content)
                        && entry.as_ref().is_some_and(|entry| entry.announced)
                }
            };
            !quarantine.settle(
                path,
                entry.filter(|_| is_hosts).as_ref(),
                touches.map(|run| run.writer),
                others,
            )
        });
        doubts
    }

    /// Notes the branches that the run moved, so that no commit of its passes for the user's.
    fn record_refs(&self, shared: &Shared, found: &Found) -> Result<()> {
        let paths = found.by_run.iter().map(|written| &written.difference.path);
        let StartState { scope, run, .. } = &*shared.start_state;
        let tips = |git_dir: &Path| {
            [&self.version, &found.version].map(|version| Tips::in_version(version, git_dir))
        };
        own::note_moved_refs(scope, run, paths.chain(&found.revealed), tips)
    }

    fn advance(&mut self, shared: &Shared, found: Found, judged: i64) -> Result<()> {
        let (start_state, quarantine) = (&*shared.start_state, &shared.quarantine);
        let Found {
            version,
            by_run,
            by_host,
            ..
        } = found;
        let is_same = version.tops() == self.version.tops() && by_run.is_empty();
        if is_same
            && (progress::set_judged(start_state, judged)
                || !shared.is_asked.load(Ordering::Relaxed))
        {
            return Ok(());
        }
        if self.baseline.has_added(PRUNE_AFTER) {
            shared.observer.prune();
        }
        let now = Instant::now();
        self.cooling.retain(|_, until| *until > now);
        for Difference { path, after, .. } in &by_host {
            let size = after.as_ref().map_or(0, Entry::stored_size);
            if size > SMALL_FILE {
                let until = now + Duration::from_secs(size / HOST_BYTES_A_SECOND);
                self.cooling.insert(path.clone(), until);
            }
        }
        self.history.add(&by_run)?;
        self.net_changes.add(&by_run);
        for written in &by_run {
            self.unclaimed.remove(&written.difference.path);
        }
        let mut saved = Vec::new();
        for difference in by_host {
            saved.push(difference.path.clone());
            let earlier = self.unclaimed.remove(&difference.path);
            if matches!(&difference.after, Some(entry) if !entry.announced) {
                self.unclaimed
                    .insert(difference.path.clone(), earlier.unwrap_or(difference));
            }
        }
        quarantine.advance(&version, &by_run, &saved, &self.net_changes)?;
        self.version = version;
        let (baseline, survey) = (self.version.tops(), quarantine.changed_survey());
        Progress { baseline, survey }.save(start_state, judged)
    }
}
