//! `cargo xtask bench`: each case beside its baseline, in the same run.

mod changes;
mod compare;
mod gate;
mod growth;
mod peers;
mod record;
mod registry;
mod release;
mod report;
mod review;
mod sandbox;
mod sdk;
mod work;

use anyhow::{Result, ensure};

pub use compare::time;
pub use report::{Bench, Target};

use crate::{cargo, needs};

/// A benchmark. It makes its own lab, and panics if what it measures does not work.
pub struct Case {
    pub name: &'static str,
    /// Files in `xtask/needs` to install first.
    pub needs: &'static [&'static str],
    pub run: fn(&Bench),
}

const AREAS: [&[Case]; 10] = [
    sandbox::CASES,
    work::CASES,
    gate::CASES,
    registry::CASES,
    record::CASES,
    changes::CASES,
    release::CASES,
    review::CASES,
    sdk::CASES,
    growth::CASES,
];

#[derive(clap::Args)]
pub struct Options {
    /// Run only the cases whose names begin with one of these
    cases: Vec<String>,
    /// Name the cases, and run none
    #[arg(long)]
    list: bool,
    /// Only check that the cases work, with one round and small inputs
    #[arg(long)]
    quick: bool,
}

pub fn run(options: &Options) -> Result<()> {
    let all = || AREAS.into_iter().flatten();
    for name in &options.cases {
        let known = all().any(|case| case.name.starts_with(name));
        ensure!(
            known,
            "no case is called {name}: see `cargo xtask bench --list`"
        );
    }
    let wanted = |case: &&Case| {
        options.cases.is_empty() || options.cases.iter().any(|name| case.name.starts_with(name))
    };
    let cases: Vec<_> = all().filter(wanted).collect();
    if options.list {
        cases.iter().for_each(|case| println!("{}", case.name));
        return Ok(());
    }
    let mut areas = vec!["lab", "bench"];
    areas.extend(cases.iter().flat_map(|case| case.needs));
    needs::install(&areas)?;
    cargo::become_driver()?;

    let bench = Bench::start(options.quick);
    let mut failed = Vec::new();
    for case in cases {
        println!("\n[{}]", case.name);
        // A thread each: a lab takes over its thread, and a panic should end one case only.
        if std::thread::scope(|scope| scope.spawn(|| (case.run)(&bench)).join()).is_err() {
            failed.push(case.name);
        }
    }
    bench.finish();
    ensure!(
        failed.is_empty(),
        "these cases broke: {}",
        failed.join(", ")
    );
    Ok(())
}
