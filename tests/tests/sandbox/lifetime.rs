//! However a run ends, its whole tree ends and nothing stays behind.

use stockade_tests::{Lab, Signal, eventually, is_alive, json};

use crate::running::{Running, children, descendants, is_named};

const DAEMONS: &str = "setsid sleep 600 >/dev/null 2>&1 & (trap '' TERM HUP; sleep 600 &)";

fn kill(pid: u32) {
    nix::sys::signal::kill(nix::unistd::Pid::from_raw(pid as i32), Signal::SIGKILL).unwrap();
}

/// Starts a run with daemons in it, and returns all its processes too.
fn crowd(lab: &Lab) -> (Running, Vec<u32>) {
    let running = Running::start(lab, &[], DAEMONS, "exit 0");
    let tree = descendants(running.process.pid());
    assert!(tree.len() >= 4 && running.cgroup.exists());
    (running, tree)
}

fn all_end(tree: &[u32]) {
    eventually("every process to end", || {
        !tree.iter().any(|&pid| is_alive(pid))
    });
}

#[test]
fn background_processes_end_with_the_command() {
    let lab = Lab::new();
    let (mut running, tree) = crowd(&lab);
    running.go();
    running.process.wait().ok();
    assert!(!tree.iter().any(|&pid| is_alive(pid)));
    eventually("the cgroup to go", || !running.cgroup.exists());
}

#[test]
fn killing_the_supervisor_ends_the_tree_and_leaves_a_readable_log() {
    for lab in [Lab::new, Lab::as_root] {
        let lab = lab();
        let (mut running, tree) = crowd(&lab);
        running.process.signal(Signal::SIGKILL);
        all_end(&tree);
        eventually("the cgroup to go", || !running.cgroup.exists());
        lab.stockade(&["verify"]).output().exits(2);
        assert_eq!(lab.git(&["status", "--porcelain", "--ignored"]), "");
    }
}

#[test]
fn killing_init_ends_the_run_as_a_failure() {
    let lab = Lab::new();
    let (running, tree) = crowd(&lab);
    kill(running.init);
    all_end(&tree);
    running.process.wait().refused("init has ended");
    lab.stockade(&["verify"]).output().ok();
}

#[test]
fn a_killed_broker_takes_its_runs_along_and_the_next_one_sweeps() {
    let lab = Lab::with_own_broker();
    let (mut running, tree) = crowd(&lab);
    // Even with nobody awake to notice.
    running.process.signal(Signal::SIGSTOP);
    lab.kill_broker();
    all_end(&tree);
    running.process.signal(Signal::SIGCONT);
    running.process.wait().refused("the broker has gone");
    lab.log().one(json!({"kind": "end", "exit_code": 125}));
    lab.start_broker();
    eventually("the sweep", || !running.cgroup.parent().unwrap().exists());
    lab.run(&[], "true").ok();
}

#[test]
fn a_broker_that_is_asked_to_stop_leaves_nothing() {
    let lab = Lab::with_own_broker();
    let (running, tree) = crowd(&lab);
    lab.stop_broker();
    all_end(&tree);
    running.process.wait().refused("broker");
    assert!(!running.cgroup.parent().unwrap().exists() && !lab.broker_socket().exists());
}

#[test]
fn a_private_broker_has_cleaned_up_when_the_run_returns() {
    let lab = Lab::as_root();
    let (mut running, _) = crowd(&lab);
    let broker = children(running.process.pid())
        .into_iter()
        .find(|&pid| is_named(pid, "stockade-broker"))
        .unwrap();
    running.go();
    running.process.wait().ok();
    assert!(!running.cgroup.parent().unwrap().exists());
    all_end(&[broker]);
}

#[test]
fn a_signal_reaches_the_commands_trap_and_the_status_is_the_commands() {
    let lab = Lab::new();
    for (signal, trap, status) in [
        (Signal::SIGTERM, "trap 'echo trapped; exit 3' TERM", 3),
        (Signal::SIGINT, "trap 'echo trapped; exit 4' INT", 4),
        (Signal::SIGTERM, "", 143),
        (Signal::SIGHUP, "", 129),
    ] {
        let mut process = lab
            .sandbox(
                &[],
                &format!("{trap}\necho ready; while :; do sleep 1; done"),
            )
            .spawn();
        process.wait_for_stdout("ready");
        process.signal(signal);
        assert_eq!(
            process.wait().exits(status).stdout.contains("trapped"),
            !trap.is_empty()
        );
    }
}

#[test]
fn a_hundred_runs_at_once_in_one_folder_all_succeed() {
    let lab = Lab::with_own_broker();
    let before = lab.sh("ls -A /tmp").stdout;
    let script =
        "for n in {1..100}; do (stockade run -c \"echo $n > f$n\" && echo ok) & done; wait";
    lab.command("bash")
        .args(["-c", script])
        .timeout(stockade_tests::WAIT_TIMEOUT * 5)
        .output()
        .stdout_is(&"ok\n".repeat(100))
        .stderr_is("");
    lab.sh("ls -A /tmp").stdout_is(&before);
    lab.sh("cat f* | sort -u | wc -l").stdout_is("100\n");
}

#[test]
fn a_paused_run_ends_with_its_broker_too() {
    let lab = Lab::with_own_broker();
    let (running, tree) = crowd(&lab);
    std::fs::write(running.cgroup.join("cgroup.freeze"), "1").unwrap();
    lab.kill_broker();
    all_end(&tree);
    running.process.wait().refused("the broker has gone");
    lab.start_broker();
}
