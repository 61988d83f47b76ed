//! What a sandbox itself costs: starting one, running programs in it, and keeping it idle.

use std::fs;
use std::time::Duration;

use stockade_tests::{Cmd, Lab, children, json};

use super::peers::BUBBLEWRAP;
use super::{Bench, Case, time};

pub const CASES: &[Case] = &[
    Case {
        name: "start",
        needs: &[],
        run: start,
    },
    Case {
        name: "task-exec",
        needs: &[],
        run: task_exec,
    },
    Case {
        name: "grant",
        needs: &[],
        run: grant,
    },
    Case {
        name: "root-start",
        needs: &[],
        run: root_start,
    },
    Case {
        name: "execs",
        needs: &[],
        run: execs,
    },
    Case {
        name: "audit-files",
        needs: &["everyday"],
        run: audit_files,
    },
    Case {
        name: "idle-memory",
        needs: &[],
        run: idle_memory,
    },
];

/// Agents pause between commands, and some kernel paths are slow only after a pause.
pub const PAUSE: Duration = Duration::from_millis(150);

pub fn bubblewrap<'lab>(lab: &'lab Lab, command: &[&str]) -> Cmd<'lab> {
    let mut words = BUBBLEWRAP.split(' ');
    let program = crate::program::find(words.next().unwrap()).expect("bubblewrap");
    lab.command(program).args(words).args(command)
}

fn start(bench: &Bench) {
    let lab = Lab::new();
    let run = |options: &[&str]| time(lab.stockade(&["run"]).args(options).args(["--", "true"]));
    // An agent's own start would hide ours.
    lab.add_program("/bin/true", "claude");
    bench
        .compare("run -- true")
        .with("bubblewrap", || time(bubblewrap(&lab, &["true"])))
        .with("stockade", || run(&[]))
        .at_most(1.25)
        .with("stockade --allow-host", || {
            run(&["--allow-host", "ok.test"])
        })
        .with("stockade --rootless", || run(&["--rootless"]))
        .with("stockade up", || {
            let took = time(lab.stockade(&["up", "bench"]));
            lab.stockade(&["down", "bench"]).output().ok();
            took
        })
        .with("stockade shell", || {
            // A shell's sandbox is its caller's, so each needs a new caller.
            time(
                lab.command("sh")
                    .args(["-c", "stockade shell -c true; exit"]),
            )
        })
        .with("stockade agent", || {
            let agent = lab.stockade(&["agent", "claude"]);
            time(agent.env("ANTHROPIC_API_KEY", "sk-ant-planted"))
        })
        .with_peers(&lab, &["true"])
        .rounds(61)
        .pause(PAUSE)
        .run();
}

fn task_exec(bench: &Bench) {
    let lab = Lab::new();
    lab.stockade(&["up", "bench"]).output().ok();
    bench
        .compare("exec TASK -- true")
        .with("bubblewrap", || time(bubblewrap(&lab, &["true"])))
        .with("stockade", || {
            time(lab.stockade(&["exec", "bench", "--", "true"]))
        })
        .at_most(0.6)
        .rounds(61)
        .pause(PAUSE)
        .run();
    lab.stockade(&["down", "bench"]).output().ok();
}

/// The command returns once both locks have the rule.
fn grant(bench: &Bench) {
    let lab = Lab::new();
    let _server = lab.http("ok.test", 80, |_| stockade_tests::Response::ok("here"));
    lab.stockade(&["up", "bench"]).output().ok();
    let change = |verb| time(lab.stockade(&[verb, "--allow-host", "ok.test"]));
    bench
        .compare("grant --allow-host")
        .with("bubblewrap", || time(bubblewrap(&lab, &["true"])))
        .with("stockade", || {
            let took = change("grant");
            time(lab.stockade(&["exec", "bench", "--", "curl", "-sSf", "ok.test"]));
            change("revoke");
            took
        })
        .rounds(31)
        .pause(PAUSE)
        .run();
    lab.stockade(&["down", "bench"]).output().ok();
}

fn root_start(bench: &Bench) {
    let lab = Lab::as_root();
    bench
        .compare("run -- true, as root with no broker")
        .with("bubblewrap", || time(bubblewrap(&lab, &["true"])))
        .with("stockade", || time(lab.stockade(&["run", "--", "true"])))
        .at_most(15.0)
        .rounds(31)
        .pause(PAUSE)
        .run();
}

fn execs(bench: &Bench) {
    let lab = Lab::new();
    let count = bench.size(2000);
    let script = format!("i=0; while [ $i -lt {count} ]; do /bin/true; i=$((i + 1)); done");
    let command = ["sh", "-c", &script];
    bench
        .compare(&format!("{count} execs, each logged, start-up included"))
        .with("no sandbox", || time(lab.command("sh").args(&command[1..])))
        .with("stockade", || {
            time(lab.stockade(&["run", "--"]).args(command))
        })
        .at_most(1.10)
        .with("bubblewrap", || time(bubblewrap(&lab, &command)))
        .with_peers(&lab, &command)
        .rounds(15)
        .run();
    assert_eq!(
        lab.log()
            .all(json!({"kind": "exec", "argv": ["/bin/true"], "sha256_missing": null}))
            .len(),
        count
    );
}

fn audit_files(bench: &Bench) {
    let lab = Lab::new();
    let parts = bench.size(60);
    for part in 0..parts {
        let includes = ["stdio", "stdlib", "string", "pthread", "sys/socket"];
        let includes = includes
            .map(|name| format!("#include <{name}.h>\n"))
            .concat();
        lab.write(
            format!("part{part}.c"),
            format!(
                "{includes}int part{part}(char *text) {{ return printf(\"%zu\", strlen(text)); }}\n"
            ),
        );
        lab.write(
            format!("test/part{part}.test.js"),
            format!("require('node:test')('reads', () => require('node:fs').readFileSync('part{part}.c'));\n"),
        );
    }
    lab.write(
        "Makefile",
        "CFLAGS = -O2\nparts.a: $(patsubst %.c,%.o,$(wildcard *.c))\n\tar rc $@ $^\n",
    );
    lab.write(".gitignore", "*.o\n*.a\n");
    lab.commit("Add the parts");
    for (what, script, read) in [
        ("a build of C files", "make -Bsj2", "part0.c"),
        (
            "a test suite, a node process each",
            "node --test",
            "test/part0.test.js",
        ),
    ] {
        bench
            .compare(&format!("{what}: {parts}"))
            .with("stockade", || time(lab.sandbox(&[], script)))
            .with("stockade --audit-files", || {
                time(lab.sandbox(&["--audit-files"], script))
            })
            .at_most(1.15)
            .with("no sandbox", || {
                time(lab.command("bash").args(["-c", script]))
            })
            .rounds(9)
            .run();
        lab.run(&["--audit-files"], script).ok();
        lab.log()
            .has(json!({"kind": "access", "path": lab.path(read)}));
    }
}

/// Pages of the binary are shared, so a lone run pays for more of them than one among many.
fn idle_memory(bench: &Bench) {
    let lab = Lab::with_own_broker();
    let broker_alone = proportional_memory(lab.broker_pid());
    bench.figure("the broker, with no run (PSS)", broker_alone, "MiB", None);
    let mut runs = Vec::new();
    for count in [1, 10] {
        while runs.len() < count {
            runs.push(lab.sandbox(&[], "echo ready; exec cat").spawn());
            runs.last().unwrap().wait_for_stdout("ready");
        }
        std::thread::sleep(Duration::from_secs(1));
        let ours: f64 = runs.iter().map(|run| our_memory(run.pid())).sum();
        let in_broker = (proportional_memory(lab.broker_pid()) - broker_alone).max(0.0);
        let label = format!("our processes per idle run, {count} running (PSS)");
        bench.figure(&label, (ours + in_broker) / count as f64, "MiB", None);
    }
    for run in runs {
        run.wait().ok();
    }
}

/// The memory of a process and its descendants, less the sandboxed `cat`.
fn our_memory(pid: u32) -> f64 {
    let name = fs::read_to_string(format!("/proc/{pid}/comm")).expect("a process's name");
    if ["cat", "bash"].contains(&name.trim()) {
        return 0.0;
    }
    let below: f64 = children(pid).into_iter().map(our_memory).sum();
    proportional_memory(pid) + below
}

fn proportional_memory(pid: u32) -> f64 {
    stockade_tests::memory_mib(pid, "smaps_rollup", "Pss")
}
