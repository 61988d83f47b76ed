//! SIGKILL of the supervisor, init or the broker, at any moment of a run's life.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use stockade_tests::{Lab, Signal, children, eventually};

use super::Options;
use super::holdings::cgroups_of;

pub fn at_random(options: &Options) {
    let lab = Lab::with_own_broker();
    let (allowed, denied) = (lab.tcp("ok.test", 80, drop), lab.tcp("no.test", 80, drop));
    // The lab's folder is in every command line of the run, and in no other.
    let (mark, address) = (lab.path_str("mark"), denied.address().ip());
    let probe = format!(": </dev/tcp/ok.test/80; : </dev/tcp/{address}/80; /bin/true");
    let script = format!(": {mark}; exec &>/dev/null; while :; do {probe}; done & wait");

    for round in 0..options.size(300) {
        let mut random = DefaultHasher::new();
        (options.seed, round).hash(&mut random);
        // From 0.1 ms to 400 ms, evenly on a logarithmic scale: start-up has the most steps.
        let delay = 1e-4 * 4000f64.powf((random.finish() % 1000) as f64 / 1000.0);
        let mut run = lab.sandbox(&["--allow-host", "ok.test"], &script).spawn();
        std::thread::sleep(Duration::from_secs_f64(delay));

        let broker = lab.broker_pid();
        match round % 3 {
            0 => run.signal(Signal::SIGKILL),
            1 => eventually("init to be killed", || kill_init(run.pid())),
            _ => lab.kill_broker(),
        }
        assert_ne!(
            run.wait().any_status().code,
            0,
            "round {round}: a killed run reported success"
        );
        eventually("the run's processes to end", || !any_process_has(&mark));
        if round % 3 != 2 {
            eventually("the run's cgroups to go", || cgroups_of(broker) == 1);
        } else {
            lab.start_broker();
            eventually("the new broker to sweep up", || cgroups_of(broker) == 0);
        }
    }
    assert!(
        allowed.hits() > 0 && denied.hits() == 0,
        "the network did not hold"
    );

    for run in fs::read_dir(lab.state().join("runs")).unwrap().flatten() {
        let id = run.file_name().into_string().unwrap();
        if run.path().join("events.jsonl").exists() {
            lab.log_of(&id);
            let verified = lab.stockade(&["verify", &id]).output();
            assert!([0, 2].contains(&verified.code), "{verified:?}");
        }
    }
    lab.run(&["--allow-host", "ok.test"], "true").ok();
}

/// Init is the supervisor's child that is process 1 of its namespace.
fn kill_init(supervisor: u32) -> bool {
    let is_init = |pid: &u32| {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        status
            .lines()
            .any(|line| line.starts_with("NSpid:") && line.ends_with("\t1"))
    };
    let init = children(supervisor).into_iter().find(is_init);
    init.is_some_and(|pid| kill(Pid::from_raw(pid as i32), Signal::SIGKILL).is_ok())
}

fn any_process_has(mark: &str) -> bool {
    let processes = fs::read_dir("/proc").unwrap().flatten();
    let mut lines = processes.filter_map(|entry| fs::read(entry.path().join("cmdline")).ok());
    lines.any(|line| String::from_utf8_lossy(&line).contains(mark))
}
