//! The broker takes only what belongs to a sandbox of the caller's.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::kill;
use nix::unistd::Pid;
use stockade_tests::{Lab, Output, Signal, User, eventually, json};

use crate::running::Running;

#[test]
fn bad_requests_are_refused_and_harm_no_run() {
    let lab = Lab::with_own_broker();
    let mut running = Running::start(&lab, &[], "", "/bin/echo unharmed");
    for user in [User::Other, lab.user()] {
        let caller = lab.command("python3").args([
            "-c",
            include_str!("programs/caller.py"),
            &running.init.to_string(),
        ]);
        let answers = caller.user(user).output().ok().json();
        for (request, answer) in answers.as_object().unwrap() {
            assert!(
                answer
                    .get(if request == "control" {
                        "ready"
                    } else {
                        "refused"
                    })
                    .is_some(),
                "{request}: {answer}"
            );
        }
        assert!(
            answers["another protocol"]
                .to_string()
                .contains("stockade setup")
        );
    }
    running.go();
    running.process.wait().ok().stdout_has("unharmed");
}

#[test]
fn two_users_see_only_their_own_runs() {
    let lab = Lab::with_own_broker();
    let mut ours = Running::start(&lab, &[], "", "/bin/echo ours");
    lab.sandbox(&[], "/bin/echo theirs; /bin/true")
        .user(User::Other)
        .output()
        .ok();
    let stop = format!(
        "kill -9 {} || echo 1 > {}/cgroup.kill",
        ours.init,
        ours.cgroup.display()
    );
    lab.command("sh")
        .args(["-c", &stop])
        .user(User::Other)
        .output()
        .fails();
    ours.go();
    ours.process.wait().ok();
    lab.stockade(&["log"])
        .output()
        .stdout_has("ours")
        .lacks("theirs");
    lab.stockade(&["log"])
        .user(User::Other)
        .output()
        .stdout_has("theirs")
        .lacks("ours");
}

#[test]
fn pids_are_the_brokers_whichever_pid_namespace_it_or_the_caller_is_in() {
    let lab = Lab::as_root();
    let host_pid = || {
        let nested = "unshare --pid --fork --mount-proc stockade run -c 'echo $$ >> made'";
        lab.sh(nested).ok();
        let log = lab.log();
        log.one(json!({"kind": "file", "path": "made", "pid": 2}));
        log.one(json!({"kind": "exec"}))["host_pid"]
            .as_u64()
            .unwrap()
    };
    // A private broker shares the new namespace, where few pids are in use.
    assert!((3..50).contains(&host_pid()));
    lab.start_broker();
    assert!(host_pid() >= 50);
}

fn ask_keeper(lab: &Lab, user: User, requests: &[&str]) -> Output {
    let keeper = lab.command("python3");
    let keeper = keeper.args(["-c", include_str!("programs/keeper.py")]);
    keeper.args(requests).user(user).output().ok()
}

#[test]
fn the_broker_keeps_a_few_fanotify_groups_for_each_user_and_nothing_else() {
    let lab = Lab::with_own_broker();
    let ask = |user, requests: &[&str]| ask_keeper(&lab, user, requests);
    ask(
        lab.user(),
        &["keep:1", "fetch:1", "fetch:2", "pipe:3", "fetch:3"],
    )
    .stdout_is("kept 0\nkept 1\nkept 0\nrefused 0\nkept 0\n");
    ask(User::Other, &["fetch:1"]).stdout_is("kept 0\n");
    ask(User::Other, &["keep:5"]);
    ask(User::Other, &["keep:6"; 16]);
    ask(User::Other, &["fetch:5", "fetch:6"]).stdout_is("kept 0\nkept 1\n");
    ask(User::Other, &["unread:6"; 17]).stdout_has("refused");
    ask(lab.user(), &["fetch:1"; 40])
        .lacks("refused")
        .lacks("kept 0");
}

#[test]
fn one_group_with_a_mark_on_each_folder_serves_run_after_run_until_its_marks_are_gone() {
    let lab = Lab::with_own_broker();
    lab.sh("mkdir -p {10..59}/app").ok();
    lab.run(&[], "true").ok();
    let add_and_check = |folder: &str| {
        lab.write(format!("{folder}/app/.envrc"), "mine");
        lab.run(&[], &format!("echo theirs > {folder}/app/.envrc"))
            .stderr_has("put back");
        let infos = format!("/proc/{}/fdinfo/*", lab.broker_pid());
        let marks = lab.sh_as_root(&format!("cat {infos} | grep -c '^fanotify ino'"));
        marks.stdout_is(&lab.sh("find . -type d | wc -l").stdout);
    };
    add_and_check("10");
    add_and_check("11");
    // As an unmount does.
    let summary = format!("head -n1 {}/baseline/trees/*", lab.state().display());
    let key = &lab.sh(&summary).json()["tripwire"]["key"];
    ask_keeper(&lab, lab.user(), &[&format!("flush:{key}")]).stdout_is("kept 1\n");
    add_and_check("59");
}

#[test]
fn one_user_cannot_take_every_connection() {
    let lab = Lab::with_own_broker();
    let script = "import os, socket\nheld = [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(600)]\n\
        for s in held: s.connect(os.environ['STOCKADE_BROKER'])\nprint(held[-1].recv(999), flush=True); input()";
    let hog = lab
        .command("python3")
        .args(["-c", script])
        .user(User::Other)
        .spawn();
    hog.wait_for_stdout("refused");
    lab.run(&[], "true").ok();
}

#[test]
fn a_refused_caller_cannot_stall_the_broker_with_a_socket_that_lingers() {
    let lab = Lab::with_own_broker();
    let broker = |signal| kill(Pid::from_raw(lab.broker_pid() as i32), signal).unwrap();
    // Stopped, so that the socket is queued before the broker comes to its connection.
    broker(Signal::SIGSTOP);
    let hog = lab
        .command("python3")
        .args(["-c", include_str!("programs/linger.py")])
        .user(User::Other)
        .spawn();
    hog.wait_for_stdout("queued");
    broker(Signal::SIGCONT);
    hog.wait_for_stdout("answered");
    lab.run(&[], "true").ok();
}

#[test]
fn a_broker_upgraded_under_a_run_ends_it_and_tells_an_older_client_what_to_do() {
    let lab = Lab::with_own_broker();
    let running = Running::start(&lab, &[], "", "touch outlived");
    lab.stop_broker();
    running.process.wait().refused("broker");
    lab.stockade(&["verify"]).output().ok();

    let newer = "import os, socket\nos.umask(0)\n\
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as s:\n \
        s.bind(os.sys.argv[1]); s.listen(); print('up', flush=True); c = s.accept()[0]; c.recv(999)\n \
        c.send(b'{\"refused\":\"it speaks a newer protocol\"}')";
    let newer = lab
        .command("python3")
        .args(["-c", newer])
        .arg(lab.broker_socket())
        .user(User::Root)
        .spawn();
    newer.wait_for_stdout("up");
    lab.run(&[], "touch ran").refused("speaks a newer protocol");
    newer.wait().ok();
    assert!(!lab.exists("outlived") && !lab.exists("ran"));

    lab.start_broker();
    lab.run(&[], "touch ran").ok();
    assert!(lab.exists("ran"));
}

#[test]
fn the_sockets_mode_decides_who_may_call() {
    let lab = Lab::with_own_broker();
    lab.run(&[], "true").ok();
    fs::set_permissions(lab.broker_socket(), PermissionsExt::from_mode(0o600)).unwrap();
    lab.run(&[], "true").refused("you may not use the broker");
}

#[test]
fn the_broker_keeps_few_capabilities_and_nothing_of_a_finished_run() {
    let lab = Lab::with_own_broker();
    let own = format!("/proc/{}", lab.broker_pid());
    let status = lab.read(format!("{own}/status"));
    let mask = status
        .lines()
        .find_map(|line| line.strip_prefix("CapPrm:\t"))
        .unwrap();
    assert!(
        u64::from_str_radix(mask, 16).unwrap().count_ones() <= 9,
        "{mask}"
    );

    // Kernels with no scheduling by session have no such file.
    if let Ok(session) = fs::read_to_string(format!("{own}/autogroup")) {
        assert!(session.ends_with("nice -10\n"), "{session}");
    }

    let held = || ["fd", "task"].map(|what| fs::read_dir(format!("{own}/{what}")).unwrap().count());
    eventually("the broker to be idle", || held()[1] == 2);
    let before = held();
    for _ in 0..5 {
        lab.run(&["--allow-host", "ok.test"], "touch file").ok();
    }
    lab.log().one(json!({"layers": {"ebpf": true}}));
    eventually("the broker to let go", || held() == before);
}
