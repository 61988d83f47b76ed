//! `cargo xtask vm-test`: other kernels, and real systemd, in virtual machines.

mod image;
mod qemu;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use stockade_tests::repository;

use crate::program::Run;
use crate::{cargo, dist, needs};

/// The black-box tests that run on every kernel.
const CORE: &str = "sandbox";
/// Loads that take too long under emulation. They run there only if arguments are given.
const HEAVY: [&str; 7] = [
    "a_hundred_runs",
    "a_stopped_reader",
    "for_the_budget",
    "lost_events",
    "no_exec_is_missed",
    "share_a_budget",
    "three_thousand",
];

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Guest {
    /// The core tests on Linux 6.1
    #[value(name = "6.1")]
    Linux61,
    /// The core tests on Linux 6.12
    #[value(name = "6.12")]
    Linux612,
    /// Set-up, the package and limits under systemd, on Linux 6.1
    Systemd,
}

impl Guest {
    /// The code that only this guest tests, as git's pathspecs. The oldest kernel tests it all.
    fn code(self) -> Option<&'static str> {
        match self {
            Self::Linux61 => None,
            Self::Linux612 => Some(
                "ebpf profiles/seccomp runner/broker runner/protocol runner/sandbox runner/seccomp \
                 runner/supervisor runner/sys tests/src tests/tests/sandbox",
            ),
            Self::Systemd => Some(
                "ebpf packaging profiles/seccomp runner/broker runner/cli/src/commands/host \
                 runner/host runner/stockade xtask/src/dist",
            ),
        }
    }

    /// If git cannot tell, it has.
    fn has_changed(self, since: &str) -> bool {
        self.code().is_none_or(|code| {
            let mut git = Command::new("git");
            git.current_dir(repository());
            git.args([
                "diff",
                "--quiet",
                since,
                "--",
                "Cargo.lock",
                "xtask/guest",
                "xtask/src/vm",
            ]);
            !git.args(code.split(' '))
                .status()
                .is_ok_and(|status| status.success())
        })
    }
}

#[derive(clap::Args)]
pub struct Options {
    /// Leave out `6.12` and `systemd` if the code that they test is as in this commit
    #[arg(long, value_name = "COMMIT")]
    since: Option<String>,
    /// Only make the guests' disk
    #[arg(long)]
    prepare: bool,
    /// The guests to boot
    #[arg(default_values = ["systemd", "6.1", "6.12"])]
    guests: Vec<Guest>,
    /// Arguments for the core tests, such as a test's name
    #[arg(last = true)]
    args: Vec<String>,
}

pub fn run(options: &Options) -> Result<()> {
    ensure!(
        cfg!(target_arch = "x86_64"),
        "vm-test needs an x86-64 Debian 12 host"
    );
    needs::install(&["build", "vm"])?;
    let image = image::Image::prepare()?;
    if options.prepare {
        return Ok(());
    }
    let binaries = cargo::binaries()?;
    let mut failed = Vec::new();
    for &guest in &options.guests {
        if let Some(since) = options
            .since
            .as_ref()
            .filter(|since| !guest.has_changed(since))
        {
            eprintln!("xtask: SKIPPED {guest:?}: its code has not changed since {since}");
            continue;
        }
        let payload = tempfile::tempdir()?;
        fill(payload.path(), guest, &binaries, &options.args)?;
        let kernel = image.kernel(if guest == Guest::Linux612 {
            "6.12"
        } else {
            "6.1"
        })?;
        eprintln!("xtask: booting {guest:?} on {}", kernel.display());
        if let Err(error) = qemu::boot(&kernel, &image.disk(), payload.path()) {
            failed.push(format!("{guest:?}: {error:#}"));
        }
    }
    ensure!(failed.is_empty(), "{}", failed.join("\n"));
    Ok(())
}

/// Gathers what the guest finds in /payload.
fn fill(payload: &Path, guest: Guest, binaries: &Path, args: &[String]) -> Result<()> {
    Command::new("cp")
        .arg("-rT")
        .arg(repository().join("xtask/guest"))
        .arg(payload)
        .run()?;
    for program in ["stockade", "stockade-broker"] {
        fs::copy(binaries.join(program), payload.join(program))?;
    }
    if guest == Guest::Systemd {
        fs::copy(
            dist::debian_package(binaries)?,
            payload.join("stockade.deb"),
        )?;
        return Ok(());
    }
    fs::copy(cargo::build_tests(CORE)?, payload.join("core-tests"))?;
    let skips = HEAVY.map(|name| format!("--skip={name}"));
    fs::write(
        payload.join("arguments"),
        if args.is_empty() { &skips } else { args }.join("\0"),
    )?;
    // Tests read their scripts and samples from the checkout, by the path that it has here.
    let mut tar = Command::new("tar");
    tar.arg("-cPf").arg(payload.join("checkout.tar"));
    tar.args(["tests", "profiles"].map(|folder| repository().join(folder)))
        .run()
}
