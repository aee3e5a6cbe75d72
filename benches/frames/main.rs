//! What tenzr adds to the CPU cost of a frame, as ratios within one run.
//!
//! ```sh
//! cargo bench --features cli,wgpu-30-auto --bench frames [-- ROUNDS WORDS…]
//! ```
//!
//! Without a number, it plays as many rounds as fit in three and a half minutes. With words, only
//! the rows whose names hold one of them are measured.
//!
//! A frame is one scope around empty compute passes: the least work that wgpu can be given, and so
//! the worst case for a ratio. It is encoded, submitted, waited for and collected. The subjects
//! take turns, and each ratio is the median over the rounds of the ratio within a round. The rows
//! of `tenzr run` count the application's thread alone, over that of the same program run directly.
//! The rows of "the process" count every thread, the driver's and the command's too.

mod cpu;
mod process;
mod program;
mod subjects;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::time::{Duration, Instant};

use cpu::Cost;
use process::{IDLE, Process, SUBJECT_VARIABLE};
use subjects::{Mode, Row, Subject, Timer, Work};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const DEFAULT_TIME: Duration = Duration::from_secs(210);
/// Where its memory happens to lie makes a process faster or slower for life, so all start afresh
/// after this many rounds.
const ROUNDS_PER_PROCESS: usize = 9;
const WARM_UP_ROUNDS: usize = 2;

fn main() -> Result<()> {
    if let Ok(subject) = std::env::var(SUBJECT_VARIABLE) {
        return process::serve(serde_json::from_str(&subject)?);
    }
    let (mut wanted, mut words) = (None, Vec::new());
    for argument in std::env::args().skip(1).filter(|word| word != "--bench") {
        match argument.parse::<usize>() {
            Ok(number) => wanted = Some(number.max(1)),
            Err(_) => words.push(argument),
        }
    }
    let mut rows = subjects::rows();
    rows.retain(|row| words.is_empty() || words.iter().any(|word| row.name.contains(word)));
    if rows.is_empty() {
        return Err(format!("no row's name holds any of {words:?}").into());
    }

    if rows.iter().any(|row| row.subject.has_short_kernels()) {
        let steps = steps_of_a_short_kernel()?;
        for row in rows
            .iter_mut()
            .filter(|row| row.subject.has_short_kernels())
        {
            row.subject.kernel_steps = steps;
            row.base.kernel_steps = steps;
        }
    }

    let mut results = Results::new(&rows);
    let mut rng = fastrand::Rng::with_seed(1);
    let (started, mut rounds) = (Instant::now(), 0);
    loop {
        let left = wanted.map_or(usize::MAX, |wanted| wanted - rounds);
        let (more, before) = (left.min(ROUNDS_PER_PROCESS), Instant::now());
        results.measure(more, &mut rng)?;
        rounds += more;
        let has_time = started.elapsed() + before.elapsed() < DEFAULT_TIME;
        if !wanted.map_or(has_time, |wanted| rounds < wanted) {
            break;
        }
    }
    println!("CPU of {}, {rounds} rounds\n", cpu::WHOSE);
    results.print(&rows);
    if words.is_empty() {
        print_idle_cost(&rows)?;
    }
    if results.failures.is_empty() {
        Ok(())
    } else {
        Err(format!("these figures do not count: {:?}", results.failures).into())
    }
}

/// Finds the steps with which a dispatch takes the driver's threads 5 µs.
fn steps_of_a_short_kernel() -> Result<u32> {
    let driver_ns = |kernel_steps| -> Result<f64> {
        let mut subject = Subject::new(Timer::Nothing, Mode::NoLayer, Work::ShortKernels);
        subject.kernel_steps = kernel_steps;
        let mut process = Process::start(subject)?;
        let turns = (0..9).map(|_| {
            process
                .take_turn()
                .map(|cost| (cost.process_ns - cost.application_ns) as f64)
        });
        let turn_ns = median(turns.collect::<Result<_>>()?);
        process.finish()?;
        Ok(turn_ns / (subject.frames_per_turn() * subject.size) as f64)
    };
    let (few_ns, many_ns) = (driver_ns(100)?, driver_ns(2_100)?);
    // A hardware GPU's kernels cost the driver nothing.
    let steps =
        (100.0 + 2_000.0 * (5_000.0 - few_ns) / (many_ns - few_ns)).clamp(1.0, 2_100.0) as u32;
    println!(
        "A short kernel has {steps} steps, and takes the driver {:.0} ns",
        driver_ns(steps)?
    );
    Ok(steps)
}

struct Results {
    /// Each subject's cost in each round.
    costs: Vec<(Subject, Vec<Cost>)>,
    failures: Vec<String>,
}

impl Results {
    fn new(rows: &[Row]) -> Self {
        let mut costs = Vec::new();
        for subject in rows.iter().flat_map(|row| [row.subject, row.base]) {
            if costs.iter().all(|(known, _)| *known != subject) {
                costs.push((subject, Vec::new()));
            }
        }
        let failures = Vec::new();
        Self { costs, failures }
    }

    /// Starts a process for each subject, and has them take so many turns.
    fn measure(&mut self, rounds: usize, rng: &mut fastrand::Rng) -> Result<()> {
        let mut players = Vec::new();
        for (subject, costs) in &mut self.costs {
            players.push((Process::start(*subject)?, costs));
        }
        for round in 0..WARM_UP_ROUNDS + rounds {
            rng.shuffle(&mut players);
            for (process, costs) in &mut players {
                let cost = process.take_turn()?;
                costs.extend((round >= WARM_UP_ROUNDS).then_some(cost));
            }
        }
        let errors = (players.into_iter()).filter_map(|(process, _)| process.finish().err());
        self.failures.extend(errors.map(|error| error.to_string()));
        Ok(())
    }

    /// The subject's nanoseconds for a scope in each round, as `row` counts them.
    fn scope_ns(&self, subject: Subject, row: &Row) -> Vec<f64> {
        let used_ns = |cost: &Cost| match row.subject.timer {
            _ if row.subject.has_short_kernels() => cost.process_ns,
            Timer::Command => cost.application_ns,
            _ => cost.application_ns + cost.tenzr_threads_ns,
        };
        (self.costs.iter().filter(|(known, _)| *known == subject))
            .flat_map(|(_, costs)| costs)
            .map(|cost| used_ns(cost) as f64 / (subject.frames_per_turn() * subject.size) as f64)
            .collect()
    }

    fn print(&self, rows: &[Row]) {
        let title = "A frame of 1,000 scopes";
        println!("| {title:<62} | Ratio | Target | ns a scope | The other's |");
        println!("|{:-<64}|------:|-------:|-----------:|------------:|", "");
        for row in rows {
            let [own, base] = [row.subject, row.base].map(|subject| self.scope_ns(subject, row));
            let ratio = median(
                own.iter()
                    .zip(&base)
                    .map(|(own, base)| own / base)
                    .collect(),
            );
            let target = (row.target).map_or(String::new(), |target| format!("≤ {target:.2}"));
            let (name, own, base) = (&row.name, median(own), median(base));
            println!("| {name:<62} | {ratio:5.2} | {target:>6} | {own:10.0} | {base:11.0} |");
        }
    }
}

fn print_idle_cost(rows: &[Row]) -> Result<()> {
    println!();
    for timer in [Timer::Wrapper, Timer::Tracer, Timer::Instance] {
        let mut subjects = rows.iter().map(|row| row.subject);
        let subject = subjects.find(|one| one.timer == timer && one.mode == Mode::Sampled);
        let mut process = Process::start(subject.ok_or("a front end has no row")?)?;
        process.take_turn()?;
        let used_ns = process.idle()?.tenzr_threads_ns;
        process.finish()?;
        println!("{timer:?}: idle for {IDLE:?}, tenzr's threads used {used_ns} ns");
    }
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
