//! The guests' disk and kernels, made once from Debian's packages.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use stockade_tests::TOOLS;

use crate::needs::{self, Archive};
use crate::program::{Run, as_root};

const SUITE: &str = "bookworm";

/// The cloud kernels have NVMe and ext4 built in, so they boot with no initramfs.
const KERNELS: [&str; 2] = ["linux-image-cloud-amd64", "linux-image-6.12-cloud-amd64"];

const SYSTEM: [&str; 7] = [
    "dbus",
    "kmod",
    "libpam-systemd",
    "login",
    "mount",
    "sudo",
    "systemd",
];

pub struct Image {
    folder: PathBuf,
}

impl Image {
    pub fn prepare() -> Result<Self> {
        let mut packages = [needs::packages("lab")?, needs::packages(super::CORE)?].concat();
        packages.extend(SYSTEM.map(String::from));
        packages.sort();
        packages.dedup();
        let (packages, image) = (
            packages.join(","),
            Self {
                folder: Path::new(TOOLS).join("vm"),
            },
        );
        // CI makes the disk in the background, and may come to need it before that is done.
        let folder = fs::File::open(&image.folder).context("vm-test needs Debian 12")?;
        folder.lock()?;
        let stamp = image.folder.join("image.installed");
        if !fs::read_to_string(&stamp).is_ok_and(|done| done == packages) {
            eprintln!(
                "xtask: making a guest's disk in {}: {packages}",
                image.folder.display()
            );
            let _ = fs::remove_file(&stamp);
            image.build(&packages)?;
            fs::write(stamp, packages)?;
        }
        Ok(image)
    }

    pub fn disk(&self) -> PathBuf {
        self.folder.join("disk.ext4")
    }

    /// The kernel of a series, such as `6.1`.
    pub fn kernel(&self, series: &str) -> Result<PathBuf> {
        let prefix = format!("vmlinuz-{series}.");
        let mut files = fs::read_dir(self.folder.join("kernels/boot"))?.flatten();
        let kernel = files.find(|file| file.file_name().to_string_lossy().starts_with(&prefix));
        Ok(kernel
            .with_context(|| format!("no Linux {series} was downloaded"))?
            .path())
    }

    fn build(&self, packages: &str) -> Result<()> {
        let (tree, kernels) = (self.folder.join("tree"), self.folder.join("kernels"));
        let remove = || {
            as_root("rm")
                .args(["-rf", "--one-file-system"])
                .arg(&tree)
                .run()
        };
        remove()?;
        let _ = fs::remove_dir_all(&kernels);
        let archive = Archive::open(&[])?;
        let depends = archive.apt("apt-cache").arg("depends").args(KERNELS).read();
        let depends = depends.context("vm-test needs Debian 12's package sources")?;
        let names = depends
            .lines()
            .filter_map(|line| line.trim().strip_prefix("Depends: "));
        archive.unpack(&names.collect::<Vec<_>>(), &kernels)?;

        // Its mounts stay in a namespace, and so cannot outlive an interrupted build.
        let mut bootstrap = as_root("unshare");
        bootstrap.args(["--mount", "mmdebstrap", "--quiet", "--variant=essential"]);
        bootstrap.args([
            "--aptopt=Acquire::Retries 5",
            "--dpkgopt=path-exclude=/usr/share/doc/*",
        ]);
        bootstrap
            .args(["--include", packages, SUITE])
            .arg(&tree)
            .args(sources(&archive)?)
            .run()?;

        for modules in ["lib/modules", "usr/lib/modules"].map(|path| kernels.join(path)) {
            for release in fs::read_dir(modules).into_iter().flatten().flatten() {
                let target = tree.join("usr/lib/modules");
                as_root("mkdir").arg("-p").arg(&target).run()?;
                as_root("mv").arg(release.path()).arg(target).run()?;
                as_root("depmod")
                    .arg("-b")
                    .arg(&tree)
                    .arg(release.file_name())
                    .run()?;
            }
        }
        fs::File::create(self.disk())?.set_len(8 << 30)?;
        let mut format = as_root("mkfs.ext4");
        format
            .args(["-qF", "-O", "^has_journal", "-d"])
            .arg(&tree)
            .arg(self.disk())
            .run()?;
        remove()
    }
}

/// This machine's Debian sources, so that the guest's libraries are those we linked against.
fn sources(archive: &Archive) -> Result<Vec<String>> {
    let mut list = archive.apt("apt-get");
    list.args([
        "indextargets",
        "--format=deb $(REPO_URI) $(RELEASE) main",
        "Origin: Debian",
    ]);
    let lines = list
        .args(["Identifier: Packages", "Component: main"])
        .read()?;
    Ok(lines.lines().map(str::to_owned).collect())
}
