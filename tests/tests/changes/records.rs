//! File records and taint of a live run.

use nix::sys::signal::Signal;
use stockade_tests::{Lab, eventually, json};

use crate::{BROKER_AND_SCAN, STAGED, kill, paused, resume, stockade};

/// `printf new | sha256sum`
const NEW: &str = "11507a0e2f5e69d5dfa40a62a1bd7b6ee57e6bcd85c67c9b8431b36fff21c437";

/// Each file record of the last run, as "change path".
fn changes(lab: &Lab) -> Vec<String> {
    let log = lab.log();
    let line = |record: &&serde_json::Value| {
        format!(
            "{} {}",
            record["change"].as_str().unwrap(),
            record["path"].as_str().unwrap()
        )
    };
    let mut lines: Vec<_> = log.kind("file").iter().map(line).collect();
    lines.sort();
    lines
}

#[test]
fn every_kind_of_change_gets_one_record_in_every_mode() {
    for options in [
        &[][..],
        &["--rootless"],
        STAGED,
        &["--workspace", "guarded"],
    ] {
        let lab = Lab::new();
        for name in [
            "edited",
            "replaced",
            "removed",
            "renamed",
            "chmodded",
            "read",
            "dir/inner",
            "gone/inner",
        ] {
            lab.write(name, name);
        }
        lab.commit("Add files");
        let script = "printf new > created; printf new > edited; sed -i s/r/R/ replaced; rm removed; mv renamed renamed2
            chmod +x chmodded; cat read; mv dir dir2; rm -r gone; ln -s read link; echo x > temporary; rm temporary";
        lab.run(options, script).ok();

        let expected = [
            "created created",
            "created dir2/inner",
            "created link",
            "created renamed2",
            "modified chmodded",
            "modified edited",
            "modified replaced",
            "removed dir/inner",
            "removed gone/inner",
            "removed removed",
            "removed renamed",
        ];
        assert_eq!(changes(&lab), expected, "{options:?}");
        lab.log()
            .one(json!({"kind": "file", "path": "created", "sha256": NEW}));
        lab.log()
            .one(json!({"kind": "file", "path": "edited", "sha256": NEW}));
    }
}

#[test]
fn a_run_that_writes_nothing_has_no_record_and_says_nothing() {
    for options in [
        &[][..],
        &["--rootless"],
        STAGED,
        &["--workspace", "guarded"],
        &["--workspace", "read-only"],
    ] {
        let lab = Lab::new();
        lab.run(options, "cat README.md; git status")
            .ok()
            .stderr_is("");
        lab.log().none(json!({"kind": "file"}));
    }
}

#[test]
fn what_the_user_edits_meanwhile_is_not_blamed_on_the_run() {
    let lab = Lab::new();
    let run = paused(&lab, &[], "echo a > theirs", "echo b >> theirs");
    lab.sh("echo mine > mine; echo 'export A=1' > .envrc; git config core.editor vi")
        .ok();
    resume(run).ok().stderr_is("");

    assert_eq!(changes(&lab), ["created theirs"]);
    assert!(lab.exists(".envrc"));
    assert_eq!(lab.git(&["config", "core.editor"]).trim(), "vi");
    stockade(&lab, &["taint"])
        .stdout_has("theirs")
        .lacks("mine");
}

#[test]
fn a_scan_is_noted_in_the_log() {
    let lab = Lab::new();
    let notes_scan = |options| {
        lab.run(options, "echo a > a").ok();
        lab.log()
            .kind("note")
            .iter()
            .any(|note| note["message"].as_str().unwrap().contains("scan"))
    };
    assert!(notes_scan(&["--rootless"]));
    assert!(!notes_scan(&[]));
}

#[test]
fn the_next_command_finishes_the_scan_of_a_killed_run() {
    for next in [&["taint"][..], &["run", "--", "true"]] {
        let lab = Lab::new();
        lab.write("doomed", "x");
        lab.commit("Add a file");
        let run = paused(&lab, &[], "printf new > left; rm doomed", "");
        kill(run);
        assert_eq!(
            lab.git(&["status", "--porcelain"]).trim(),
            "D doomed\n?? left"
        );
        let runs = std::fs::read_dir(lab.state().join("runs")).unwrap();
        let killed = runs
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .next()
            .unwrap();

        stockade(&lab, next);
        assert_eq!(
            std::fs::read_dir(lab.state().join("active"))
                .unwrap()
                .count(),
            0
        );
        let log = lab.log_of(&killed);
        log.one(json!({"kind": "file", "path": "left", "change": "created", "sha256": NEW}));
        log.one(json!({"kind": "file", "path": "doomed", "change": "removed"}));
        log.has(json!({"kind": "note", "topic": "files"}));
        stockade(&lab, &["taint"]).stdout_has("left");
        stockade(&lab, &["verify", &killed]).exits(2);
    }
}

#[test]
fn a_hook_written_while_the_supervisor_was_stopped_goes_with_the_next_command() {
    let lab = Lab::new();
    lab.write("own/.envrc", "mine");
    // A stopped supervisor relays no input, so a file gives the signal.
    let script = "echo ready; until test -e go; do sleep 0.05; done
        mkdir sub; echo x > sub/.envrc; git config core.fsmonitor x; touch done; sleep 600";
    let mut run = lab.sandbox(&[], script).spawn();
    run.wait_for_stdout("ready");
    run.signal(Signal::SIGSTOP);
    lab.write("go", "");
    eventually("the run has written", || lab.exists("done"));
    kill(run);
    assert!(lab.exists("sub/.envrc"));

    stockade(&lab, &["runs"])
        .ok()
        .stderr_has("was killed")
        .stderr_has("sub/.envrc");
    assert!(!lab.exists("sub/.envrc") && lab.exists("own/.envrc"));
    assert!(!lab.read(".git/config").contains("fsmonitor"));
}

#[test]
fn an_install_of_ignored_files_is_one_record() {
    for options in [&[][..], &["--rootless"], STAGED] {
        let lab = Lab::new();
        lab.write(".gitignore", "node_modules/\n");
        lab.commit("Ignore packages");
        let script = "for p in {1..30}; do mkdir -p node_modules/p$p; for f in {1..50}; do echo $p.$f > node_modules/p$p/$f.js; done; done; echo x > app.js";
        lab.run(options, script).ok();

        assert_eq!(
            changes(&lab),
            ["created app.js", "created node_modules"],
            "{options:?}"
        );
        let log = lab.log();
        let listing = lab.state().join("runs").join(log.run()).join("files.jsonl");
        let sum = lab.command("sha256sum").arg(&listing).output().ok().stdout;
        log.one(json!({"kind": "file", "count": 1500, "sha256": sum[..64]}));
        assert_eq!(lab.read(&listing).lines().count(), 1500);
    }
}

#[test]
fn the_largest_of_many_ignored_files_go_unhashed_and_stay_listed() {
    let lab = Lab::new();
    lab.write(".gitignore", "out/\n");
    lab.commit("Ignore the output");
    let script =
        "mkdir out; for f in {1..300}; do echo a line that is long enough to tell $f > out/$f; done
        truncate -s 900M out/big{1..20}";
    lab.run(&[], script).ok();

    let log = lab.log();
    log.one(json!({"kind": "file", "path": "out", "count": 320}));
    let says = |note: &&serde_json::Value| {
        note["message"]
            .to_string()
            .contains("20 files without a hash")
    };
    assert!(log.kind("note").iter().any(says));
    let listing = lab.state().join("runs").join(log.run()).join("files.jsonl");
    for line in lab.read(listing).lines() {
        let file: serde_json::Value = serde_json::from_str(line).unwrap();
        assert_eq!(
            file["sha256"].is_null(),
            file["size"] == 900 << 20,
            "{line}"
        );
    }
    lab.sh("cp out/7 copied").ok();
    stockade(&lab, &["taint"])
        .stdout_has("out/")
        .stdout_has("copied");
}

#[test]
fn many_files_that_are_not_ignored_get_a_record_each() {
    let lab = Lab::new();
    lab.run(&[], "mkdir src; touch src/{1..300}").ok();
    assert_eq!(changes(&lab).len(), 300);
}

#[test]
fn closed_folders_odd_names_and_hard_links_are_recorded() {
    for options in BROKER_AND_SCAN {
        let lab = Lab::new();
        lab.write("original", "old");
        let script = r"mkdir closed; printf new > closed/file; chmod 0 closed/file closed; printf new > $'odd\n\xff'
            ln original alias; printf new > alias";
        lab.run(options, script).ok();
        assert_eq!(
            lab.log().all(json!({"kind": "file", "sha256": NEW})).len(),
            4,
            "{options:?}"
        );
        lab.sh("stat -c %a closed").stdout_is("0\n");
    }
}

#[test]
fn many_files_in_a_closed_folder_are_all_hashed_and_keep_their_modes() {
    let lab = Lab::new();
    let script = "mkdir -p closed/in; for n in {1..1000}; do printf new > closed/in/$n; done
        chmod 0 closed/in/* closed/in closed";
    lab.run(&[], script).ok();
    let hashed = json!({"kind": "file", "sha256": NEW, "mode": 0o100_000});
    assert_eq!(lab.log().all(hashed).len(), 1000);
    lab.sh("stat -c %a closed; chmod 700 closed; stat -c %a closed/in")
        .stdout_is("0\n0\n");
}

#[test]
fn a_folder_granted_with_write_is_followed_too() {
    let lab = Lab::new();
    lab.mkdir("~/out");
    lab.run(
        &["--write", &lab.path_str("~/out")],
        "printf new > ~/out/a; echo x > ~/out/.envrc",
    )
    .ok();
    lab.log()
        .one(json!({"kind": "file", "path": lab.path_str("~/out/a"), "sha256": NEW}));
    assert!(!lab.exists("~/out/.envrc"));
}

#[test]
fn git_status_shows_no_file_of_ours() {
    for options in [&[][..], &["--rootless"], STAGED] {
        let lab = Lab::new();
        let status = || lab.git(&["status", "--porcelain", "--ignored"]);
        let run = paused(&lab, options, "git status --porcelain --ignored; ls -A", "");
        assert_eq!(run.stdout(), ".git\nREADME.md\nready\n");
        assert_eq!(status(), "");
        kill(run);
        assert_eq!(status(), "");
        lab.run(options, "true").ok();
        assert_eq!(status(), "");
    }
}

/// Runs `script` while the broker is stopped, so that it reads all the events afterwards.
fn with_broker_behind(lab: &Lab, script: &str) {
    let broker = nix::unistd::Pid::from_raw(lab.broker_pid() as i32);
    let mut run = paused(lab, &[], "", &format!("{script}; echo done; read -r"));
    nix::sys::signal::kill(broker, Signal::SIGSTOP).unwrap();
    run.write("\n");
    run.wait_for_stdout("done");
    nix::sys::signal::kill(broker, Signal::SIGCONT).unwrap();
    resume(run).ok();
}

#[test]
fn untracked_files_in_a_removed_folder_are_recorded() {
    let lab = Lab::new();
    lab.sh("mkdir -p old/deep; touch old/a old/deep/b").ok();
    lab.run(&[], "touch old/new; rm -r old").ok();
    assert_eq!(changes(&lab), ["removed old/a", "removed old/deep/b"]);
}

#[test]
fn lost_events_lead_to_a_scan() {
    let lab = Lab::with_own_broker();
    lab.write(".gitignore", "flood/\n");
    lab.write("own/.envrc", "mine");
    lab.commit("Ignore the flood");
    let queue: usize = lab
        .read("/proc/sys/fs/fanotify/max_queued_events")
        .trim()
        .parse()
        .unwrap();
    let flood = format!(
        "mkdir flood; for ((i = 0; i < {}; i++)); do : > flood/$i; done",
        queue.min(100_000) + 100
    );
    with_broker_behind(
        &lab,
        &format!("{flood}; printf new > late; echo x > .envrc; rm README.md; touch own/a"),
    );

    let log = lab.log();
    assert!(log.kind("note").iter().any(|note| {
        note["message"]
            .as_str()
            .unwrap()
            .contains("events were lost")
    }));
    log.one(json!({"kind": "file", "path": "late", "sha256": NEW}));
    log.one(json!({"kind": "file", "path": "README.md", "change": "removed"}));
    assert!(!lab.exists(".envrc") && lab.exists("own/.envrc"));
}

#[test]
fn each_call_in_a_task_reports_its_own_changes() {
    for options in [&[][..], &["--rootless"], STAGED] {
        let lab = Lab::new();
        lab.stockade(&["up", "task"]).args(options).output().ok();
        for script in ["echo 1 > a", "sed -i s/1/2/ a; echo 1 > b", "true", "rm b"] {
            stockade(&lab, &["exec", "task", "--", "sh", "-c", script]).ok();
        }
        stockade(&lab, &["down", "task"]).ok();
        assert_eq!(
            changes(&lab),
            ["created a", "created b", "modified a", "removed b"],
            "{options:?}"
        );
    }
}
