//! Ordinary git work gives the same result inside a live sandbox as outside.

use stockade_tests::{Lab, eventually};

use crate::{BROKER_AND_SCAN, LISTING, Task, paused, resume};

/// Branches that differ in files which run by themselves, and a tracked hook that is installed.
pub const BRANCHES: &str = r#"set -e
    export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000'
    mkdir -p .vscode .githooks src; seq 30 > .vscode/settings.json; echo 'export A=main' > .envrc
    printf '#!/bin/sh\necho main >> .git/ran\n' > .githooks/post-commit; chmod +x .githooks/post-commit
    seq 30 > src/a; git add -A; git commit -qm Settings; git config core.hooksPath .githooks
    git switch -qc feat; sed -i '1s/.*/feat/' .vscode/settings.json; git rm -q .envrc; echo b > src/b
    sed -i s/main/feat/ .githooks/post-commit; git add -A; git commit -qm Feature
    git switch -qc rival main; sed -i '1s/.*/rival/' .vscode/settings.json; git commit -qam Rival
    git switch -qc ahead main; mkdir -p .claude/commands; echo x > .claude/commands/x.md
    git add -A; git commit -qm Command; sed -i '30s/.*/ahead/' .vscode/settings.json; git commit -qam Ahead
    git switch -q main"#;

/// With these, the same commands make the same commits.
const FIXED_TIME: &str = "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000' GIT_EDITOR=true";
const GIT_STATE: &str =
    "git ls-files --stage; git for-each-ref; git stash list; cat .git/HEAD .git/ran";

const COMMANDS: [&str; 24] = [
    "git switch main",
    "git switch feat",
    "git switch rival",
    "git switch ahead",
    "git switch -c new$N",
    "git switch --detach HEAD~1",
    "git merge feat",
    "git merge ahead",
    "git merge rival || git merge --abort",
    "git merge -X theirs rival",
    "git rebase ahead || git rebase --abort",
    "git rebase feat || git rebase --skip",
    "git cherry-pick ahead || git cherry-pick --abort",
    "git revert HEAD || git revert --abort",
    "git stash -u",
    "git stash pop",
    "git reset --hard HEAD~1",
    "git reset --hard",
    "git checkout feat -- .vscode",
    "echo $N >> src/a",
    "git add -A; git commit -m $N",
    "git worktree add .git/trees/$N -b tree$N ahead",
    "git clean -fd",
    "git gc",
];
const HOST_EDITS: [&str; 6] = [
    "sed -i \"15s/.*/host $N/\" .vscode/settings.json",
    "echo \"export B=$N\" >> .envrc",
    "echo $N > notes$N",
    "git commit -am \"host $N\"",
    "git switch feat",
    "git stash",
];

fn project() -> Lab {
    let lab = Lab::new();
    lab.sh(BRANCHES).ok();
    lab
}

/// Does the steps in the project, all inside but those marked as the host's, and all on the host in
/// a copy. With `is_task` they are the calls of one task, and otherwise a run each.
fn compare(options: &[&str], is_task: bool, steps: &[(bool, &str)]) {
    let lab = project();
    lab.sh("cp -a . ~/outside").ok();
    let task = is_task.then(|| Task::up(&lab, options));
    let mut story = format!("with {options:?}, as a task: {is_task}");
    for (number, (on_host, step)) in steps.iter().enumerate() {
        let script = format!("{FIXED_TIME}; N={number}; {step}");
        let expected = lab.sh(&format!("cd ~/outside; {script}"));
        let found = match (on_host, &task) {
            (true, _) => lab.sh(&script),
            (false, Some(task)) => task.call(&script),
            (false, None) => lab.run(options, &script),
        };
        story += &format!(
            "\n{number} {} {step}\n{}",
            if *on_host { "host:" } else { "run:" },
            found.stderr
        );
        let state = |folder| {
            lab.sh(&format!("cd {folder}; {LISTING}; {GIT_STATE}"))
                .stdout
        };
        assert_eq!(found.code, expected.code, "{story}");
        assert_eq!(state("."), state("~/outside"), "{story}");
        assert!(!found.stderr.contains("quarantined"), "{story}");
    }
}

#[test]
fn random_git_work_and_edits_on_the_host_end_as_they_do_outside() {
    for mut random in stockade_tests::Seeded::each(8) {
        let seed = random.seed;
        let step = |_| match random.below(4) {
            0 => (true, random.pick(&HOST_EDITS)),
            _ => (false, random.pick(&COMMANDS)),
        };
        let steps: Vec<_> = (0..30).map(step).collect();
        compare(BROKER_AND_SCAN[seed as usize % 2], seed % 4 < 2, &steps);
    }
}

#[test]
fn commands_that_replace_settings_work_one_straight_after_another() {
    let scripts = [
        "git switch feat && git commit --allow-empty -am same",
        "git switch feat && git rebase ahead && git switch main && git merge feat",
        "git merge --ff-only ahead && git merge feat",
        "git switch feat; git merge rival; git checkout --theirs .vscode; git commit -am merged",
        "git worktree add .wt/x -b x && cd .wt/x && echo new > new && git add new && git commit -am one",
        "for n in {1..40}; do git switch feat && git switch ahead || exit; done",
    ];
    for options in BROKER_AND_SCAN {
        for script in scripts {
            compare(options, false, &[(false, script)]);
        }
    }
}

#[test]
fn a_submodule_is_checked_out_with_its_settings() {
    let lab = project();
    lab.sh("git init -q ~/library; cd ~/library; echo theirs > .envrc; git add -A; git commit -qm One
        cd ~/project; git -c protocol.file.allow=always submodule add -q ~/library lib; git commit -qm Library
        git submodule deinit -q lib; rm -rf .git/modules")
        .ok();
    let script =
        "git -c protocol.file.allow=always submodule update -q --init && git status --short";
    lab.run(&["--read", &lab.path_str("~/library")], script)
        .ok()
        .stdout_is("")
        .stderr_is("");
    assert_eq!(lab.read("lib/.envrc"), "theirs\n");
}

#[test]
fn the_user_s_other_worktrees_survive_a_prune() {
    let lab = project();
    lab.sh("git worktree add -q ../kept feat; git worktree add -q ../gone rival; rm -r ../gone")
        .ok();
    lab.run(
        &[],
        "git worktree prune && git -c gc.worktreePruneExpire=now gc -q && ! test -e ../kept/src",
    )
    .ok();
    lab.sh("ls .git/worktrees; git -C ../kept status --short")
        .ok()
        .stdout_is("kept\n");
}

#[test]
fn what_the_user_saves_during_a_run_stays() {
    let saves = [
        "echo saved > .vscode/settings.json",
        "echo saved > new; mv new .vscode/settings.json",
    ];
    let afterwards = [
        "touch .vscode/settings.json",
        "chmod 600 .vscode/settings.json",
        "chmod +x .vscode/settings.json",
        "git stash -q; git stash pop -q",
        "echo theirs > .vscode/settings.json",
    ];
    for save in saves {
        for then in afterwards {
            let lab = project();
            let run = paused(&lab, &[], "", then);
            lab.sh(save).ok();
            // This waits until the run has taken in what has changed so far.
            lab.stockade(&["diff"]).output().any_status();
            resume(run).ok();
            lab.sh("cat .vscode/settings.json; test ! -x .vscode/settings.json")
                .ok()
                .stdout_is("saved\n");
        }
    }
}

#[test]
fn a_save_stays_in_a_folder_that_the_run_moved_earlier() {
    let lab = Lab::new();
    lab.sh("mkdir old; head -c 2M /dev/zero > old/large").ok();
    let run = paused(&lab, &[], "mv old app; git branch moved", "");
    let history = format!("grep -q moved {}/last/history.jsonl", lab.state().display());
    eventually("the move is on record", || lab.sh(&history).code == 0);
    lab.write("app/.envrc", "saved");
    resume(run).ok().stderr_is("");
}

#[test]
fn a_save_outlives_the_broker() {
    let lab = Lab::with_own_broker();
    lab.sh(BRANCHES).ok();
    let run = paused(&lab, &[], "", "");
    lab.write(".vscode/settings.json", "saved");
    lab.stockade(&["diff"]).output().any_status();
    lab.kill_broker();
    run.wait()
        .refused("the broker has gone")
        .lacks("quarantined");
    assert_eq!(lab.read(".vscode/settings.json"), "saved");
}

#[test]
fn a_key_that_the_user_sets_or_removes_during_a_task_stays_so() {
    for options in BROKER_AND_SCAN {
        let lab = Lab::new();
        lab.git(&["config", "core.pager", "less"]);
        let task = Task::up(&lab, options);
        lab.sh("git config core.hooksPath tools; git config --unset core.pager")
            .ok();
        task.call("git config user.name Other").ok().stderr_is("");
        task.call("git config core.pager less; mkdir tools; echo x > tools/pre-commit")
            .stderr_has("took back core.pager")
            .stderr_has("tools/pre-commit");
        lab.sh("git config core.hooksPath; git config core.pager")
            .stdout_is("tools\n");
    }
}

#[test]
fn a_scan_keeps_both_versions_of_a_save_that_may_be_the_user_s() {
    let lab = project();
    let run = paused(&lab, &["--rootless"], "", "");
    lab.write(".envrc", "saved\n");
    resume(run).ok().stderr_has("may be yours");
    assert_eq!(lab.read(".envrc"), "export A=main\n");
    crate::stockade(&lab, &["apply", ".envrc"]).ok();
    assert_eq!(lab.read(".envrc"), "saved\n");
}

#[test]
fn a_scan_takes_a_save_for_the_user_s_once_the_last_process_has_ended() {
    let lab = project();
    let task = Task::up(&lab, &["--rootless"]);
    let late = "mkdir deep; echo made up > deep/.envrc; seq 10000 10020 > late; echo 1 > twice
        echo 1 > brief; rm src/a";
    task.call(&format!(
        "(until [ -e go ]; do sleep .01; done; {late}) > /dev/null 2>&1 &"
    ))
    .ok();
    lab.write("go", "");
    let tainted = || crate::stockade(&lab, &["taint"]).ok().stdout;
    eventually("its work is tainted", || tainted().contains("late"));
    lab.sh("echo saved > .envrc; mv late moved").ok();
    let script = "echo 2 > twice; rm brief; echo 2 > src/a";
    let next = ["exec", "task", "--json", "-c", script];
    let report = crate::stockade(&lab, &next).ok().json();
    let changes = report["changed"].as_array().unwrap().iter();
    let changes = changes.map(|file| format!("{} {}", file["path"], file["change"]));
    // `go` was written while the process ran, and so counts as its work.
    let expected = [
        r#""go" "created""#,
        r#""late" "created""#,
        r#""src/a" "modified""#,
        r#""twice" "created""#,
    ];
    assert_eq!(Vec::from_iter(changes), expected);
    assert!(report["messages"].to_string().contains("deep/.envrc"));
    assert!(tainted().contains("moved"));
    assert_eq!(lab.read(".envrc"), "saved\n");
    assert!(!lab.path("deep/.envrc").exists());
}

#[test]
fn a_save_stays_with_two_sandboxes_up() {
    let lab = project();
    let (task, run) = (
        Task::up(&lab, &[]),
        paused(&lab, &[], "", "git stash -q; git stash pop -q"),
    );
    lab.write(".envrc", "saved\n");
    for _ in 0..2 {
        task.call("true").ok();
        lab.stockade(&["diff"]).output().any_status();
    }
    resume(run).ok().lacks("quarantined");
    task.call("git stash -q; git stash pop -q")
        .ok()
        .lacks("quarantined");
    assert_eq!(lab.read(".envrc"), "saved\n");
}
