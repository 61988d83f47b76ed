//! Every exec is on record, and what is not is counted.

use stockade_tests::{Lab, Signal, eventually, json};

use crate::running::Running;

/// Refused datagrams: the cheapest event there is.
fn flood(count: usize) -> String {
    format!(
        "python3 -c \"import socket\ns = socket.socket(type=socket.SOCK_DGRAM)\nfor _ in range({count}): s.connect_ex(('192.0.2.1', 9))\""
    )
}

fn count(lab: &Lab, run: &str, text: &str) -> usize {
    lab.read(lab.state().join(format!("runs/{run}/events.jsonl")))
        .matches(text)
        .count()
}

fn started(lab: &Lab, options: &[&str], after: &str) -> (Running, String) {
    let running = Running::start(lab, options, "echo $STOCKADE_RUN", after);
    let run = running.process.stdout().lines().next().unwrap().to_owned();
    (running, run)
}

#[test]
fn three_thousand_execs_give_three_thousand_records() {
    let lab = Lab::new();
    lab.sandbox(&[], "for job in 1 2 3; do for ((n = 0; n < 1000; n++)); do /bin/true $job $n; done & done; wait").timeout(stockade_tests::WAIT_TIMEOUT * 5).output().ok();
    let log = lab.log();
    let mut seen: Vec<_> = log
        .all(json!({"kind": "exec", "path": "/bin/true", "parent": 2}))
        .iter()
        .map(|exec| exec["argv"].to_string())
        .collect();
    seen.sort();
    seen.dedup();
    assert_eq!(
        (seen.len(), log.kind("exec").len(), log.kind("exit").len()),
        (3000, 3001, 3001)
    );
}

#[test]
fn an_exec_has_its_path_arguments_folder_user_and_parent() {
    let lab = Lab::new();
    lab.script("sub/tool", "#!/bin/sh\nexit 3\n");
    lab.run(
        &[],
        "cd sub; ./tool '' 'a b' $'\\xff'; (sh -c 'kill -9 $$'; true); true",
    )
    .ok();
    let log = lab.log();
    let tool = log.one(json!({"kind": "exec", "path": "./tool", "exe": "/usr/bin/dash", "cwd": lab.path("sub"), "ppid": 2, "uid": lab.user().id()}));
    assert_eq!(
        tool["argv"],
        json!(["/bin/sh", "./tool", "", "a b", {"base64": "/w=="}])
    );
    log.one(json!({"kind": "exit", "pid": tool["pid"], "exit_code": 3}));
    let killed = log.one(json!({"kind": "exec", "argv": ["sh", "-c", "kill -9 $$"], "parent": 2}));
    assert_ne!(killed["ppid"], 2);
    log.one(json!({"kind": "exit", "pid": killed["pid"], "signal": 9}));
}

#[test]
fn long_arguments_are_whole_up_to_64_kib_and_flagged_beyond() {
    let lab = Lab::new();
    lab.run(
        &[],
        "/bin/true $(printf %060000d 1); /bin/true $(printf %070000d 1)",
    )
    .ok();
    let log = lab.log();
    let length = |truncated| {
        log.one(json!({"path": "/bin/true", "truncated": truncated}))["argv"][1]
            .as_str()
            .unwrap()
            .len()
    };
    assert_eq!(
        (length(false), length(true)),
        (60_000, 65_536 - "/bin/true\0".len())
    );
}

#[test]
fn an_exec_from_memory_or_a_thread_is_recorded() {
    let lab = Lab::new();
    let script = "import os, threading\nf = os.memfd_create('hidden')\nos.write(f, open('/bin/true', 'rb').read())\nthreading.Thread(target=os.execve, args=(f, ['disguise'], {})).start()";
    lab.stockade(&["run", "python3", "-c", script])
        .output()
        .ok();
    lab.log()
        .one(json!({"kind": "exec", "pid": 2, "exe": "/memfd:hidden", "argv": ["disguise"]}));
}

#[test]
fn a_stopped_reader_pauses_the_run_and_loses_nothing() {
    let lab = Lab::with_own_broker();
    // A stopped supervisor passes on no input, so a file gives the signal.
    let script = format!(
        "echo polling; until [ -e go ]; do sleep 0.01; done\n{}",
        flood(100_000)
    );
    let (mut running, run) = started(&lab, &[], &script);
    running.go();
    running.process.wait_for_stdout("polling");
    running.process.signal(Signal::SIGSTOP);
    lab.write("go", "");
    eventually("the run to be paused", || {
        lab.read(running.cgroup.join("cgroup.events"))
            .contains("frozen 1")
    });
    // Another run is not held up, and is whole.
    lab.run(&[], &flood(1000)).ok();
    assert_eq!(lab.log().kind("connect").len(), 1000);
    running.process.signal(Signal::SIGCONT);
    running.process.wait().ok();
    assert_eq!(
        (
            count(&lab, &run, r#""kind":"connect""#),
            count(&lab, &run, r#""kind":"loss""#)
        ),
        (100_000, 0)
    );
}

#[test]
fn lost_events_are_counted_exactly_and_stop_the_run_unless_the_profile_goes_on() {
    let lab = Lab::with_own_broker();
    let profile = lab.write(
        "~/go-on.toml",
        "version = 1\n[log]\non_loss = \"continue\"\n",
    );
    let broker = |signal| {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(lab.broker_pid() as i32), signal).unwrap()
    };
    for (options, status) in [
        (vec![], 125),
        (vec!["--profile", profile.to_str().unwrap()], 0),
    ] {
        // With no broker to drain it, the ring overflows. The shell's own fork and exec come first.
        let (mut running, run) = started(
            &lab,
            &options,
            &format!(
                "exec {}",
                flood(50_000).replace("9))\"", "9))\nprint('sent', flush=True); input()\"")
            ),
        );
        broker(Signal::SIGSTOP);
        running.go();
        running.process.wait_for_stdout("sent");
        broker(Signal::SIGCONT);
        eventually("the loss to be recorded", || {
            count(&lab, &run, r#""kind":"loss""#) == 1
        });
        if status == 0 {
            running.go();
        }
        let output = running.process.wait().exits(status);
        assert_eq!(output.stderr.contains("events were lost"), status == 125);
        let log = lab.log_of(&run);
        assert_eq!(
            log.one(json!({"kind": "loss"}))["count"],
            50_000 - log.kind("connect").len()
        );
    }
}

#[test]
fn no_exec_is_missed_while_other_processes_are_preempted_in_theirs() {
    let lab = Lab::new();
    // Long arguments keep the idle loops inside the kernel's program, and the busy loop keeps waking.
    let script = "echo $STOCKADE_RUN; long=$(printf %060000d 1)
        for job in 1 2 3 4; do (for ((n = 0; n < 100; n++)); do chrt -i 0 /bin/true $long; done) & done
        for ((n = 0; n < 300; n++)); do sleep 0.001; done";
    let run = lab
        .stockade(&["run", "taskset", "-c", "0", "bash", "-c", script])
        .timeout(stockade_tests::WAIT_TIMEOUT * 5)
        .output()
        .ok()
        .stdout;
    assert_eq!(count(&lab, run.trim(), r#""argv":["sleep","#), 300);
}
