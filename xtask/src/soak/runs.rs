//! Many sandboxes.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use stockade_tests::{Lab, Response};

use super::Options;
use super::holdings::Holdings;

const NETWORK: &[&str] = &["--allow-host", "ok.test"];

pub fn at_once(options: &Options) {
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
    setrlimit(Resource::RLIMIT_NOFILE, most, most).unwrap();
    let lab = Lab::with_own_broker();
    let _server = lab.http("ok.test", 80, |_| Response::ok("served"));
    let before = Holdings::at_rest(&lab);

    let start = |_| {
        lab.sandbox(NETWORK, "echo ready; read; curl -sS ok.test")
            .spawn()
    };
    let runs: Vec<_> = (0..options.size(200)).map(start).collect();
    runs.iter().for_each(|run| run.wait_for_stdout("ready"));
    for run in runs {
        run.wait().ok().stdout_has("served");
    }
    before.assert_restored(&lab);
}

pub fn in_a_row(options: &Options) {
    let lab = Lab::with_own_broker();
    let before = Holdings::at_rest(&lab);
    for number in 0..options.size(5000) {
        let rules = if number % 2 == 0 { NETWORK } else { &[] };
        lab.stockade(&["run"])
            .args(rules)
            .args(["--", "true"])
            .output()
            .ok()
            .stderr_is("");
    }
    before.assert_restored(&lab);
    lab.sh("ls -A /tmp").stdout_is("");
}
