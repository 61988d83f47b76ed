//! Staged and guarded runs lose nothing, and what does go with a sandbox is named.

use stockade_tests::{Lab, eventually, json};

use crate::{STAGED, Task, paused, resume, stockade};

const GUARDED: &[&str] = &["--workspace", "guarded"];

#[test]
fn edits_to_different_lines_merge_and_overlapping_ones_conflict() {
    for during in [true, false] {
        let lab = Lab::new();
        lab.sh("seq 50 | tee apart > same").ok();
        let mine = "sed -i '50s/.*/mine/' apart; sed -i '1s/.*/mine/' same";
        let run = paused(&lab, STAGED, "sed -i '1s/.*/theirs/' apart same", "");
        lab.sh(if during { mine } else { "" }).ok();
        resume(run).ok();
        lab.sh(if during { "" } else { mine }).ok();
        stockade(&lab, &["diff", "apart"])
            .ok()
            .stdout_has("+theirs")
            .lacks("-mine");
        stockade(&lab, &["apply"]).refused("same").lacks("apart");
        stockade(&lab, &["apply", "apart"]).ok();
        lab.sh("sed -n '1p;$p' apart").stdout_is("theirs\nmine\n");
        stockade(&lab, &["undo"]).ok();
        lab.sh("sed -n '1p;$p' apart").stdout_is("1\nmine\n");
    }
}

#[test]
fn a_file_that_the_host_removed_or_moved_meanwhile_is_a_conflict() {
    for removal in ["rm README.md", "git mv README.md MOVED.md"] {
        let lab = Lab::new();
        let run = paused(&lab, STAGED, "echo more >> README.md", "");
        lab.sh(removal).ok();
        resume(run).ok();
        stockade(&lab, &["apply"]).refused("README.md");
        assert!(!lab.exists("README.md"));
        stockade(&lab, &["apply", "--force"]).ok();
        assert!(lab.exists("README.md"));
    }
}

#[test]
fn of_two_guarded_runs_that_end_together_both_land_or_one_waits() {
    for work in [
        "echo $N >> log",
        "echo $N > $N; git add $N; git commit -qm $N",
    ] {
        let lab = Lab::new();
        lab.write("log", "start\n");
        for round in 0..10 {
            let names = [format!("a{round}"), format!("b{round}")];
            let mut runs = names
                .clone()
                .map(|name| paused(&lab, GUARDED, &format!("N={name}; {work}"), ""));
            runs.iter_mut().for_each(|run| run.write("\n"));
            let outputs = runs.map(|run| run.wait().ok());
            let landed = lab.sh("cat log; git log --format=%s").stdout;
            for (name, output) in names.iter().zip(outputs) {
                assert_ne!(
                    landed.contains(name),
                    output.stderr.contains("stockade apply"),
                    "{name}: {}",
                    output.stderr
                );
            }
        }
    }
}

#[test]
fn a_save_during_an_apply_or_an_undo_is_kept() {
    let lab = Lab::new();
    lab.sh("mkdir many; cd many; echo old | tee {1000..2999}")
        .ok();
    lab.run(STAGED, "cd many; for name in *; do echo new > $name; done")
        .ok();
    for (command, first, last) in [("apply", "new", "2999"), ("undo", "old", "2998")] {
        let race = format!(
            "stockade {command} & until grep -q {first} many/1000; do :; done; echo saved > many/{last}; wait"
        );
        lab.sh(&race);
        assert_eq!(lab.read(format!("many/{last}")), "saved\n", "{command}");
    }
}

#[test]
fn a_refused_undo_of_one_file_leaves_the_apply_whole() {
    let lab = Lab::new();
    lab.run(STAGED, "echo theirs | tee a b").ok();
    stockade(&lab, &["apply"]).ok();
    lab.write("a", "mine\n");
    stockade(&lab, &["undo", "a"]).refused("--force");
    stockade(&lab, &["undo", "--force"]).ok();
    assert!(!lab.exists("a") && !lab.exists("b"));
}

#[test]
fn a_part_of_an_apply_can_be_undone_and_a_forced_undo_keeps_the_user_s_version() {
    let lab = Lab::new();
    lab.run(STAGED, "echo theirs | tee a b").ok();
    stockade(&lab, &["apply"]).ok();
    stockade(&lab, &["undo", "a"]).ok();
    assert!(!lab.exists("a") && lab.exists("b"));
    lab.write("b", "mine");
    stockade(&lab, &["undo"]).refused("--force");
    stockade(&lab, &["undo", "--force"]).ok();
    assert!(!lab.exists("b"));
    stockade(&lab, &["apply"]).ok();
    lab.sh("cat a b").stdout_is("theirs\nmine");
}

#[test]
fn discard_frees_a_state_disk_that_a_staged_run_has_filled() {
    let lab = Lab::new();
    lab.set_env(
        "STOCKADE_STATE",
        lab.small_disk("~/disk", "4m").join("state"),
    );
    lab.run(STAGED, "head -c 8M /dev/zero > big")
        .stderr_has("stockade discard");
    stockade(&lab, &["discard"]).ok();
    lab.run(&[], "touch ran").ok().stderr_is("");
}

#[test]
fn a_guarded_run_may_rebuild_what_git_ignores() {
    let lab = Lab::new();
    lab.sh(
        "printf 'dist\\n*.local\\n' > .gitignore; mkdir dist; echo old | tee dist/app.js db.local",
    )
    .ok();
    lab.run(GUARDED, "echo new > dist/app.js")
        .ok()
        .stderr_is("");
    assert_eq!(lab.read("dist/app.js"), "new\n");
    stockade(&lab, &["undo"]).ok();
    assert_eq!(lab.read("dist/app.js"), "old\n");
    lab.run(GUARDED, "echo new > db.local")
        .stderr_has("only copy");
}

#[test]
fn the_work_of_a_guarded_run_that_loses_its_broker_waits() {
    let lab = Lab::with_own_broker();
    let run = paused(&lab, GUARDED, "echo half > half", "");
    lab.kill_broker();
    run.wait().stderr_has("stockade apply");
    assert!(!lab.exists("half"));
    stockade(&lab, &["apply"]).ok();
    assert!(lab.exists("half"));
}

#[test]
fn the_next_command_tells_of_a_staged_task_that_ended_by_itself() {
    let lab = Lab::new();
    Task::up(&lab, &["--workspace", "staged", "--idle", "2s"])
        .call("echo x > work")
        .ok();
    eventually("a command says so", || {
        stockade(&lab, &["runs"]).stderr.contains("stockade apply")
    });
    stockade(&lab, &["runs"]).stderr_is("");
}

#[test]
fn each_call_of_a_staged_task_reads_and_records_only_its_own_changes() {
    let lab = Lab::new();
    lab.sh("mkdir old; echo mine | tee old/a old/b").ok();
    let task = Task::up(&lab, STAGED);
    let changed = |script| {
        let result = stockade(&lab, &["exec", "task", "--json", "-c", script])
            .ok()
            .json();
        let changes = result["changed"].as_array().unwrap().iter();
        changes
            .map(|file| format!("{} {}", file["change"], file["path"]).replace('"', ""))
            .collect::<Vec<_>>()
    };
    task.call("mkdir -p new/deep; echo x | tee new/deep/{a,b}")
        .ok();
    assert_eq!(changed("echo y >> new/deep/a"), ["modified new/deep/a"]);
    assert_eq!(changed("true"), [""; 0]);
    assert_eq!(
        changed("mv new moved; rm moved/deep/b"),
        [
            "created moved/deep/a",
            "removed new/deep/a",
            "removed new/deep/b"
        ]
    );
    assert_eq!(changed("chmod +x moved/deep/a"), ["modified moved/deep/a"]);
    assert_eq!(
        changed("rm -r old; mkdir old; echo x > old/a"),
        ["modified old/a", "removed old/b"]
    );
    assert_eq!(changed("rm old/a"), ["removed old/a"]);
    assert_eq!(stockade(&lab, &["down", "task"]).ok().stdout, "");
    assert_eq!(lab.log().all(json!({"kind": "file"})).len(), 10);
}

#[test]
fn a_failure_on_a_file_of_another_group_or_a_read_only_one_is_explained() {
    let lab = Lab::new();
    lab.write("shared", "mine");
    lab.run(STAGED, "echo x >> shared; false").lacks("chgrp");
    lab.sh_as_root(&format!("chgrp 0 {}", lab.path_str("shared")))
        .ok();
    lab.run(STAGED, "echo x >> shared")
        .fails()
        .stderr_has("chgrp -R");
    lab.write(".stockade/reviewers", "mine");
    lab.run(&[], "echo x > .stockade/reviewers")
        .fails()
        .stderr_has("--write PATH");
    lab.run(&[], "false").stderr_is("");
}

#[test]
fn the_summary_names_what_was_written_beside_the_workspace() {
    let lab = Lab::new();
    lab.run(
        &[],
        "mkdir -p ~/.cache ~/go ~/empty; touch ~/.history ~/.cache/x ~/go/x /tmp/x",
    )
    .ok()
    .stderr_is("");
    let output = lab
        .run(
            &[],
            "echo plan > ~/plan.md; mkdir ../lib; echo x > ../lib/a",
        )
        .ok();
    output
        .stderr_has("plan.md")
        .stderr_has("/lib")
        .stderr_has("--write");
    lab.mkdir("~/lib");
    lab.run(&["--write", &lab.path_str("~/lib")], "echo x > ../lib/a")
        .ok()
        .stderr_is("");
}

#[test]
fn a_live_run_works_on_the_user_s_own_fuse_mount() {
    let lab = Lab::new();
    let point = lab.mkdir("~/mounted");
    // The machine's own node may be closed to users, so the lab gets one of its own.
    let device = lab.small_disk("~/device", "1m").join("fuse");
    lab.sh_as_root(&format!(
        "mount -o remount,dev {0}/; mknod -m 666 {1} c 10 229 && mount --bind {1} /dev/fuse",
        lab.path_str("~/device"),
        device.display()
    ))
    .ok();
    let _server = lab
        .command("bindfs")
        .args(["-f", "--no-allow-other", "."])
        .arg(&point)
        .spawn();
    eventually("it is mounted", || {
        lab.sh("test -e ~/mounted/README.md").code == 0
    });
    let inside = |script: &str| lab.sh(&format!("cd ~/mounted; {script}")).ok();
    inside("stockade run -c 'rm README.md; echo x > .envrc'").stderr_has("quarantined 1 file");
    inside("stockade undo; test -e README.md");
    lab.sh("fusermount3 -u ~/mounted || fusermount -u ~/mounted")
        .ok();
}
