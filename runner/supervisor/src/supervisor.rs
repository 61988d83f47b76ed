//! A sandbox that is built: what its commands get, what they did, and its end.

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use stockade_api::{Call, Change, FAILURE, Report};
use stockade_changes::Session;
use stockade_gate::Credentials;
use stockade_log::{End, Limit, Resources, prune};
use stockade_policy::units::Span;
use stockade_policy::{Host, Kind, Spec, View, check_call_variable};
use stockade_protocol::Usage;
use stockade_sandbox::Sandbox;
use stockade_sandbox::call::Program;
use stockade_state::{RunId, State, Text, lock, printable};

use crate::approval::Approvals;
use crate::gate::Gate;
use crate::observer::prune_in_background;
use crate::recorder::Recorder;
use crate::{advice, broker, conceal, limits, signals};

pub struct Supervisor {
    pub run: RunId,
    pub spec: Spec,
    pub sandbox: Arc<Sandbox>,
    pub recorder: Arc<Recorder>,
    pub state: State,
    pub approvals: Arc<Approvals>,
    pub host: Host,
    pub view: Arc<View>,
    pub env: Vec<(OsString, OsString)>,
    pub credentials: Credentials,
    pub gate: Arc<Gate>,
    /// What it takes to judge and record a folder that is granted later.
    pub options: stockade_policy::Options,
    pub start_record: stockade_log::Start,
    pub agent_outside: bool,
    pub explains: bool,
    pub signs_with: Vec<PathBuf>,
    pub folders: Mutex<crate::folders::Folders>,
    pub notices: Arc<crate::notices::Notices>,
    pub session: Arc<Session>,
    pub recorder_thread: JoinHandle<()>,
    pub gate_thread: JoinHandle<()>,
    pub started: Instant,
    /// The reading up to which hits of limits have been reported.
    pub reported: Mutex<Usage>,
}

/// How a command, or a whole task, ended.
#[derive(Clone, Copy, Default)]
pub struct Ending {
    pub exit_code: u8,
    /// The time limit that ended it.
    pub timed_out: Option<Duration>,
}

impl Ending {
    pub fn of(exit_code: u8) -> Self {
        let timed_out = None;
        Self {
            exit_code,
            timed_out,
        }
    }
}

impl Supervisor {
    /// A command with the policy's environment and the call's own variables.
    pub fn program(&self, call: &Call) -> Result<Program> {
        let grants = self.spec.grants();
        let host_cwd = call.host_cwd.as_ref().map(Text::as_path);
        let cwd = host_cwd.filter(|cwd| cwd.starts_with(&grants.workspace));
        let mut cwd = cwd.unwrap_or(&grants.cwd).to_owned();
        cwd.extend(call.cwd.as_ref().map(Text::as_path));
        let cwd: PathBuf = cwd.components().collect();
        let mut env = self.env.clone();
        env.push(("PWD".into(), cwd.clone().into()));
        for (name, value) in &call.env {
            let concealed = self.credentials.conceal(value.as_bytes()).map(Text::from);
            let is_trusted = !self.spec.contained() || concealed.is_some();
            let value = concealed.as_ref().unwrap_or(value).as_path().as_os_str();
            self.spec.grants().organisation.check_call_variable(name)?;
            check_call_variable(name, value, is_trusted, &self.host)?;
            env.push((name.into(), value.into()));
        }
        Ok(Program {
            argv: os_words(&conceal::words(&self.credentials, &call.argv)),
            env,
            cwd: cwd.into(),
            transfer: None,
        })
    }

    /// The host's files and folders that the sandbox writes to directly.
    pub fn written_live(&self) -> Vec<PathBuf> {
        let folders = lock(&self.folders);
        let later = folders
            .granted
            .iter()
            .filter(|(_, (_, side))| side.is_some());
        let later = later.map(|(path, _)| path.clone());
        let staged = self.session.overlays();
        let first = self.view.entries.iter().filter(|entry| {
            entry.kind == Kind::Write && !staged.iter().any(|overlay| overlay.target == entry.path)
        });
        let first = first.map(|entry| entry.path.clone());
        let all = first.filter(|path| path.is_dir() || path.is_file());
        all.chain(later).collect()
    }

    /// The flag that would bring in a program that the host has and the sandbox does not.
    pub fn remedy_for_missing(&self, call: &Call) -> Option<String> {
        let name = call.argv.first()?.as_path();
        let searched: Vec<_> = match name.components().count() {
            1 => std::env::split_paths(self.host.var("PATH")?).collect(),
            _ => vec![self.spec.grants().cwd.clone()],
        };
        let found = searched
            .iter()
            .map(|folder| folder.join(name))
            .find(|path| path.is_absolute() && path.is_file())?;
        self.view.decide(&found).remedy(false).map(Into::into)
    }

    /// What one call of a task did. The sandbox lives on. `monitor` is the call's own process.
    pub fn report_call(&self, call: u64, monitor: u32, ending: Ending) -> Report {
        let usage = self.recorder.sync();
        let scratch_full = self
            .sandbox
            .scratch_is_full()
            .map_err(|error| self.halt_without_init(&error));
        let mut report = self.report(ending, usage, scratch_full == Ok(true));
        match self
            .session
            .end_call(call, &|| self.sandbox.has_only(Some(monitor)))
        {
            Ok(outcome) => {
                report.changed = reported(outcome.changed);
                report.messages.extend(outcome.messages);
            }
            Err(error) => self.recorder.halt.raise(error),
        }
        report.call = Some(call);
        conclude(&mut report, &self.recorder, &self.gate, Some(call));
        report
    }

    /// Stops the run because init failed to answer. At the memory limit, the kernel may have chosen it.
    fn halt_without_init(&self, error: &stockade_sandbox::Error) {
        let kills = self.recorder.sync().memory_kills;
        let gave_reason = matches!(error, stockade_sandbox::Error::Reported(_));
        let halt = &self.recorder.halt;
        if kills > lock(&self.reported).memory_kills && !gave_reason {
            halt.raise("it ran out of memory, and the sandbox itself was killed; raise --memory");
        } else {
            halt.raise(error);
        }
    }

    fn report(&self, ending: Ending, usage: Usage, scratch_full: bool) -> Report {
        let before = std::mem::replace(&mut *lock(&self.reported), usage);
        let time = ending.timed_out.map(|limit| Limit {
            limit: "time".into(),
            value: Span(limit).to_string(),
        });
        let limits = &self.spec.grants().limits;
        let mut hits = Vec::from_iter(time);
        hits.extend(limits::hit(limits, before, usage, scratch_full));
        let messages = hits.iter().filter_map(limits::message).collect();
        hits.into_iter().for_each(|hit| self.recorder.record(hit));
        Report {
            run: self.run.as_str().into(),
            contained: self.spec.contained(),
            exit_code: ending.exit_code,
            timed_out: ending.timed_out.is_some(),
            messages,
            ..Report::default()
        }
    }

    /// What may explain why a command has failed, or has not done as it would outside.
    pub fn advice(&self, call: &Call, ending: Ending) -> Vec<String> {
        let mut advice = Vec::from_iter(conceal::notice(&self.credentials, &call.argv));
        if ending.exit_code != 0 {
            self.recorder.sync();
            let mut tried = self
                .recorder
                .ledger(|ledger| std::mem::take(&mut ledger.local_ports));
            // What listens on the host for a published port is our own.
            for port in self.gate.own_ports() {
                tried.remove(&port);
            }
            advice.extend(advice::host_ports(&tried, self.sandbox.pid()));
            advice.extend(self.session.advice(&os_words(&call.argv)));
            // The ledger's set keeps it from being said twice.
            let signal = i32::from(ending.exit_code) - 128;
            let known = (call.argv.first())
                .and_then(|name| advice::after_failure(name.as_bytes(), Some(signal)));
            self.recorder.ledger(|ledger| ledger.advice.extend(known));
        }
        advice
    }

    /// Ends every process, settles the workspace and signs the log. Unless the end `is_attended`,
    /// nobody reads the report.
    pub fn finish(self, ending: Ending, is_attended: bool) -> Result<Report> {
        self.notices.stop.raise("the run is over");
        let (home, beside) = (&*self.host.home, self.spec.grants().workspace.parent());
        let beside =
            beside.filter(|folder| ![home, "/tmp".as_ref(), "/var/tmp".as_ref()].contains(folder));
        let emptied = self
            .sandbox
            .empty(&Vec::from_iter([home].into_iter().chain(beside)));
        let usage = self.recorder.sync();
        if let Err(error) = &emptied {
            self.halt_without_init(error);
            // Without the sandbox's mounts, the last changes could not be placed.
            self.session.overflowed();
            self.sandbox.kill();
            self.recorder
                .broker
                .iter()
                .for_each(broker::Broker::hang_up);
            self.sandbox.wait();
        }
        let sides = std::mem::take(&mut *lock(&self.folders)).finish();
        let (scratch_full, leftovers) = emptied.unwrap_or_default();
        let mut report = self.report(ending, usage, scratch_full);
        report.messages.extend(advice::discarded(&leftovers));
        let Self {
            sandbox,
            recorder,
            recorder_thread,
            gate_thread,
            approvals,
            gate,
            session,
            state,
            started,
            ..
        } = self;
        recorder.stop();
        let _ = recorder_thread.join();
        // The kernel takes the namespaces down while we do the rest.
        sandbox.kill();
        recorder.broker.iter().for_each(broker::Broker::release);

        let approve = |loss: &str| {
            recorder.sync();
            signals::interruptible(|| approvals.permits_loss(loss))
        };
        let mut wants_pruning = false;
        match Arc::into_inner(session)
            .context("the workspace is still in use")?
            .finish(
                recorder.halt.reason().is_none().then_some(&approve),
                is_attended,
            ) {
            Ok(outcome) => {
                (report.changed, wants_pruning) =
                    (reported(outcome.changed), outcome.wants_pruning);
                report.messages.extend(outcome.messages);
            }
            Err(error) => report
                .errors
                .push(format!("cannot settle the workspace: {error}")),
        }
        for side in sides {
            match side {
                Ok(outcome) => {
                    report.changed.extend(reported(outcome.changed));
                    report.messages.extend(outcome.messages);
                }
                Err(error) => report
                    .errors
                    .push(format!("cannot settle a granted folder: {error:#}")),
            }
        }
        gate.stop();
        let _ = gate_thread.join();
        conclude(&mut report, &recorder, &gate, None);

        let resources = Resources {
            wall_ms: started.elapsed().as_millis() as u64,
            cpu_ms: usage.cpu_us / 1000,
            max_memory_bytes: usage.max_memory_bytes.unwrap_or(0),
        };
        let reason = recorder.halt.reason().cloned();
        let end = End {
            exit_code: report.exit_code.into(),
            timed_out: report.timed_out,
            reason,
            resources,
            ..End::default()
        };
        if let Some(Err(error)) = recorder.take_ledger().map(|ledger| ledger.finish(end))
            && report.errors.is_empty()
        {
            report
                .errors
                .push(format!("cannot finish the log: {error}"));
            report.exit_code = FAILURE;
        }
        if prune::due(&state) || wants_pruning {
            prune_in_background();
        }
        // Not left to the drop: that may fall to another thread, which our exit would cut short.
        recorder.broker.iter().for_each(broker::Broker::close);
        Ok(report)
    }
}

fn reported(changed: Vec<stockade_changes::Change>) -> Vec<Change> {
    let convert = |file: stockade_changes::Change| Change {
        path: file.path.into(),
        change: file.change.as_str().into(),
        sha256: file.sha256,
        count: file.count,
    };
    changed.into_iter().map(convert).collect()
}

fn os_words(words: &[Text]) -> Vec<OsString> {
    words.iter().map(|word| word.as_path().into()).collect()
}

/// Adds the denials of `call`, and the reason if the run was stopped.
fn conclude(report: &mut Report, recorder: &Recorder, gate: &Gate, call: Option<u64>) {
    recorder.flush();
    let (denied, summaries) =
        recorder.ledger(|ledger| ledger.denials.take(call, &gate.services.notices.run));
    let advice = recorder.ledger(|ledger| std::mem::take(&mut ledger.advice));
    report.denied = denied;
    let alerts = recorder.ledger(|ledger| ledger.alerts.take(call));
    report
        .messages
        .splice(..0, alerts.into_iter().chain(summaries));
    report
        .messages
        .extend(recorder.ledger(|ledger| ledger.key_uses.take()));
    report.messages.extend(advice.into_iter().map(Into::into));
    if let Some(reason) = recorder.halt.reason() {
        let reason = printable(reason.as_bytes());
        let stopped = format!("the run was stopped because {reason}");
        report.errors.insert(0, stopped);
    }
    if !report.errors.is_empty() {
        report.exit_code = FAILURE;
    }
    // The command went on without a network, so its own status stands.
    report.errors.extend(gate.failure.get().cloned());
}
