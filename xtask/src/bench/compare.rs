//! Timing contenders in turn, so that a change in the machine's load falls on all alike.

use std::io::Read;
use std::process::Stdio;
use std::time::{Duration, Instant};

use stockade_tests::Cmd;

use super::{Bench, Target};

/// How long a command takes from start to exit. It must succeed; its output is dropped.
#[track_caller]
pub fn time(command: Cmd) -> Duration {
    let mut command = command.into_std();
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut errors = String::new();
    let start = Instant::now();
    let mut child = command.spawn().expect("start a command");
    let _ = child.stderr.take().unwrap().read_to_string(&mut errors);
    let status = child.wait().expect("wait for a command");
    let took = start.elapsed();
    let program = command.get_program().display();
    assert!(status.success(), "{program} failed: {status}\n{errors}");
    took
}

struct Contender<'a> {
    name: String,
    target: Option<Target>,
    /// Does the work once and returns the time that counts, so it may prepare and check.
    measure: Box<dyn FnMut() -> Duration + 'a>,
    samples: Vec<Duration>,
}

#[must_use = "a comparison does nothing until `run`"]
pub struct Comparison<'a> {
    bench: &'a Bench,
    title: String,
    contenders: Vec<Contender<'a>>,
    rounds: usize,
    pause: Duration,
    most_added: Option<f64>,
}

impl Bench {
    /// Starts a comparison. Its first contender is the baseline of every ratio.
    pub fn compare(&self, title: &str) -> Comparison<'_> {
        Comparison {
            bench: self,
            title: title.to_owned(),
            contenders: Vec::new(),
            rounds: 9,
            pause: Duration::ZERO,
            most_added: None,
        }
    }
}

impl<'a> Comparison<'a> {
    pub fn with(mut self, name: &str, measure: impl FnMut() -> Duration + 'a) -> Self {
        self.contenders.push(Contender {
            name: name.to_owned(),
            target: None,
            measure: Box::new(measure),
            samples: Vec::new(),
        });
        self
    }

    /// The greatest ratio that the last contender may have.
    pub fn at_most(mut self, ratio: f64) -> Self {
        self.contenders.last_mut().expect("a contender").target = Some(Target::AtMost(ratio));
        self
    }

    /// How many milliseconds the last contender may take longer than the first.
    pub fn adding_at_most(mut self, milliseconds: f64) -> Self {
        self.most_added = Some(milliseconds);
        self
    }

    pub fn rounds(self, rounds: usize) -> Self {
        Self { rounds, ..self }
    }

    /// Idle time before each measurement.
    pub fn pause(self, pause: Duration) -> Self {
        Self { pause, ..self }
    }

    /// Warms each contender up once, measures, and prints.
    pub fn run(mut self) {
        let rounds = if self.bench.quick { 1 } else { self.rounds };
        let count = self.contenders.len();
        for round in 0..=rounds {
            // Each round starts with another contender.
            for turn in 0..count {
                let contender = &mut self.contenders[(round + turn) % count];
                std::thread::sleep(self.pause);
                let took = (contender.measure)();
                contender.samples.extend((round > 0).then_some(took));
            }
        }
        println!("{} ({rounds} rounds)", self.title);
        let baseline = quartiles(&self.contenders[0].samples)[1];
        for Contender {
            name,
            target,
            samples,
            ..
        } in &self.contenders
        {
            let [low, median, high] = quartiles(samples);
            let (ratio, spread) = (median / baseline, format!("({low:.2} to {high:.2})"));
            let verdict = self
                .bench
                .judge(&format!("{}, {name}", self.title), ratio, *target);
            println!("  {name:<24} {median:>9.2} ms {spread:<22} {ratio:>6.2}x{verdict}");
        }
        if let Some(most) = self.most_added {
            let added = quartiles(&self.contenders[count - 1].samples)[1] - baseline;
            let name = format!("added to {}", self.title);
            (self.bench).figure(&name, added, "ms", Some(Target::AtMost(most)));
        }
    }
}

/// In milliseconds.
fn quartiles(samples: &[Duration]) -> [f64; 3] {
    let mut sorted: Vec<_> = samples
        .iter()
        .map(|took| took.as_secs_f64() * 1e3)
        .collect();
    sorted.sort_by(f64::total_cmp);
    [0.25, 0.5, 0.75].map(|share| {
        let place = share * (sorted.len() - 1) as f64;
        let (below, above) = (
            sorted[place.floor() as usize],
            sorted[place.ceil() as usize],
        );
        below + (above - below) * place.fract()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quartiles_interpolate_and_ignore_an_outlier() {
        let seconds = |all: &[u64]| Vec::from_iter(all.iter().map(|s| Duration::from_secs(*s)));
        assert_eq!(quartiles(&seconds(&[900, 1, 3, 2, 4])), [2e3, 3e3, 4e3]);
        assert_eq!(quartiles(&seconds(&[1, 2]))[1], 1500.0);
    }
}
