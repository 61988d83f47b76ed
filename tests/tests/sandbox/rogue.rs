//! A shared broker against a client that keeps none of the supervisor's rules.

use std::fs;
use std::os::fd::AsRawFd;

use nix::fcntl::AT_FDCWD;
use nix::sys::fanotify::{
    EventFFlags, Fanotify, FanotifyEvent, FanotifyResponse, InitFlags, MarkFlags, MaskFlags,
    Response,
};
use stockade_tests::{Cmd, Lab, Process, User, eventually, memory_mib, wait_for};

fn rogue<'lab>(lab: &'lab Lab, args: &[&str]) -> Cmd<'lab> {
    let python = lab.command("python3");
    python
        .args(["-c", include_str!("programs/rogue.py")])
        .args(args)
}

/// A folder that anyone can watch. All may write in its `open`, and only `Other` can look in its `closed`.
const SHARED: &str = "/tmp/shared";
const SECRET: &str = "/tmp/shared/closed/secret-file";

fn lab_with_shared_folder() -> Lab {
    let lab = Lab::with_own_broker();
    lab.sh_as_root(&format!(
        "install -d -m 777 {SHARED}/open; install -d -m 700 -o other {SHARED}/closed"
    ));
    lab
}

/// Waits to be sent a free pid, under which a process of `Other`'s then writes [`SECRET`].
fn stranger(lab: &Lab) -> Process {
    let id = User::Other.id().to_string();
    let stranger = rogue(lab, &["take_pid", &id, SECRET]).user(User::Root);
    let stranger = stranger.spawn();
    stranger.wait_for_stdout("waiting");
    stranger
}

#[test]
fn a_pid_chosen_in_a_nested_namespace_shows_no_other_users_writes() {
    let lab = lab_with_shared_folder();
    let script = format!("read -r; : > {SECRET}");
    let victim = lab.command("bash").args(["-c", &script]);
    let victim = victim.user(User::Other).spawn();
    let spy = rogue(&lab, &["pose_as", &victim.pid().to_string()]);
    let mut spy = spy.cwd(SHARED).spawn();
    assert_eq!(spy.read_line(), "posing");
    victim.wait().ok();
    spy.write("\n");
    assert_eq!(spy.read_line(), "saw own-file");
}

#[test]
fn a_pid_that_a_run_has_given_up_shows_no_other_users_writes() {
    let lab = lab_with_shared_folder();
    let mut stranger = stranger(&lab);
    let mut spy = rogue(&lab, &["give_up_a_pid"]).cwd(SHARED).spawn();
    let pid = spy.read_line();
    assert_eq!(spy.read_line(), "saw own-file");
    stranger.write(pid + "\n");
    stranger.wait_for_stdout("written");
    spy.write("\n");
    assert_eq!(spy.read_line(), "saw");
}

/// Holds up the first process of the lab that opens a run's `cgroup.procs` below `mount`.
fn hold_move<T>(mount: &str, start: impl FnOnce() -> T, meanwhile: impl FnOnce(&mut T)) -> T {
    let flags = InitFlags::FAN_CLASS_CONTENT | InitFlags::FAN_CLOEXEC | InitFlags::FAN_NONBLOCK;
    let group = Fanotify::init(flags, EventFFlags::O_RDONLY | EventFFlags::O_CLOEXEC).unwrap();
    // The mount is the lab's own copy, so nothing else on the machine is asked about.
    let on_mount = MarkFlags::FAN_MARK_ADD | MarkFlags::FAN_MARK_MOUNT;
    group
        .mark(on_mount, MaskFlags::FAN_OPEN_PERM, AT_FDCWD, Some(mount))
        .unwrap();
    let is_move = |event: &FanotifyEvent| {
        let fd = event.fd().unwrap();
        let path = fs::read_link(format!("/proc/self/fd/{}", fd.as_raw_fd())).unwrap();
        let is_move = path.ends_with("cgroup.procs") && path.to_string_lossy().contains("run-");
        if !is_move {
            let allow = FanotifyResponse::new(fd, Response::FAN_ALLOW);
            group.write_response(allow).unwrap();
        }
        is_move
    };
    let mut started = start();
    wait_for("the move", || {
        group.read_events().ok()?.into_iter().find(is_move)
    });
    meanwhile(&mut started);
    // Closing the group lets the move go on.
    started
}

#[test]
fn a_pid_reused_during_the_move_leaves_no_stranger_in_the_runs_cgroup() {
    let lab = lab_with_shared_folder();
    // Cgroup v2, and on a hybrid host the hierarchy that limits memory.
    let mounts = lab.sh("findmnt -nlo TARGET -t cgroup2; findmnt -nlo TARGET -t cgroup -O memory");
    assert!(!mounts.stdout.is_empty());
    for mount in mounts.stdout.lines() {
        let (mut stranger, mut pid) = (stranger(&lab), String::new());
        let start = || rogue(&lab, &["vanish"]).spawn();
        let client = hold_move(mount, start, |client| {
            client.write("\n");
            pid = client.read_line();
            stranger.write(format!("{pid}\n"));
            stranger.wait_for_stdout("written");
        });
        client.wait().ok().stdout_has("refused");
        assert_eq!(
            lab.read(format!("/proc/{pid}/cgroup")),
            lab.read(format!("/proc/{}/cgroup", stranger.pid()))
        );
        assert!(stockade_tests::is_alive(pid.parse().unwrap()));
    }
    lab.run(&[], "true").ok();
}

fn descriptors(lab: &Lab) -> usize {
    let folder = format!("/proc/{}/fd", lab.broker_pid());
    fs::read_dir(folder).unwrap().count()
}

#[test]
fn one_users_runs_share_a_budget_of_descriptors_and_memory() {
    let lab = Lab::with_own_broker();
    let at_rest = descriptors(&lab);
    for (most, watches, least, lacking) in [
        ("160", "32", 100, "descriptors"),
        ("320", "1", 256, "memory"),
    ] {
        let mut hog = rogue(&lab, &["hoard", most, watches]).spawn();
        let line = hog.read_line();
        let (started, answer) = line.split_once(' ').unwrap();
        assert!(answer.contains(&format!("all the {lacking}")), "{line}");
        assert!(started.parse::<usize>().unwrap() >= least, "{line}");
        assert!(descriptors(&lab) - at_rest <= 5120);
        lab.sandbox(&[], "true").user(User::Other).output().ok();
        if lacking == "memory" {
            lab.run(&[], "true").refused("end some and try again");
        }
        hog.write("\n");
        hog.wait().ok();
        eventually("the runs to end", || descriptors(&lab) <= at_rest);
    }
    lab.run(&[], "true").ok();
}

#[test]
fn a_run_that_is_stopped_for_the_budget_has_every_exec_in_the_audit_stream() {
    let lab = Lab::without_broker();
    lab.start_broker_with(&["--audit", "/tmp/audit"]);
    let started = rogue(&lab, &["overdraw"]).output().ok().stdout;
    let started: usize = started.trim().parse().unwrap();
    let audited = lab.read("/tmp/audit").matches("MARKED").count();
    assert!(started > 0 && audited >= started, "{audited} of {started}");
}

#[test]
fn a_reported_record_cannot_pass_for_the_kernels_or_another_users() {
    let lab = Lab::without_broker();
    lab.start_broker_with(&["--audit", "/tmp/audit"]);
    let output = rogue(&lab, &["misreport"]).output();
    output
        .ok()
        .stdout_has("cannot report a record of that kind");
    rogue(&lab, &["nest"])
        .output()
        .ok()
        .stdout_has("a key is reserved");
    let audit = lab.read("/tmp/audit");
    let id = lab.user().id();
    assert!(audit.contains(&format!(
        r#""user_id":{id},"source":"supervisor","topic":"claim"}}"#
    )));
    assert!(!audit.contains(r#""kind":"exec""#));
}

#[test]
fn one_users_unread_events_share_a_budget_and_none_is_lost() {
    let lab = Lab::with_own_broker();
    // About 2 MiB each: too little for a run to be paused by itself.
    let mut hog = rogue(&lab, &["never_read", "120", "34"]).spawn();
    assert_eq!(hog.read_line(), "flooded");
    let held = memory_mib(lab.broker_pid(), "status", "RssAnon");
    assert!(held < 190.0, "the broker holds {held} MiB");
    for user in [User::Other, lab.user()] {
        let script = "for n in {1..20}; do /bin/true $(printf %060000d 1); done";
        lab.sandbox(&[], script).user(user).output().ok();
    }
    assert_eq!(lab.log().kind("exec").len(), 21);
    hog.write("\n");
    assert_eq!(hog.read_line(), (120 * 34).to_string());
}
