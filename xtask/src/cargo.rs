//! Building the workspace.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use stockade_tests::repository;

use crate::needs;
use crate::program::{Run, as_root, is_root};

/// Names a folder of binaries that are already built, for the lab to use.
pub const BINARIES: &str = "STOCKADE_TEST_BIN";

/// `cargo SUBCOMMAND`, in the repository.
pub fn command(subcommand: &str) -> Command {
    command_under(&[], subcommand)
}

/// The same, as the last arguments of another program.
pub fn command_under(wrapper: &[PathBuf], subcommand: &str) -> Command {
    let program = std::env::var_os("CARGO").unwrap_or("cargo".into());
    let words = [wrapper, &[program.into()]].concat();
    let mut cargo = Command::new(&words[0]);
    cargo.args(&words[1..]);
    // `cargo run` set these for xtask. Some build scripts watch them, and would run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(repository()).arg(subcommand);
    cargo
}

pub fn target_folder() -> Result<PathBuf> {
    let metadata = command("metadata")
        .args(["--no-deps", "--format-version=1"])
        .read()?;
    let metadata: serde_json::Value = serde_json::from_str(&metadata)?;
    Ok(metadata["target_directory"]
        .as_str()
        .context("cargo names no target folder")?
        .into())
}

/// Builds the release binaries and returns their folder.
pub fn build_release() -> Result<PathBuf> {
    needs::install(&["build"])?;
    command("build").args(["--release", "--locked"]).run()?;
    Ok(target_folder()?.join("release"))
}

/// The folder that [`BINARIES`] names, else that of freshly built release binaries.
pub fn binaries() -> Result<PathBuf> {
    match std::env::var_os(BINARIES) {
        Some(folder) => Ok(std::path::absolute(folder)?),
        None => build_release(),
    }
}

/// Builds one area's black-box tests and returns their program.
pub fn build_tests(area: &str) -> Result<PathBuf> {
    let mut test = command("test");
    test.args([
        "--workspace",
        "--locked",
        "--no-run",
        "--message-format=json-render-diagnostics",
    ]);
    let messages = test.args(["--test", area]).read()?;
    let mut messages = messages
        .lines()
        .filter_map(|line| serde_json::from_str(line).ok());
    let built = messages.find(|message: &serde_json::Value| {
        message["target"]["name"] == area && message["executable"].is_string()
    });
    Ok(built.context("cargo built no test program")?["executable"]
        .as_str()
        .unwrap_or_default()
        .into())
}

/// Makes this task fit to drive a lab: optimised, root, and pointed at the release binaries.
/// It builds them and starts the task over, unless [`BINARIES`] is set already.
pub fn become_driver() -> Result<()> {
    let mut driver = if std::env::var_os(BINARIES).is_none() {
        let binaries = build_release()?;
        command("build")
            .args(["--locked", "--package=xtask", "--profile=driver"])
            .run()?;
        let mut driver = as_root(target_folder()?.join("driver/xtask"));
        driver.env(BINARIES, binaries);
        driver
    } else if is_root() {
        return Ok(());
    } else {
        as_root(std::env::current_exe()?)
    };
    Err(driver.args(std::env::args_os().skip(1)).exec()).context("cannot start the driver")
}
