//! More events than a ring or a disk can hold.

use std::time::Duration;

use stockade_tests::{Lab, Log, Output, Signal, json};

use super::Options;
use super::holdings::Holdings;

const LOOPS: usize = 4;
const LONG: Duration = Duration::from_secs(1800);

/// A script that does `step` so many times in each of several loops at once.
fn parallel(step: &str, each: usize) -> String {
    format!(
        "for _ in $(seq {LOOPS}); do for ((i = 0; i < {each}; i++)); do {step}; done & done; wait"
    )
}

fn log_of(lab: &Lab, output: Output) -> Log {
    let log = lab.log_of(output.json()["run"].as_str().unwrap());
    lab.stockade(&["verify", log.run()]).output().ok();
    log
}

fn count_execs(log: &Log) -> usize {
    log.all(json!({"kind": "exec", "argv": ["/bin/true"]}))
        .len()
}

/// Every exec is on record, and so is each one of the quiet runs that share the broker meanwhile.
pub fn execs(options: &Options) {
    let lab = Lab::with_own_broker();
    let before = Holdings::at_rest(&lab);
    let each = options.size(100_000 / LOOPS);
    let mut flood = lab
        .sandbox(&["--json"], &parallel("/bin/true", each))
        .timeout(LONG)
        .spawn();
    while flood.is_running() {
        let quiet = lab
            .run(&["--json"], "for _ in {1..50}; do /bin/true; done; :")
            .ok();
        assert_eq!(count_execs(&log_of(&lab, quiet)), 50);
    }
    let log = log_of(&lab, flood.wait().ok());
    assert_eq!(
        (count_execs(&log), log.kind("loss").len()),
        (each * LOOPS, 0)
    );
    before.assert_restored(&lab);
}

/// A third each: refused by the kernel, to the sandbox's own loopback, and through the gate.
pub fn connects(options: &Options) {
    let lab = Lab::with_own_broker();
    let (allowed, denied) = (lab.tcp("ok.test", 80, drop), lab.tcp("no.test", 80, drop));
    let before = Holdings::at_rest(&lab);
    let each = options.size(100_000usize.div_ceil(3 * LOOPS));
    let targets = [
        allowed.address().ip(),
        denied.address().ip(),
        lab.address("localhost"),
    ];
    // `read` waits for the server to hang up, so the gate has dealt with the connection.
    let steps = targets.map(|address| format!("read 2>/dev/null </dev/tcp/{address}/80"));
    let rule = targets[0].to_string();
    let run = lab.sandbox(
        &["--json", "--allow-host", &rule],
        &parallel(&steps.join("; "), each),
    );
    let log = log_of(&lab, run.timeout(LONG).output().ok());

    for (address, verdict) in targets.into_iter().zip(["allow", "deny", "allow"]) {
        let records = log.all(json!({"kind": "connect", "addr": address, "verdict": verdict}));
        assert_eq!(records.len(), each * LOOPS, "connects to {address}");
    }
    assert_eq!(
        (allowed.hits(), denied.hits(), log.kind("loss").len()),
        (each * LOOPS, 0, 0)
    );
    before.assert_restored(&lab);
}

/// While nobody reads, far more than a ring's worth of events is due. The run must wait.
pub fn stopped_reader(options: &Options) {
    let lab = Lab::with_own_broker();
    let each = options.size(2500);
    let flood = parallel("/bin/true $long", each);
    // A stopped supervisor passes on no input, so a file gives the signal.
    let wait = "echo ready; until [ -e go ]; do sleep 0.01; done";
    let script = format!("long=$(printf %8000s | tr ' ' x); {wait}; {flood}; >done");
    let mut run = lab.sandbox(&[], &script).timeout(LONG).spawn();
    run.wait_for_stdout("ready");
    run.signal(Signal::SIGSTOP);
    lab.write("go", "");
    std::thread::sleep(Duration::from_millis(options.size(20_000) as u64));
    lab.run(&[], "true").ok();
    println!(
        "  the run {} its reader",
        if lab.exists("done") {
            "outran"
        } else {
            "waited for"
        }
    );
    run.signal(Signal::SIGCONT);
    let output = run.wait().ok();

    let runs = lab
        .sh("grep -l 'echo ready' ~/.local/state/stockade/runs/*/events.jsonl")
        .stdout;
    let log = lab.log_of(runs.rsplit('/').nth(1).unwrap());
    let logged = log
        .kind("exec")
        .iter()
        .filter(|exec| exec["argv"][0] == "/bin/true")
        .count();
    assert_eq!(
        (logged, log.kind("loss").len()),
        (each * LOOPS, 0),
        "{output:?}"
    );
}

pub fn full_disk(_: &Options) {
    let lab = Lab::with_own_broker();
    lab.small_disk(lab.state(), "1m");
    let before = Holdings::at_rest(&lab);
    let script = format!("{}; >done", parallel("/bin/true", 25_000));
    lab.run(&[], &script).refused("full");
    assert!(!lab.exists("done"), "the run went on with no record");
    assert!(count_execs(&lab.log()) > 0);
    assert_ne!(
        lab.stockade(&["verify"]).output().code,
        1,
        "a cut log passes for an altered one"
    );
    before.assert_restored(&lab);
}
