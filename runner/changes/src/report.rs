//! Turns changed paths into log records and taint.

use std::collections::{BTreeMap, HashMap};
use std::fs::Metadata;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
pub use stockade_log::view::count;
use stockade_log::{self as log, Event, FileChange, line_hash};
use stockade_state::{ErrorContext, files, versioned};

use super::active::StartState;
use super::bulk::take_bulk;
use super::error::Result;
use super::scope::Scope;
use super::staged::copy_hashing;
use super::tracked::Tracked;
use super::{nofollow, parallel};
use stockade_review::{Content, What, Written, is_mostly_holes};

/// Where the files of a summary record are listed, in the run's folder.
const LISTING: &str = "files.jsonl";
/// The files behind summary records are hashed, smallest first, up to this many bytes in all.
const MAX_BULK_BYTES: u64 = 256 << 20;

/// One file that a run created, modified or removed; or, with `count`, a folder of ignored ones.
#[derive(Clone, Debug, PartialEq, Serialize, serde::Deserialize)]
pub struct Change {
    /// Relative to the workspace when it lies inside it.
    #[serde(with = "versioned::path")]
    pub path: PathBuf,
    pub change: FileChange,
    pub sha256: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u64>,
}

/// Two lists as one, which names each path once.
pub fn combined(earlier: Vec<Change>, later: Vec<Change>) -> Vec<Change> {
    if earlier.is_empty() {
        return later;
    }
    let mut all = BTreeMap::<_, Change>::new();
    for mut new in earlier.into_iter().chain(later) {
        let old = all.remove(&new.path).map(|old| old.change);
        new.change = match (old, new.change) {
            (Some(FileChange::Created), FileChange::Removed) => continue,
            (Some(FileChange::Created), _) => FileChange::Created,
            (Some(FileChange::Removed), FileChange::Created) => FileChange::Modified,
            (_, change) => change,
        };
        all.insert(new.path.clone(), new);
    }
    all.into_values().collect()
}

/// A changed path that has not been read yet.
pub struct Found {
    pub path: PathBuf,
    pub change: FileChange,
    /// Where the new content is, if not at `path`.
    pub staged_at: Option<PathBuf>,
    pub pid: Option<u32>,
}

impl Found {
    pub fn new(path: PathBuf, change: FileChange) -> Self {
        Self {
            path,
            change,
            staged_at: None,
            pid: None,
        }
    }

    /// Where its content is, unless it was removed.
    fn source(&self) -> Option<&Path> {
        (self.change != FileChange::Removed)
            .then(|| self.staged_at.as_deref().unwrap_or(&self.path))
    }

    /// Its record, with nothing yet about its content.
    pub fn record(&self, scope: &Scope) -> log::File {
        log::File {
            pid: self.pid,
            path: scope.show(&self.path),
            change: self.change,
            staged: self.staged_at.is_some(),
            ..Default::default()
        }
    }
}

#[derive(Default)]
pub struct Report {
    pub written: Vec<Written>,
    records: Vec<log::File>,
    listing: Vec<u8>,
    in_git: usize,
    unhashed: usize,
}

impl Report {
    pub fn new(scope: &Scope, mut found: Vec<Found>, tracked: &Tracked) -> Self {
        let mut report = Self::default();
        for inner in found.extract_if(.., |found| scope.git_dir_of(&found.path).is_some()) {
            report.in_git += 1;
            if inner.change != FileChange::Removed
                && inner.path.iter().any(|name| name == "objects")
            {
                report.written.push(Written {
                    path: inner.path,
                    what: What::Git,
                });
            }
        }
        found.sort_unstable_by(|a, b| a.path.as_os_str().cmp(b.path.as_os_str()));
        let bulk = take_bulk(scope, &mut found, tracked);
        let unhashed = beyond_budget(bulk.values().flatten());
        report.unhashed = unhashed.len();
        for (folder, files) in &bulk {
            report.summarise(scope, folder.clone(), files, tracked, &unhashed);
        }
        let read = parallel::map(&found, |found| {
            let mut record = found.record(scope);
            let what = match found.source() {
                Some(source) => add_content(&mut record, source).map(What::File),
                None => Some(What::Removed),
            };
            (record, what)
        });
        for (found, (record, what)) in found.into_iter().zip(read) {
            report.written.extend(what.map(|what| Written {
                path: found.path,
                what,
            }));
            report.records.push(record);
        }
        report
    }

    /// One record for many ignored files. Its hash is that of their lines in the listing.
    fn summarise(
        &mut self,
        scope: &Scope,
        folder: PathBuf,
        files: &[Found],
        tracked: &Tracked,
        unhashed: &HashMap<&Path, Metadata>,
    ) {
        let start = self.listing.len();
        let hashes = parallel::map(files, |found| {
            let source = found.source();
            hash(source.filter(|_| !unhashed.contains_key(found.path.as_path()))?)
        });
        for (found, hash) in files.iter().zip(hashes) {
            let mut record = found.record(scope);
            if let Some(meta) = unhashed.get(found.path.as_path()) {
                (record.size, record.mode) = (Some(meta.len()), Some(meta.mode()));
            } else if let Some((sha256, size, mode)) = hash {
                self.written.push(Written {
                    path: found.path.clone(),
                    what: What::Ignored {
                        sha256: sha256.clone(),
                        size,
                    },
                });
                (record.sha256, record.size, record.mode) = (Some(sha256), Some(size), Some(mode));
            }
            self.listing.extend(versioned::encode(&record));
        }
        let all = |change| {
            files
                .iter()
                .all(|found| found.change == change)
                .then_some(change)
        };
        let change = all(FileChange::Created)
            .or(all(FileChange::Removed))
            .unwrap_or(FileChange::Modified);
        self.records.push(log::File {
            path: Some(scope.show(&folder))
                .filter(|path| !path.is_empty())
                .unwrap_or(".".into()),
            change,
            sha256: Some(line_hash(&self.listing[start..])),
            count: Some(files.len() as u64),
            staged: !scope.is_live(&folder),
            ..Default::default()
        });
        if change != FileChange::Removed
            && folder != scope.workspace
            && tracked.below(&folder).next().is_none()
        {
            self.written.push(Written {
                path: folder,
                what: What::Folder,
            });
        }
    }

    pub fn log(&self, start_state: &StartState, record: &dyn Fn(Event)) -> Result<Vec<Change>> {
        self.records
            .iter()
            .for_each(|file| record(file.clone().into()));
        if self.in_git > 0 {
            record(note(format!(
                "{} changed inside git folders",
                count(self.in_git, "path")
            )));
        }
        if self.unhashed > 0 {
            record(note(format!(
                "listed {} without a hash: the largest of the ignored ones, which hold over {} MiB",
                count(self.unhashed, "file"),
                MAX_BULK_BYTES >> 20
            )));
        }
        if !self.listing.is_empty() {
            let path = start_state.run_dir().join(LISTING);
            files::append(&path, &self.listing).cannot("write", &path)?;
        }
        let change = |file: &log::File| Change {
            path: file.path.as_path().to_owned(),
            change: file.change,
            sha256: file.sha256.clone(),
            count: file.count,
        };
        Ok(self.records.iter().map(change).collect())
    }
}

pub fn note(message: impl Into<String>) -> Event {
    Event::note("files", message)
}

/// A file's bytes or a symlink's target.
pub fn content(path: &Path) -> Option<(Content, Metadata)> {
    let Ok(file) = nofollow::open(path) else {
        return Some((
            Content::of(nofollow::read_link(path).ok()?.as_os_str().as_bytes()),
            nofollow::peek(path)?,
        ));
    };
    let meta = file.metadata().ok().filter(|meta| !is_mostly_holes(meta))?;
    Some((Content::read(file, meta.len()).ok()?, meta))
}

/// The SHA-256, size and mode alone, which is several times as fast as [`content`].
fn hash(path: &Path) -> Option<(String, u64, u32)> {
    let Ok(file) = nofollow::open(path) else {
        let (content, meta) = content(path)?;
        return Some((content.sha256().to_owned(), content.size(), meta.mode()));
    };
    let meta = file.metadata().ok().filter(|meta| !is_mostly_holes(meta))?;
    let (sha256, size) = copy_hashing(file.take(meta.len()), io::sink()).ok()?;
    Some((sha256, size, meta.mode()))
}

/// The largest files, without which the rest fit in the budget.
fn beyond_budget<'a>(files: impl Iterator<Item = &'a Found>) -> HashMap<&'a Path, Metadata> {
    let files = parallel::map(&Vec::from_iter(files), |found| {
        Some((found.path.as_path(), nofollow::peek(found.source()?)?))
    });
    let mut files = Vec::from_iter(files.into_iter().flatten());
    files.sort_by_key(|(_, meta)| meta.len());
    let mut total = 0u64;
    let fits = |(_, meta): &(_, Metadata)| {
        total = total.saturating_add(meta.len());
        total <= MAX_BULK_BYTES
    };
    files.into_iter().skip_while(fits).collect()
}

/// Adds the hash, size and mode of the file at `source` to its record, and returns its content.
pub fn add_content(record: &mut log::File, source: &Path) -> Option<Content> {
    let (content, meta) = content(source)?;
    record.sha256 = Some(content.sha256().to_owned());
    (record.size, record.mode) = (Some(content.size()), Some(meta.mode()));
    Some(content)
}
