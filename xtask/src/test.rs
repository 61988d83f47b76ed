//! `cargo xtask test`: every test, against freshly built binaries.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use stockade_tests::repository;

use crate::program::{Run, find, is_root, sudo_arguments};
use crate::{cargo, needs};

const WHOLE: [&str; 3] = ["--workspace", "--locked", "--no-fail-fast"];

pub fn run(args: &[String]) -> Result<()> {
    needs::install(&["build"])?;
    // Downloads leave the processors idle.
    let installing = std::thread::spawn(|| needs::install(&needs::of_tests()?));
    let built = build();
    installing.join().expect("the installer has no panics")?;
    built?;
    // `cargo test` takes one area at a time, and leaves the processors idle at the end of each.
    let is_pooled = args.is_empty() && find("cargo-nextest").is_some();
    let wrapper = if is_root() { with_broker()? } else { vec![] };
    let mut test = cargo::command_under(&wrapper, if is_pooled { "nextest" } else { "test" });
    if is_pooled {
        // More than there are processors, since tests often wait.
        let threads = std::thread::available_parallelism()?.get() + 2;
        test.args(["run", &format!("--test-threads={threads}")]);
    }
    test.args(WHOLE);
    if !is_root() {
        eprintln!("xtask: the tests make namespaces and load eBPF, so they run under sudo");
        let runner = [&["sudo".to_owned()][..], &sudo_arguments()].concat();
        let runner = serde_json::to_string(&runner)?;
        test.args(["--config", &format!("target.'cfg(all())'.runner={runner}")]);
    }
    test.args(args);
    if !args.iter().any(|arg| arg == "--") {
        test.arg("--");
    }
    let skipped = needs::impossible_tests()?;
    let status = test
        .args(skipped.iter().flat_map(|name| ["--skip", name]))
        .status()?;
    for name in skipped {
        eprintln!(
            "xtask: SKIPPED {name}: its programs come from conda-forge, which takes micromamba"
        );
    }
    if is_pooled {
        cargo::command("test").args(WHOLE).arg("--doc").run()?;
    }
    ensure!(status.success(), "tests failed");
    Ok(())
}

/// What to put before a command, so that its labs share one broker.
fn with_broker() -> Result<Vec<PathBuf>> {
    let binaries = match std::env::var_os(cargo::BINARIES) {
        Some(folder) => std::path::absolute(folder)?,
        None => cargo::target_folder()?.join("debug"),
    };
    let script = repository().join("xtask/guest/with-broker");
    Ok(vec![script, binaries.join("stockade-broker")])
}

/// Builds the binaries and the tests with one set of features, so that nothing is compiled twice.
pub fn build() -> Result<()> {
    cargo::command("build")
        .args(["--workspace", "--all-targets", "--locked", "--profile=test"])
        .run()
}
