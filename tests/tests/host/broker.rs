//! The broker is root, so it is built from little and may call little.

use std::process::Command;

use stockade_tests::{Lab, User, children, json, repository};

/// What a few calls answer under the seccomp filter of process `pid`, or with `None` under no filter.
fn calls_under(lab: &Lab, pid: Option<u32>) -> stockade_tests::Value {
    let probe = ["-c", include_str!("filter_probe.py")];
    let probe = lab.command("python3").args(probe).user(User::Root);
    let probe = probe.args(pid.map(|pid| pid.to_string()));
    probe.output().ok().json()
}

fn assert_filtered(lab: &Lab, broker: u32) {
    let threads = std::fs::read_dir(format!("/proc/{broker}/task")).unwrap();
    for thread in threads.flatten() {
        // A thread may have ended since it was listed.
        if let Ok(status) = std::fs::read_to_string(thread.path().join("status")) {
            assert!(status.contains("Seccomp:\t2"), "{status}");
        }
    }
    assert_eq!(
        calls_under(lab, None),
        json!({"unix": "ok", "tcp": "ok", "fork": "ok", "namespace": "ok", "exec": "ENOENT"})
    );
    assert_eq!(
        calls_under(lab, Some(broker)),
        json!({"unix": "ok", "tcp": "EAFNOSUPPORT", "fork": "EPERM", "namespace": "EPERM", "exec": "ENOSYS"})
    );
}

#[test]
fn a_broker_started_by_hand_filters_its_own_calls() {
    let lab = Lab::with_own_broker();
    lab.run(&[], "touch file").ok();
    assert_filtered(&lab, lab.broker_pid());
}

#[test]
fn the_private_broker_of_roots_run_filters_its_own_calls() {
    let lab = Lab::as_root();
    let run = lab.sandbox(&[], "echo started; sleep 600").spawn();
    run.wait_for_stdout("started");
    let is_broker = |pid: &u32| lab.read(format!("/proc/{pid}/comm")) == "stockade-broker\n";
    let broker = children(run.pid()).into_iter().find(is_broker);
    assert_filtered(&lab, broker.expect("a private broker"));
}

/// Crates for TLS, HTTP and profiles.
const FOREIGN: [&str; 6] = [
    "rustls",
    "rcgen",
    "hyper",
    "httparse",
    "toml",
    "stockade-policy",
];

pub fn dependencies(package: &str, options: &[&str]) -> Vec<String> {
    let tree = "tree --frozen --edges normal,no-proc-macro --prefix none --format {p} --package";
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(tree.split(' ')).arg(package).args(options);
    let output = cargo.current_dir(repository()).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let name = |line: &str| line.split(' ').next().unwrap().to_owned();
    (String::from_utf8(output.stdout).unwrap().lines().map(name)).collect()
}

#[test]
fn the_broker_crate_depends_on_no_tls_http_or_profile_code() {
    let (broker, whole) = (
        dependencies("stockade-broker", &[]),
        dependencies("stockade", &[]),
    );
    for name in FOREIGN.map(String::from) {
        assert!(whole.contains(&name) && !broker.contains(&name), "{name}");
    }
    let ours = ["broker", "ebpf", "protocol", "seccomp", "state", "sys"];
    for name in &broker {
        let is_expected = match name.strip_prefix("stockade-") {
            Some(name) => ours.contains(&name),
            None => !["tls", "ssl", "http"].iter().any(|w| name.contains(w)),
        };
        assert!(is_expected, "{name}");
    }
}

/// The binary belongs to a package that does depend on them. A linked crate leaves its name in
/// symbols, and in a stripped binary in the paths of its panic messages.
#[test]
fn the_broker_binary_links_no_tls_http_or_profile_code() {
    let lab = Lab::without_broker();
    for name in FOREIGN {
        let traces = match name.strip_prefix("stockade-") {
            Some(ours) => format!("stockade_{ours}|runner/{ours}/"),
            None => format!("[0-9]{name}[0-9]|/{name}-[0-9]"),
        };
        for (program, status) in [("stockade", 0), ("stockade-broker", 1)] {
            let grep = lab.command("grep").args(["-qaE", &traces]);
            grep.arg(lab.bin().join(program)).output().exits(status);
        }
    }
}
