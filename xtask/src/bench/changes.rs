//! Tracking and staging changes to the workspace.

use std::path::PathBuf;

use stockade_tests::{Lab, json};

use super::{Bench, Case, Target, time};

pub const CASES: &[Case] = &[
    Case {
        name: "tree-size",
        needs: &[],
        run: tree_size,
    },
    Case {
        name: "undo",
        needs: &[],
        run: undo,
    },
    Case {
        name: "staged-call",
        needs: &[],
        run: staged_call,
    },
    Case {
        name: "many-settings",
        needs: &[],
        run: many_settings,
    },
    Case {
        name: "ignored-install",
        needs: &[],
        run: ignored_install,
    },
    Case {
        name: "apply",
        needs: &[],
        run: apply,
    },
];

/// A script that writes `count` small files below `folder`, `each` to a subfolder.
pub fn fill(folder: &str, count: usize, each: usize, text: &str) -> String {
    format!(
        "for ((i = 0; i < {count}; i++)); do d={folder}/$((i / {each} / 100))/$((i / {each})); [ -d $d ] || mkdir -p $d; echo {text} $i > $d/$i.js; done"
    )
}

pub fn repository(lab: &Lab, name: &str, files: usize, each: usize) -> PathBuf {
    let script = format!(
        "set -e; git init -q ~/{name}; cd ~/{name}; {}; git add -A; git -c gc.auto=0 commit -qm Files; sync -f .",
        fill("src", files, each, "old")
    );
    lab.command("bash")
        .args(["-c", &script])
        .timeout(std::time::Duration::from_secs(600))
        .output()
        .ok();
    lab.home().join(name)
}

fn tree_size(bench: &Bench) {
    let lab = Lab::with_own_broker();
    let files = bench.size(100_000);
    let (small, large) = (
        repository(&lab, "small", 100, 10),
        repository(&lab, "large", files, 10),
    );
    let cases: [(&str, &[&str], &str, Option<f64>); 4] = [
        ("a live run that writes nothing", &[], "true", Some(1.3)),
        (
            "a staged run that writes nothing",
            &["--workspace", "staged"],
            "true",
            Some(1.3),
        ),
        (
            "a live run that writes one file",
            &[],
            "date +%N > one",
            None,
        ),
        (
            "a live run that makes a folder",
            &[],
            "mkdir src/0/0/$(date +%N)",
            None,
        ),
    ];
    for (title, options, script, limit) in cases {
        let run = |folder| time(lab.sandbox(options, script).cwd(folder));
        let comparison = bench
            .compare(title)
            .with("100 files", || run(&small))
            .with(&format!("{files} files"), || run(&large));
        match limit {
            Some(limit) => comparison.at_most(limit).rounds(41).run(),
            None => comparison.rounds(9).run(),
        }
    }
    bench
        .compare(&format!("a rootless start in {files} files"))
        .with("git status", || {
            time(lab.command("git").args(["status"]).cwd(&large))
        })
        .with("stockade --rootless", || {
            time(lab.sandbox(&["--rootless"], "true").cwd(&large))
        })
        .at_most(2.0)
        .run();
    calls(bench, &lab, [&small, &large]);
    let first = |folder, forget: &dyn Fn()| {
        forget();
        time(lab.sandbox(&[], "true").cwd(folder))
    };
    let restart = || {
        lab.stop_broker();
        lab.start_broker();
    };
    let remove = || std::fs::remove_dir_all(lab.state().join("baseline")).unwrap_or(());
    for (title, forget) in [
        ("the first live run in a tree", &remove as &dyn Fn()),
        ("the first live run after the broker's start", &restart),
    ] {
        bench
            .compare(title)
            .with("100 files", || first(&small, forget))
            .with(&format!("{files} files"), || first(&large, forget))
            .rounds(3)
            .run();
    }
}

/// A task in each of a small tree and a large one.
fn calls(bench: &Bench, lab: &Lab, folders: [&PathBuf; 2]) {
    for (name, folder) in ["small", "large"].iter().zip(folders) {
        lab.stockade(&["up", name]).cwd(folder).output().ok();
    }
    let call = |name, script| time(lab.stockade(&["exec", name, "-c", script]));
    bench
        .compare("a call of a live task")
        .with("that changes nothing", || call("small", "date +%N"))
        .with("one file of 100", || call("small", "date +%N > one"))
        .with("one file of the large tree", || {
            call("large", "date +%N > one")
        })
        .rounds(101)
        .run();
    for name in ["small", "large"] {
        lab.stockade(&["down", name]).output().ok();
    }
}

fn staged_call(bench: &Bench) {
    let lab = Lab::new();
    let files = bench.size(20_000);
    let call = |name, script: &str| time(lab.stockade(&["exec", name, "-c", script]));
    for (name, count) in [("small", 10), ("large", files)] {
        lab.stockade(&["up", name, "--workspace", "staged"])
            .output()
            .ok();
        call(name, &fill("src", count, 100, "new"));
    }
    bench
        .compare("a call of a staged task that changes one file")
        .with("10 files staged", || call("small", "date +%N > one"))
        .with(&format!("{files} files staged"), || {
            call("large", "date +%N > one")
        })
        .at_most(1.3)
        .rounds(41)
        .run();
}

fn undo(bench: &Bench) {
    let lab = Lab::new();
    let folder = repository(&lab, "tree", bench.size(5000), 10);
    let change = fill("src", bench.size(5000).min(100), 10, "new");
    let after_a_run = |command: stockade_tests::Cmd| {
        lab.sandbox(&[], &change).cwd(&folder).output().ok();
        time(command.cwd(&folder))
    };
    bench
        .compare("bringing back 100 files")
        .with("git checkout", || {
            after_a_run(lab.command("git").args(["checkout", "-q", "src/0"]))
        })
        .with("stockade undo", || after_a_run(lab.stockade(&["undo"])))
        .at_most(2.0)
        .rounds(21)
        .run();
}

fn many_settings(bench: &Bench) {
    let lab = Lab::new();
    let count = bench.size(1000);
    let tree = |name: &str, file: &str| {
        let packages = format!("~/{name}/{{1..{count}}}");
        lab.sh(&format!("mkdir -p {packages}; touch {packages}/{file}"))
            .ok();
        lab.home().join(name)
    };
    let (plain, settings) = (tree("plain", "code"), tree("settings", ".envrc"));
    let run = |folder| time(lab.sandbox(&[], "true").cwd(folder));
    bench
        .compare(&format!("a live run in {count} packages"))
        .with("plain", || run(&plain))
        .with("each with an .envrc", || run(&settings))
        .rounds(21)
        .run();
}

fn ignored_install(bench: &Bench) {
    let lab = Lab::new();
    lab.write(".gitignore", "node_modules/\n");
    lab.commit("Ignore packages");
    let files = bench.size(30_000);
    let script = fill("node_modules", files, 100, "module");
    let fresh = |command| {
        lab.sh("rm -rf node_modules").ok();
        time(command)
    };
    bench
        .compare(&format!("writing {files} ignored files"))
        .with("no sandbox", || {
            fresh(lab.command("bash").args(["-c", &script]))
        })
        .with("stockade", || fresh(lab.sandbox(&[], &script)))
        .rounds(5)
        .run();
    let records = lab.log().all(json!({"kind": "file"})).len();
    bench.figure(
        "file records in its log",
        records as f64,
        "",
        Some(Target::AtMost(1.0)),
    );
}

fn apply(bench: &Bench) {
    let lab = Lab::new();
    let files = bench.size(5000);
    let folder = repository(&lab, "tree", files, 100);
    lab.sandbox(&["--workspace", "staged"], &fill("src", files, 100, "new"))
        .cwd(&folder)
        .output()
        .ok();
    bench
        .compare(&format!(
            "changing {files} files and changing them back, synced"
        ))
        .with("bash", || {
            let script = format!(
                "{}; sync -f .; {}; sync -f .",
                fill("src", files, 100, "new"),
                fill("src", files, 100, "old")
            );
            time(lab.command("bash").args(["-c", &script]).cwd(&folder))
        })
        .with("stockade apply, undo", || {
            ["apply", "undo"]
                .map(|command| time(lab.stockade(&[command]).cwd(&folder)))
                .iter()
                .sum()
        })
        .rounds(5)
        .run();
}
