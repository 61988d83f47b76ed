//! A start knows every file in a large tree, whatever the host did since the last one.

use stockade_tests::{Lab, eventually};

use crate::{BROKER_AND_SCAN, LARGE, is_guarded, listing, stockade, stored};

const SETTINGS: &str = "find . -name .envrc";

/// A large tree whose baseline is stored, with a time for every file.
fn settled() -> Lab {
    let lab = Lab::with_own_broker();
    lab.sh(&format!("{LARGE}; touch ~/then")).ok();
    eventually("the clock has moved on", || {
        lab.sh("touch ~/now; test ~/now -nt ~/then").code == 0
    });
    lab.run(&[], "true").ok();
    lab
}

/// Checks that each `.envrc` is put back after a run has changed it.
fn all_are_known(lab: &Lab, options: &[&str], after: &str) {
    assert_ne!(lab.sh(SETTINGS).ok().stdout, "", "{after}");
    let before = listing(lab);
    lab.run(options, &format!("echo theirs | tee -a $({SETTINGS})"))
        .ok()
        .stderr_has("put back");
    assert_eq!(listing(lab), before, "{after}");
}

fn summary(lab: &Lab) -> serde_json::Value {
    let first_line = format!("head -n1 {}/baseline/trees/*", lab.state().display());
    lab.sh(&first_line).ok().json()
}

/// In how many of the supervisor's system calls a folder of [`LARGE`] is named.
fn looks(lab: &Lab) -> usize {
    let script =
        "strace -e trace=%file -o ~/trace stockade run true; grep -cE '[0-9]{3}/app' ~/trace";
    lab.sh(script).stdout.trim().parse().unwrap()
}

#[test]
fn one_that_the_host_adds_in_any_way_is_known_at_the_next_start() {
    let changes = [
        "touch 399/app/.envrc",
        "mkdir -p 398/app/a/b; touch 398/app/a/b/.envrc",
        "touch 398/app/a/.envrc",
        "touch 397/app/new; mv 397/app/new 397/app/.envrc",
        "ln 397/app/.envrc 396/app/.envrc",
        "mkdir -p ~/in/deep; touch ~/in/deep/.envrc; mv ~/in 395/app",
        "mv 398 moved",
        "touch moved/app/a/b/.keep; mkdir moved/app/a/b/c; touch moved/app/a/b/c/.envrc",
        "rm -r 394; mkdir -p 394/app",
        "touch 394/app/.envrc",
        "mv 393 other; mv 399 393; mv other 399; touch 399/app/.envrc",
        "mv 392 ~/out; touch ~/out/app/.envrc; mv ~/out 392",
        "cp -r . ~/copy; cd; mv project old; mv copy project; touch project/391/app/.envrc",
        "touch 390/app/.envrc",
        // More events than the kernel queues.
        "(cd 389; seq 17000 | xargs touch); touch 388/app/.envrc; rm -r 389",
    ];
    for options in BROKER_AND_SCAN {
        let lab = settled();
        for change in changes {
            lab.sh(change).ok();
            all_are_known(&lab, options, change);
        }
    }
}

#[test]
fn so_is_the_target_of_a_new_symlink_and_what_a_new_repository_names() {
    let lab = settled();
    lab.sh(
        "touch 100/app/env 101/app/watch; ln -s ../../100/app/env 399/app/.envrc; \
        git init -q 398/app; git -C 398/app config core.fsmonitor ../../101/app/watch",
    )
    .ok();
    for path in ["100/app/env", "101/app/watch"] {
        is_guarded(&lab, &[], path);
    }
    lab.run(&[], "echo theirs > 100/app/other").ok();
}

#[test]
fn runs_of_every_kind_share_one_baseline_through_random_changes() {
    let lab = settled();
    lab.sh("touch .envrc").ok();
    for seed in 0..40 {
        let change = format!(
            r#"RANDOM={seed}
            for _ in 1 2 3 4; do
              all=($(find 10? -type d | sort)); a=${{all[RANDOM % ${{#all[@]}}]}}; b=${{all[RANDOM % ${{#all[@]}}]}}
              case $((RANDOM % 6)) in
                0|1) touch $a/.envrc ;;
                2|3) mkdir -p $a/$((RANDOM % 2))/$((RANDOM % 2)) ;;
                4) mv -T $a/0 $b/1 ;;
                5) rm -r $a/app; mkdir $a/app ;;
              esac
            done"#
        );
        lab.sh(&change);
        if seed % 13 == 12 {
            lab.stop_broker();
            lab.start_broker();
        }
        all_are_known(&lab, BROKER_AND_SCAN[usize::from(seed % 5 == 4)], &change);
    }
    assert!(lab.sh(SETTINGS).stdout.lines().count() > 10);
}

#[test]
fn a_start_looks_only_at_what_has_changed() {
    let lab = settled();
    assert_eq!(looks(&lab), 0);
    lab.sh("mkdir 399/app/new; echo x > 398/app/code").ok();
    assert!((1..20).contains(&looks(&lab)));
    lab.sh("mv 100 ~/out").ok();
    lab.run(&[], "true").ok();
    lab.mkdir("~/out/app/elsewhere");
    assert_eq!(looks(&lab), 0);
    lab.stop_broker();
    lab.start_broker();
    assert!(looks(&lab) >= 299);
    assert_eq!(looks(&lab), 0);
}

#[test]
fn a_start_that_is_killed_once_it_has_heard_of_a_change_loses_nothing() {
    let lab = settled();
    lab.write("399/app/.envrc", "mine");
    let folder = lab.path_str("399/app/.envrc");
    lab.sh(&format!(
        "strace -o ~/trace -P {folder} -e trace=%file -e inject=%file:signal=KILL stockade run true; echo $?"
    ))
    .stdout_is("137\n");
    all_are_known(&lab, &[], "the kill");
}

#[test]
fn a_mount_that_comes_or_goes_hides_none() {
    let lab = settled();
    lab.small_disk("399/app", "1M");
    lab.write("399/app/.envrc", "mine");
    all_are_known(&lab, &[], "mounting");
    lab.sh_as_root(&format!("umount -l {}", lab.path_str("399/app")))
        .ok();
    lab.write("399/app/under/.envrc", "mine");
    all_are_known(&lab, &[], "unmounting");
}

#[test]
fn a_folder_that_a_run_has_closed_or_disguised_hides_none() {
    let lab = settled();
    lab.sh(
        "mkdir 398/app; touch 398/app/.envrc; git init -q 399/app; cd 399/app; git config core.pager 'sh page.sh'; \
        mkdir logs; touch page.sh logs/.envrc .git/hooks/pre-commit",
    )
    .ok();
    lab.run(&[], "chmod 0 398/app 398").ok();
    lab.run(&[], "chmod 755 398 398/app; echo theirs > 398/app/.envrc")
        .stderr_has("put back your version");
    for path in ["logs/.envrc", "page.sh", ".git/hooks/pre-commit"] {
        lab.run(&[], "touch 399/app/{HEAD,commondir}; chmod 0 399/app 399")
            .ok();
        // A repository's config may hold a token, so this one is hidden until it is opened.
        let script = format!("chmod 755 399 399/app; echo theirs > 399/app/{path}");
        lab.run(&[], &script).fails().stderr_has("chmod u+rx");
        lab.sh("chmod 755 399 399/app").ok();
        lab.run(&[], &script).stderr_has("put back your version");
        assert_eq!(lab.read(format!("399/app/{path}")), "");
    }
}

#[test]
fn another_user_s_closed_folder_costs_nothing_and_is_searched_once_it_opens() {
    let lab = settled();
    let closed = lab.path_str("closed");
    lab.sh_as_root(&format!(
        "mkdir -m 700 {closed}; install -m 666 /dev/null {closed}/.envrc"
    ))
    .ok();
    lab.run(&[], "true").ok();
    assert_eq!(
        (summary(&lab)["settled"].as_bool(), looks(&lab)),
        (Some(true), 0)
    );
    lab.sh_as_root(&format!("chmod 755 {closed}")).ok();
    // There it could not be taken back.
    lab.run(&[], "echo theirs > closed/.envrc")
        .stderr_has("Read-only");
}

#[test]
fn a_baseline_from_a_backup_hides_none() {
    let lab = settled();
    let folder = lab.state().join("baseline");
    lab.sh(&format!("cp -a {} ~/backup", folder.display())).ok();
    lab.write("399/app/.envrc", "mine");
    lab.run(&[], "true").ok();
    lab.sh(&format!("cp -aT ~/backup {}", folder.display()))
        .ok();
    all_are_known(&lab, &[], "restoring");
}

#[test]
fn a_held_lock_delays_a_start_and_hides_none() {
    let lab = settled();
    lab.write("399/app/.envrc", "mine");
    let trees = lab.state().join("baseline/trees");
    let script = format!(
        "flock -o {}/* stockade run -c 'echo theirs > 399/app/.envrc'",
        trees.display()
    );
    lab.sh(&script).ok().stderr_has("put back");
    assert_eq!(lab.read("399/app/.envrc"), "mine");
}

#[test]
fn a_damaged_or_newer_baseline_is_made_again() {
    let lab = settled();
    let folder = lab.state().join("baseline");
    let damages = [
        "echo '{\"v\":2}' | tee trees/*",
        "truncate -s 30 trees/*",
        "rm -r objects",
        "find objects -type f -exec truncate -s 0 {} +",
    ];
    for damage in damages {
        lab.write("399/app/.envrc", damage);
        lab.sh(&format!("cd {} && {damage}", folder.display())).ok();
        all_are_known(&lab, &[], damage);
    }
}

#[test]
fn the_store_is_private_and_has_no_hidden_file_and_no_token() {
    let lab = Lab::with_own_broker();
    lab.write(".env", "API_KEY=planted-secret-one\n");
    lab.write("notes", "planted-control\n");
    lab.sh("git init -q nested; for r in . nested; do git -C $r remote add o https://u:planted-secret-two@ok.test/r; git -C $r config http.extraHeader 'Authorization: planted-secret-three'; done").ok();
    lab.run(&[], "rm -rf notes nested")
        .fails()
        .stderr_has("hold secrets")
        .stderr_has("nested/.git/config");
    let baseline = lab.state().join("baseline");
    lab.sh(&format!(
        "grep -rhoa 'planted-[a-z-]*' {}",
        lab.state().display()
    ))
    .stdout_is("planted-control\n");
    lab.sh(&format!(
        "find {} -maxdepth 1 -perm /077",
        baseline.display()
    ))
    .stdout_is("");
    stockade(&lab, &["undo"]).ok();
    lab.sh("git -C nested remote get-url o")
        .stdout_is("https://u:planted-secret-two@ok.test/r\n");
}

#[test]
fn a_full_disk_is_an_error_before_the_command_starts() {
    let lab = Lab::with_own_broker();
    lab.set_env(
        "STOCKADE_STATE",
        lab.small_disk("~/disk", "2m").join("state"),
    );
    lab.sh("head -c 3M /dev/urandom > data").ok();
    lab.run(&[], "touch ran")
        .refused("no room")
        .stderr_has("STOCKADE_STATE");
    assert!(!lab.exists("ran"));
    lab.sh("rm data").ok();
    lab.run(&[], "touch ran").ok();
}

#[test]
fn pruning_drops_what_nothing_needs_and_then_the_oldest() {
    let lab = Lab::with_own_broker();
    let is_stored = |text: &str| {
        let objects = lab.state().join("baseline/objects");
        lab.sh(&format!("grep -rqx {text} {}", objects.display()))
            .code
            == 0
    };
    for text in ["replaced-on-the-host", "removed-by-a-run"] {
        lab.write("notes", text);
        lab.run(&[], "true").ok();
    }
    lab.run(&[], "rm notes").ok();
    lab.sh("cp -r . ~/copy").ok();
    lab.sandbox(&[], "true").cwd("~/copy").output().ok();
    lab.sh("rm -rf ~/copy").ok();
    stockade(&lab, &["prune"]).ok();
    assert_eq!(stored(&lab, "baseline/trees"), 1);
    assert!(!is_stored("replaced-on-the-host") && is_stored("removed-by-a-run"));

    let run = crate::paused(&lab, &[], "", "rm README.md");
    stockade(&lab, &["prune", "--max-size", "0"]).ok();
    assert!(!is_stored("removed-by-a-run"));
    crate::resume(run).ok();
    stockade(&lab, &["undo"]).ok();
    assert!(lab.exists("README.md"));
}

#[test]
fn a_long_folder_is_not_listed_at_each_start() {
    let lab = Lab::with_own_broker();
    lab.sh("seq 20000 | xargs touch; touch .envrc").ok();
    let bytes_listed = |mode: &str| {
        let script = format!(
            "strace -e trace=getdents64 -o ~/trace stockade run --workspace {mode} true && \
            awk '/^getdents/ {{ sum += $NF }} END {{ print sum }}' ~/trace"
        );
        lab.sh(&script).ok().stdout.trim().parse::<usize>().unwrap()
    };
    let first = bytes_listed("live");
    for mode in ["live", "staged"] {
        let later = bytes_listed(mode);
        assert!(later * 4 < first, "{mode}: {later} of {first}");
    }
}
