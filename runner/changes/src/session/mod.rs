//! One run's dealings with the workspace, from before its sandbox exists to after it is gone.

mod advice;
mod prepare;

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};

use stockade_log::Event;
use stockade_policy::View;
use stockade_sandbox::{Bind, Overlay};
use stockade_state::{ErrorContext, lock};

pub use self::prepare::Setup;
use super::active::{self, ActiveRun, StartState};
use super::autorun::Mounts;
use super::baseline::{Baseline, Version};
use super::error::{Error, Result};
use super::git_view::{GitView, other_worktrees};
use super::live::{Inode, Live, Touch, Tracking, Writer};
use super::mounts;
use super::nofollow::Handle;
use super::report::Change;
use super::staged::{Layout, Staging};

/// The supervisor, as a session sees it.
pub trait Observer: Send + Sync {
    fn record(&self, event: Event);
    /// Ends the run. `reason` is printable, and completes "the run was stopped because".
    fn stop(&self, reason: String);
    /// Waits until every write so far has been passed to [`Session::touched`].
    fn sync(&self) {}
    /// Whether the sandbox surely has no command's process.
    fn is_idle(&self) -> bool {
        false
    }
    /// Starts a pruning of the state folder, without waiting for it.
    fn prune(&self) {}
    /// Calls `meanwhile` with every process of the run stopped.
    fn pause(&self, meanwhile: &mut dyn FnMut()) {
        meanwhile();
    }
}

#[derive(Debug, Default)]
pub struct Outcome {
    /// What changed since the last checkpoint.
    pub changed: Vec<Change>,
    /// For stderr, each after "stockade: ". They are printable, and may have several lines.
    pub messages: Vec<String>,
    /// So much was added to the baseline's store that pruning should not wait for its day.
    pub wants_pruning: bool,
}

pub struct Session {
    start_state: StartState,
    guarded: bool,
    mounts: Mounts,
    /// The mounts over secrets in the workspace.
    masks: Vec<PathBuf>,
    overlays: Vec<Overlay>,
    binds: Vec<Bind>,
    prepared: Mutex<Option<Prepared>>,
    messages: Vec<String>,
    /// It is a fork, and the changes that it began with are not in its log yet.
    has_inherited: Mutex<bool>,
    started: OnceLock<Started>,
    /// How [`Scope::note_written`](crate::scope::Scope::note_written) went. It waits for the first write.
    noted: OnceLock<io::Result<()>>,
}

/// What [`Session::prepare`] has made for [`Session::start`].
struct Prepared {
    baseline: Baseline,
    version: Version,
    git_view: Option<GitView>,
    /// Keeps pruning from that version until the run's note names it.
    _pin: Option<File>,
}

struct Started {
    active: ActiveRun,
    live: Option<Live>,
    staging: Staging,
}

impl Session {
    pub fn binds(&self) -> Vec<Bind> {
        self.binds.clone()
    }

    /// Files to make in the sandbox's fresh space.
    pub fn files(&self, view: &View) -> Vec<(PathBuf, Vec<u8>)> {
        other_worktrees(&self.start_state.scope, view)
    }

    /// A variable that commands need. `earlier` gives the value that the policy has for one.
    pub fn variable(
        &self,
        earlier: impl FnOnce(&str) -> Option<OsString>,
    ) -> Option<(OsString, OsString)> {
        (!self.binds.is_empty()).then(|| GitView::variable(earlier))
    }

    /// What to bind read-only. No path has a symlink in it.
    pub fn read_only(&self) -> Vec<PathBuf> {
        self.mounts.read_only.clone()
    }

    /// Folders that must stay where they are.
    pub fn pinned(&self) -> Vec<PathBuf> {
        self.mounts.pinned.clone()
    }

    pub fn overlays(&self) -> Vec<Overlay> {
        self.overlays.clone()
    }

    /// The roots whose writes should be passed to [`Self::touched`].
    pub fn watched(&self) -> Vec<PathBuf> {
        self.start_state.scope.live.clone()
    }

    /// The broker watches one filesystem for each root, so it would miss changes on another below it.
    /// Nor can it look into one that a user serves.
    pub fn can_be_watched(&self) -> bool {
        let roots = &self.start_state.scope.live;
        let is_local =
            |root: &PathBuf| Handle::entry(root).is_ok_and(stockade_sys::fanotify::is_local);
        roots.iter().all(is_local) && matches!(mounts::below(roots), Ok(None))
    }

    /// Call once, after the sandbox's init is cloned and just before the command starts.
    pub fn start(
        &self,
        tracking: Tracking,
        is_task: bool,
        observer: Arc<dyn Observer>,
    ) -> Result<()> {
        let mut start_state = self.start_state.clone();
        let prepared = lock(&self.prepared).take();
        let Some(prepared) = prepared.filter(|_| start_state.scope.roots().next().is_some()) else {
            return Ok(());
        };
        let has_no_events = tracking == Tracking::Scan || !start_state.scope.staged.is_empty();
        start_state.started = active::file_clock();
        let start_state = Arc::new(start_state);
        let active = ActiveRun::begin(&start_state)?;

        let mut live = (!start_state.scope.live.is_empty()).then(|| {
            Live::new(
                start_state.clone(),
                observer.clone(),
                prepared.baseline,
                prepared.version,
                prepared.git_view,
            )
        });
        let followed = live.as_mut().map(|live| live.follow(tracking, is_task));
        let staging = Staging::new(start_state, observer);
        let _ = self.started.set(Started {
            active,
            live,
            staging,
        });
        if has_no_events {
            self.note_writing();
        }
        Ok(followed
            .unwrap_or(Ok(()))
            .cannot("watch", &self.start_state.scope.workspace)?)
    }

    fn note_writing(&self) {
        self.noted.get_or_init(|| {
            self.start_state.scope.note_written()?;
            let live = self.started.get().filter(|started| started.live.is_some());
            live.map_or(Ok(()), |started| started.active.sync())
        });
    }

    fn live(&self) -> Option<&Live> {
        self.started.get()?.live.as_ref()
    }

    /// The run did something to this absolute path.
    pub fn touched(&self, path: &Path, writer: Writer, touch: Touch) {
        self.note_writing();
        self.live()
            .inspect(|live| live.touched(path, writer, touch));
    }

    /// The run added or removed a name of a file that still has one. `file` is as in [`Touch`].
    pub fn relinked(&self, file: u64, inode: Inode) {
        self.live().inspect(|live| live.relinked(file, inode));
    }

    /// Some events were lost, so changes must be found by a scan from now on.
    pub fn overflowed(&self) {
        self.note_writing();
        self.live().inspect(|live| live.overflowed());
    }

    /// Records and taints the changes that a fork began with, so that they pass for no call's.
    pub fn record_inherited(&self) -> Result<()> {
        let has_inherited = &mut *lock(&self.has_inherited);
        if let Some(started) = self.started.get().filter(|_| *has_inherited) {
            started.staging.checkpoint()?;
            *has_inherited = false;
        }
        Ok(())
    }

    /// Call before a task's call starts its command.
    pub fn begin_call(&self, call: u64) -> Result<()> {
        self.record_inherited()?;
        self.live().map_or(Ok(()), |live| live.begin_call(call))
    }

    /// Records and taints what changed since the last checkpoint. `is_alone` says whether the
    /// sandbox has no process left.
    pub fn end_call(&self, call: u64, is_alone: &dyn Fn() -> bool) -> Result<Outcome> {
        let Some(Started { live, staging, .. }) = self.started.get() else {
            return Ok(Outcome::default());
        };
        let outcome = live.as_ref().map(|live| live.end_call(call, is_alone));
        let mut outcome = outcome.transpose()?.unwrap_or_default();
        outcome.changed.extend(staging.checkpoint()?);
        Ok(outcome)
    }

    /// Call when no process of the run is left. After an error the next command tries again.
    ///
    /// `approve` is asked about a guarded run's changes that cannot be undone. Without it, as for a run
    /// that was cut short, they all wait. Unless the end `is_attended`, the next command says what waits.
    pub fn finish(
        mut self,
        approve: Option<&dyn Fn(&str) -> bool>,
        is_attended: bool,
    ) -> Result<Outcome> {
        let mut outcome = Outcome {
            messages: std::mem::take(&mut self.messages),
            ..Outcome::default()
        };
        let Some(Started {
            active,
            live,
            staging,
        }) = self.started.take()
        else {
            return Ok(outcome);
        };
        self.overlays.clear();
        if let Some(live) = live {
            live.finish(&mut outcome)?;
        }
        let mut staged = Vec::new();
        let changed = staging.finish(approve.filter(|_| self.guarded), &mut staged);
        outcome
            .changed
            .extend(changed.map_err(|cause| Error::Unsealed {
                run: self.start_state.run.clone(),
                cause: cause.into(),
            })?);
        if !is_attended && !staged.is_empty() {
            ActiveRun::leave_message(&self.start_state, &staged.join("\n"));
        }
        outcome.messages.append(&mut staged);
        active.end()?;
        let noted = self.noted.take().transpose();
        noted.cannot("write to", &self.start_state.scope.state)?;
        Ok(outcome)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // A run that did start is left to the next command, like one that was killed.
        if self.started.get().is_none() && !self.overlays.is_empty() {
            Layout::of(&self.start_state).remove();
        }
    }
}
