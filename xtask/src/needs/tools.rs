//! Packages that go into a folder of their area's own, where versions cannot clash.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use nix::sys::stat::{Mode, umask};
use stockade_tests::TOOLS;

use super::Needs;
use crate::program::{Run, as_root, find};

const UV: &str = "uv";

type Installer = fn(&Path, &[String]) -> Result<()>;

pub(super) fn install(area: &str, needs: &Needs) -> Result<()> {
    let kinds: [(_, _, Installer); 4] = [
        ("dpkg-deb", &needs.unpack, super::unpack::install),
        ("conda", &needs.conda, conda),
        ("pip", &needs.pip, pip),
        ("npm", &needs.npm, npm),
    ];
    let folder = Path::new(TOOLS).join(area);
    for (kind, packages, installer) in kinds {
        let (stamp, list) = (folder.join(format!("{kind}.installed")), packages.join(" "));
        let possible = match kind {
            "dpkg-deb" => find("apt-get").is_some(),
            "conda" => find("micromamba").is_some(),
            _ => true,
        };
        if packages.is_empty()
            || !possible
            || fs::read_to_string(&stamp).is_ok_and(|done| done == list)
        {
            continue;
        }
        eprintln!(
            "xtask: installing with {kind}, into {}: {list}",
            folder.display()
        );
        // The lab's users must be able to read all of it.
        let before = umask(Mode::from_bits_truncate(0o022));
        let owner = format!("--owner={}", nix::unistd::geteuid());
        as_root("install")
            .args(["-d", "--mode=755", &owner])
            .arg(&folder)
            .run()?;
        let _ = fs::remove_file(&stamp);
        installer(&folder, packages)?;
        fs::write(stamp, list)?;
        umask(before);
    }
    Ok(())
}

/// Installs with uv, which takes less than half of pip's time. Pip installs uv.
fn pip(folder: &Path, packages: &[String]) -> Result<()> {
    let venv = folder.join("venv");
    // The system's Python: one under a home folder would be out of the lab users' reach.
    Command::new("/usr/bin/python3")
        .args(["-m", "venv", "--clear"])
        .arg(&venv)
        .run()?;
    if folder.ends_with(UV) {
        let mut pip = Command::new(venv.join("bin/pip"));
        return pip
            .args(["install", "--quiet"])
            .args(packages)
            .run_with_retries();
    }
    super::install(&[UV])?;
    Command::new(Path::new(TOOLS).join(UV).join("venv/bin/uv"))
        .args(["pip", "install", "--quiet", "--no-cache", "--system-certs"])
        // The lab's users could not store the bytecode, and would compile it in every test.
        .args(["--compile-bytecode", "--python"])
        .arg(venv.join("bin/python"))
        .args(packages)
        .run_with_retries()
}

fn npm(folder: &Path, packages: &[String]) -> Result<()> {
    fs::write(folder.join("package.json"), r#"{"private": true}"#)?;
    let mut npm = Command::new("npm");
    npm.current_dir(folder)
        .args(["install", "--no-audit", "--no-fund", "--loglevel=error"]);
    npm.args(packages).run_with_retries()
}

fn conda(folder: &Path, packages: &[String]) -> Result<()> {
    let mut micromamba = Command::new("micromamba");
    micromamba.args([
        "create",
        "--yes",
        "--quiet",
        "--channel=conda-forge",
        "--prefix",
    ]);
    micromamba
        .arg(folder.join("conda"))
        .args(packages)
        .run_with_retries()
}
