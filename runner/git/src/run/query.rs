//! Short questions to git.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;

use super::{Change, Git, Result, fields, succeeded, words};

impl Git {
    /// The commit that `name` stands for, if any.
    pub fn commit_id(&self, name: &str) -> Result<Option<String>> {
        Ok(self
            .query([
                "rev-parse",
                "--quiet",
                "--verify",
                "--end-of-options",
                &format!("{name}^{{commit}}"),
            ])?
            .pop())
    }

    /// The best common ancestors of all of `commits`.
    pub fn merge_bases<'a>(
        &self,
        commits: impl IntoIterator<Item = &'a str>,
    ) -> Result<Vec<String>> {
        self.query(
            ["merge-base", "--all", "--octopus"]
                .into_iter()
                .chain(commits),
        )
    }

    /// For commands that exit with 1 when there is no answer.
    fn query<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Result<Vec<String>> {
        let args: Vec<_> = args.into_iter().collect();
        let output = self.command(&args).output(&[])?;
        match output.status.code() {
            Some(1) => Ok(Vec::new()),
            _ => Ok(words(&succeeded(args[0], output)?)),
        }
    }

    /// The changes that the index holds against `head`.
    pub fn staged(&self, head: Option<&str>, index: Option<&OsStr>) -> Result<Vec<Change>> {
        let tree = match head {
            Some(head) => head.to_owned(),
            None => self
                .words(["hash-object", "-t", "tree", "/dev/null"], "")?
                .concat(),
        };
        let options = "diff-index --cached --raw -z --no-abbrev --no-renames";
        let mut command = self.command(options.split(' ')).args([&tree, "--"]);
        if let Some(index) = index {
            command = command
                .env("GIT_INDEX_FILE", index)
                .reading(&self.dir.join(index));
        }
        Ok(Change::parse_raw(&command.run(&[])?))
    }

    /// A setting as the user's own git sees it, with `~` expanded.
    pub fn setting(&self, key: &str) -> Result<Option<OsString>> {
        let query = ["config", "-z", "--type=path", "--get", key];
        let output = self.local("config").args(query).output(&[])?;
        Ok(fields(&output.stdout)
            .next()
            .map(|value| OsStr::from_bytes(value).into()))
    }
}
