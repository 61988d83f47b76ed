//! What the Python SDK costs. `sdk.py` does the work and times it, so Python's start does not count.

use std::cell::RefCell;
use std::time::Duration;

use stockade_tests::{Lab, Process, repository};

use super::{Bench, Case};

pub const CASES: &[Case] = &[
    Case {
        name: "sdk-call",
        needs: &[],
        run: call,
    },
    Case {
        name: "sdk-files",
        needs: &[],
        run: files,
    },
    Case {
        name: "sdk-fork",
        needs: &[],
        run: fork,
    },
    Case {
        name: "sdk-many",
        needs: &[],
        run: many,
    },
];

struct Python(RefCell<Process>);

impl Python {
    fn start(lab: &Lab, case: &str, size: usize) -> Self {
        lab.mount_read_only(repository().join("sdk/python/src/stockade"), "~/stockade");
        let script = lab.write("~/sdk.py", include_str!("sdk.py"));
        let python = lab.command("python3").arg(script);
        Self(python.args([case, &size.to_string()]).spawn().into())
    }

    fn time(&self, job: &str) -> Duration {
        let mut process = self.0.borrow_mut();
        process.write(format!("{job}\n"));
        Duration::from_secs_f64(process.read_line().trim().parse().expect("seconds"))
    }

    /// The first job is the baseline, and each other may take `ratio` times as long.
    fn compare(&self, bench: &Bench, title: &str, jobs: &[&str], ratio: f64) {
        let mut comparison = bench.compare(title).with(jobs[0], || self.time(jobs[0]));
        for job in &jobs[1..] {
            comparison = comparison.with(job, || self.time(job)).at_most(ratio);
        }
        comparison.run();
    }
}

fn call(bench: &Bench) {
    let lab = Lab::new();
    let python = Python::start(&lab, "calls", 0);
    bench
        .compare("true, from Python")
        .with("subprocess.run", || python.time("subprocess.run"))
        .with("Sandbox.exec", || python.time("Sandbox.exec"))
        .adding_at_most(2.0)
        .rounds(301)
        .run();
}

fn files(bench: &Bench) {
    let (lab, mib) = (Lab::new(), bench.size(256));
    let jobs = [
        "cp",
        "upload",
        "upload to the workspace",
        "download",
        "write_file",
        "read_file",
        "Path.read_bytes",
    ];
    let title = format!("a file of {mib} MiB");
    Python::start(&lab, "files", mib << 20).compare(bench, &title, &jobs, 2.0);
}

fn fork(bench: &Bench) {
    let (lab, count) = (Lab::new(), bench.size(1000));
    let title = format!("a fork with {count} changed files");
    Python::start(&lab, "forks", count).compare(bench, &title, &["a fresh sandbox", "fork"], 3.0);
}

fn many(bench: &Bench) {
    let (lab, count) = (Lab::new(), bench.size(100));
    let python = Python::start(&lab, "many", count);
    bench
        .compare(&format!(
            "{count} sandboxes from one process, a call in each"
        ))
        .with("in turn", || python.time("in turn"))
        .with("all up at once", || python.time("all up at once"))
        .rounds(3)
        .run();
}
