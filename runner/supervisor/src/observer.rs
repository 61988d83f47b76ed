//! The supervisor, as the workspace's session sees it.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use stockade_log::Event;
use stockade_sandbox::Sandbox;

use crate::recorder::Recorder;

pub struct Observer {
    pub sandbox: Arc<Sandbox>,
    pub recorder: Arc<Recorder>,
}

impl stockade_changes::Observer for Observer {
    fn record(&self, event: Event) {
        self.recorder.record(event);
    }

    fn sync(&self) {
        self.recorder.sync();
    }

    fn is_idle(&self) -> bool {
        self.sandbox.has_only(None)
    }

    fn prune(&self) {
        prune_in_background();
    }

    fn pause(&self, meanwhile: &mut dyn FnMut()) {
        self.sandbox.pause(meanwhile);
    }

    fn stop(&self, reason: String) {
        self.recorder.halt.raise(reason);
    }
}

pub fn prune_in_background() {
    let mut command = Command::new("/proc/self/exe");
    command
        .arg0("stockade")
        .args(["prune", "--auto"])
        .process_group(0);
    let _ = command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn();
}
