//! These binaries beside those of an earlier release.

use std::path::PathBuf;

use stockade_tests::{Cmd, Lab, Signal, User, eventually};

use super::changes::repository;
use super::{Bench, Case, time};

/// Names a folder with the release's `stockade` and `stockade-broker`.
const RELEASE: &str = "STOCKADE_BENCH_RELEASE";
const SOCKET: &str = "/run/stockade/release.sock";

pub const CASES: &[Case] = &[Case {
    name: "release",
    needs: &[],
    run: calls,
}];

/// The release has a broker, a state folder and a project of its own.
fn released<'lab>(lab: &'lab Lab, args: &[&str]) -> Cmd<'lab> {
    (lab.command(lab.home().join("release/stockade")).args(args))
        .env("STOCKADE_BROKER", SOCKET)
        .env("XDG_STATE_HOME", lab.home().join("release-state"))
        .cwd("~/theirs")
}

fn calls(bench: &Bench) {
    let Some(folder) = std::env::var_os(RELEASE).map(PathBuf::from) else {
        return println!("skipped: {RELEASE} names no folder");
    };
    let lab = Lab::new();
    lab.mount_read_only(folder, "~/release");
    let broker = lab.command(lab.home().join("release/stockade-broker"));
    let mut broker = broker.args(["--socket", SOCKET]).user(User::Root).spawn();
    eventually("the release's broker", || lab.path(SOCKET).exists());
    repository(&lab, "theirs", 100, 10);
    let ours = repository(&lab, "ours", 100, 10);
    released(&lab, &["up", "theirs"]).output().ok();
    lab.stockade(&["up", "ours"]).cwd(ours).output().ok();
    for (what, script) in [
        ("nothing", "date +%N"),
        ("one file", "date +%N > src/0/0/0.js"),
    ] {
        let call = |task| ["exec", task, "-c", script];
        bench
            .compare(&format!("a call of a live task that changes {what}"))
            .with("the release", || time(released(&lab, &call("theirs"))))
            .with("this build", || time(lab.stockade(&call("ours"))))
            .adding_at_most(2.0)
            .pause(std::time::Duration::from_millis(50))
            .rounds(151)
            .run();
    }
    released(&lab, &["down", "theirs"]).output().ok();
    lab.stockade(&["down", "ours"]).output().ok();
    broker.signal(Signal::SIGTERM);
    broker.wait().ok();
}
