//! Runs the children in turn, and prints ratios. Each is tenzr's cost over another, so less is better.

use std::process::{Command, Stdio};

use crate::measure::Figures;
use crate::receiver::Receiver;

const ROUNDS: usize = 21;
const SPANS: u64 = 150_000;

type Section = fn(&mut Bench);

const SECTIONS: [(&str, Section); 9] = [
    ("cpu", cpu),
    ("paced", paced),
    ("settings", settings),
    ("grpc", grpc),
    ("shapes", shapes),
    ("scale", scale),
    ("memory", memory),
    ("idle", idle),
    ("rate", rate),
];

pub fn run(chosen: &[&str]) {
    let mut bench = Bench(Receiver::start());
    if let Some(unknown) = chosen
        .iter()
        .find(|it| SECTIONS.iter().all(|(name, _)| name != *it))
    {
        panic!(
            "no section {unknown:?}; there are {:?}",
            SECTIONS.map(|(name, _)| name)
        );
    }
    for (name, section) in SECTIONS {
        if chosen.is_empty() || chosen.contains(&name) {
            println!("\n{name}");
            section(&mut bench);
        }
    }
}

struct Bench(Receiver);

/// One case's figures, round by round.
struct Series(Vec<Figures>);

impl Bench {
    /// `None` if a span was lost.
    fn once(&mut self, subject: &str, measure: &str, size: u64, delay_ms: u64) -> Option<Figures> {
        self.0.reset(delay_ms);
        let mut child = Command::new(std::env::current_exe().unwrap());
        child
            .args(["child", subject, &self.0.url, measure, &size.to_string()])
            .env_clear();
        let output = child.stderr(Stdio::inherit()).output().unwrap();
        let figures: Figures = serde_json::from_slice(&output.stdout).expect("the child failed");
        let silent = ["floor", "unsampled", "keep-slow"]
            .iter()
            .any(|option| subject.contains(option));
        let expected = if silent { 0 } else { figures["made"] as u64 };
        (self.0.reset(0) == expected).then_some(figures)
    }

    fn rounds<const N: usize>(
        &mut self,
        rounds: usize,
        measure: &str,
        cases: [(&str, u64); N],
    ) -> [Series; N] {
        let mut all = cases.map(|_| Series(Vec::new()));
        for _ in 0..rounds {
            for (series, (subject, size)) in all.iter_mut().zip(cases) {
                let lossless = (0..3).find_map(|_| self.once(subject, measure, size, 0));
                series
                    .0
                    .push(lossless.unwrap_or_else(|| panic!("{subject} keeps losing spans")));
            }
        }
        all
    }

    fn compare<const N: usize>(&mut self, measure: &str, subjects: [&str; N]) -> [Series; N] {
        self.rounds(ROUNDS, measure, subjects.map(|it| (it, SPANS)))
    }
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Prints `top / bottom`, and the two medians.
fn ratio(label: &str, figure: &str, top: &Series, bottom: &Series) {
    let ratio = median(
        top.0
            .iter()
            .zip(&bottom.0)
            .map(|(a, b)| a[figure] / b[figure]),
    );
    let [top, bottom] = [top, bottom].map(|series| median(series.0.iter().map(|it| it[figure])));
    println!("  {label:<62} {ratio:>6.3}x   {top:>7.0} / {bottom:>6.0} {figure}");
}

fn cpu(bench: &mut Bench) {
    let subjects = [
        "tenzr",
        "floor",
        "tenzr+unsampled",
        "otel",
        "otel+lean",
        "otel+unsampled",
        "fastrace-tracing",
        "fastrace",
    ];
    let [
        tenzr,
        floor,
        unsampled,
        otel,
        lean,
        otel_unsampled,
        bridge,
        native,
    ] = bench.compare("cpu", subjects);
    for (label, ours, theirs) in [
        ("tenzr / floor", &tenzr, &floor),
        ("unsampled: tenzr / floor", &unsampled, &floor),
        (
            "unsampled: tenzr / tracing-opentelemetry",
            &unsampled,
            &otel_unsampled,
        ),
    ] {
        ratio(label, "app_ns", ours, theirs);
    }
    for (figure, for_otel, for_native) in [
        ("app_ns", " (at most 0.2)", " (at most 1)"),
        ("process_ns", " (at most 0.1)", ""),
    ] {
        for (peer, target, theirs) in [
            ("tracing-opentelemetry", for_otel, &otel),
            ("tracing-opentelemetry at its cheapest", "", &lean),
            ("fastrace-tracing", "", &bridge),
            ("fastrace's own API", for_native, &native),
        ] {
            ratio(&format!("tenzr / {peer}{target}"), figure, &tenzr, theirs);
        }
    }
}

fn paced(bench: &mut Bench) {
    let cases = ["tenzr", "floor", "tenzr+unsampled", "fastrace"].map(|it| (it, SPANS / 3));
    let [tenzr, floor, unsampled, native] = bench.rounds(ROUNDS, "paced", cases);
    for (label, ours, theirs) in [
        ("tenzr / floor (at most 1.8)", &tenzr, &floor),
        ("unsampled: tenzr / floor (at most 1.2)", &unsampled, &floor),
        ("tenzr / fastrace's own API", &tenzr, &native),
    ] {
        ratio(label, "app_ns", ours, theirs);
    }
}

fn settings(bench: &mut Bench) {
    let subjects = ["tenzr", "tenzr+length-limit", "tenzr+keep-slow"];
    let [default, limited, keep_slow] = bench.compare("cpu", subjects);
    for (label, with_setting) in [
        ("a value length limit / the default (at most 1.1)", &limited),
        (
            "keeping only slow traces / the default (at most 1)",
            &keep_slow,
        ),
    ] {
        ratio(label, "process_ns", with_setting, &default);
    }
}

fn grpc(bench: &mut Bench) {
    let [tenzr, otel] = bench.compare("cpu", ["tenzr+grpc", "otel+grpc"]);
    let label = "tenzr / tracing-opentelemetry (at most 0.143)";
    ratio(label, "process_ns", &tenzr, &otel);
}

fn shapes(bench: &mut Bench) {
    for shape in ["debug", "async"] {
        let subjects = ["tenzr", "otel", "floor"].map(|it| format!("{it}+{shape}"));
        let [tenzr, otel, floor] = bench.compare("cpu", subjects.each_ref().map(String::as_str));
        for (peer, theirs) in [("tracing-opentelemetry", &otel), ("floor", &floor)] {
            ratio(
                &format!("{shape}: tenzr / {peer}"),
                "app_ns",
                &tenzr,
                theirs,
            );
        }
    }
    let [tenzr, otel, bridge] = bench.compare("close", ["tenzr", "otel", "fastrace-tracing"]);
    for figure in ["p50_ns", "p999_ns"] {
        for (peer, theirs) in [
            ("tracing-opentelemetry", &otel),
            ("fastrace-tracing", &bridge),
        ] {
            ratio(
                &format!("closing a span: tenzr / {peer}"),
                figure,
                &tenzr,
                theirs,
            );
        }
    }
}

fn scale(bench: &mut Bench) {
    for (label, measure, few, many) in [
        ("2 threads / 1 (at most 1.15)", "threads", 1, 2),
        ("20 threads / 2 (at most 1.2)", "threads", 2, 20),
        (
            "1,500,000 spans / 150,000 (at most 1.2)",
            "cpu",
            SPANS,
            10 * SPANS,
        ),
        (
            "100,000 open spans / 10,000 (at most 1.2)",
            "open",
            10_000,
            100_000,
        ),
    ] {
        let [few, many] = bench.rounds(ROUNDS, measure, [("tenzr", few), ("tenzr", many)]);
        ratio(label, "app_ns", &many, &few);
    }
}

fn memory(bench: &mut Bench) {
    let [few, many] = bench.rounds(1, "cpu", [("tenzr", 1_005_000), ("tenzr", 10_050_000)]);
    ratio(
        "10 million spans / 1 million (flat)",
        "peak_kib",
        &many,
        &few,
    );
    let cases = [("tenzr", 10_000), ("tenzr", 100_000)];
    let [few, many] = bench.rounds(1, "short-threads", cases);
    ratio(
        "100,000 short-lived threads / 10,000 (flat)",
        "peak_kib",
        &many,
        &few,
    );
}

fn idle(bench: &mut Bench) {
    for subject in ["tenzr", "tenzr+grpc", "otel", "fastrace-tracing"] {
        let figures = bench.once(subject, "idle", 3, 0).expect("a span was lost");
        println!("  {subject:<62} {:>6} wake-ups in 3 s", figures["wakeups"]);
    }
}

/// Doubles the rate until it is too much, then halves the gap three times. A rate holds if one of
/// two runs loses nothing and has delivered everything within a tenth more than its two seconds.
fn highest_rate(bench: &mut Bench, subject: &str, delay_ms: u64) -> u64 {
    let mut holds = |rate| {
        (0..2).any(|_| {
            bench
                .once(subject, "rate", rate, delay_ms)
                .is_some_and(|it| it["seconds"] < 2.2)
        })
    };
    let mut rate = 10_000;
    assert!(
        holds(rate),
        "{subject} cannot keep up with {rate} spans a second"
    );
    while holds(rate * 2) {
        rate *= 2;
    }
    for step in [rate / 2, rate / 4, rate / 8] {
        rate += if holds(rate + step) { step } else { 0 };
    }
    rate
}

fn rate(bench: &mut Bench) {
    for delay_ms in [0, 20] {
        let [otel, tenzr] = ["otel", "tenzr"].map(|subject| {
            let rate = highest_rate(bench, subject, delay_ms);
            Series(vec![Figures::from([(
                "ns_between_spans".into(),
                1e9 / rate as f64,
            )])])
        });
        let label =
            format!("{delay_ms} ms round trip: tenzr / tracing-opentelemetry (at most 0.2)");
        ratio(&label, "ns_between_spans", &tenzr, &otel);
    }
}
