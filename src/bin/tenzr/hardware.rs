//! `tenzr hardware`: what the CPU and the GPUs are doing now.

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde_json::{Map, Value, json};
use tenzr::__internal::printable;
use tenzr::hardware::{Category, Device, Property, Sample, Sampler, SamplerConfig};

/// Show the load, clocks, power, memory and temperature of the CPU and the GPUs
#[derive(Debug, clap::Args)]
pub struct Args {
    /// Print one reading and exit
    #[arg(long)]
    once: bool,
    /// Print every reading as JSON; without --once, one list per line
    #[arg(long)]
    json: bool,
    /// Time between readings, over which rates are averaged [default: 1000; 250 with --once]
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u64).range(1..))]
    interval_ms: Option<u64>,
    /// Read only these: general, clock, power, memory, temperature, graphics, idle_state
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    categories: Vec<Category>,
    /// The folder that stands for /sys
    #[arg(long, value_name = "DIR")]
    sysfs_root: Option<PathBuf>,
}

pub fn run(args: &Args) -> Result<(), Box<dyn Error>> {
    let mut config = SamplerConfig::default().history(1);
    if let Some(root) = &args.sysfs_root {
        config = config.sysfs_root(root);
    }
    if !args.categories.is_empty() {
        config = config.categories(args.categories.iter().copied());
    }
    let sampler = Sampler::system(&config)?;
    let interval_ms = args
        .interval_ms
        .unwrap_or(if args.once { 250 } else { 1000 });

    if !args.json {
        for reason in sampler.skipped() {
            let _ = writeln!(io::stderr(), "note: {}", printable(&reason.to_string()));
        }
    }
    // It is hidden on a pipe, and on a terminal that cannot redraw. There the tables follow each other.
    let screen = (!args.once && !args.json).then(screen).transpose()?;
    let screen = screen.filter(|screen| !screen.is_hidden());
    sampler.sample_now()?;
    loop {
        std::thread::sleep(Duration::from_millis(interval_ms));
        sampler.sample_now()?;
        let devices = sampler.devices();
        let text = match (args.json, args.once) {
            (true, true) => format!("{:#}", devices.iter().map(to_json).collect::<Value>()),
            (true, false) => devices.iter().map(to_json).collect::<Value>().to_string(),
            (false, _) => table(&devices),
        };
        if let Some(screen) = &screen {
            screen.set_message(text);
            continue;
        }
        match writeln!(io::stdout(), "{text}") {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error.into()),
            Ok(()) if !args.once => {}
            _ => return Ok(()),
        }
    }
}

/// Text that is redrawn in place, whatever the terminal's width.
fn screen() -> Result<ProgressBar, Box<dyn Error>> {
    let style = ProgressStyle::with_template("{msg}")?;
    Ok(ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout()).with_style(style))
}

fn to_json(device: &Device) -> Value {
    let number = |value: f64| match value as i64 {
        whole if whole as f64 == value => json!(whole),
        _ => json!(value),
    };
    let readings = device.latest().map_or(&[][..], Sample::readings);
    let readings = readings
        .iter()
        .map(|r| (r.name().to_owned(), number(r.value())));
    let properties = device.properties().filter_map(|(name, property)| {
        let value = match property {
            Property::Text(text) => json!(text),
            Property::Number(value) => number(*value),
            Property::Numbers(values) => values.iter().copied().map(number).collect(),
            _ => return None,
        };
        Some((name.to_owned(), value))
    });
    json!({
        "id": device.id(),
        "kind": device.kind().name(),
        "vendor": device.vendor(),
        "name": device.name(),
        "readings": readings.collect::<Map<_, _>>(),
        "properties": properties.collect::<Map<_, _>>(),
    })
}

const HEADINGS: [&str; 8] = [
    "DEVICE",
    "BUSY",
    "CLOCK",
    "POWER",
    "TEMP",
    "MEMORY",
    "THROTTLED",
    "NAME",
];

fn table(devices: &[Device]) -> String {
    let mut rows = vec![HEADINGS.map(String::from)];
    rows.extend(devices.iter().map(row));
    let widths: [usize; 8] = std::array::from_fn(|column| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |row: &[String; 8]| {
        let cells =
            row.iter()
                .zip(widths)
                .enumerate()
                .map(|(column, (cell, width))| match column {
                    1..=5 => format!("{cell:>width$}"),
                    _ => format!("{cell:<width$}"),
                });
        cells.collect::<Vec<_>>().join("  ").trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

pub fn row(device: &Device) -> [String; 8] {
    let get = |name: &str| device.latest()?.get(name);
    let gib = |name| get(name).map(|bytes| bytes / f64::from(1 << 30));
    let memory = gib("memory_used_bytes").zip(gib("memory_total_bytes"));
    let known =
        ["power", "thermal", "other"].map(|why| Some((why, get(&format!("throttled_{why}"))?)));
    let reasons: Vec<_> = known
        .iter()
        .flatten()
        .filter(|(_, on)| *on > 0.0)
        .map(|r| r.0)
        .collect();
    let throttled = if reasons.is_empty() {
        "no".to_owned()
    } else {
        reasons.join(",")
    };
    let busy = get("utilization").map(|share| format!("{:.0}%", share * 100.0));
    [
        Some(device.id().to_owned()),
        busy.or((get("suspended") == Some(1.0)).then(|| "asleep".to_owned())),
        get("clock_mhz").map(|mhz| format!("{mhz:.0} MHz")),
        get("power_w").map(|watts| format!("{watts:.1} W")),
        get("temperature_c").map(|celsius| format!("{celsius:.0} °C")),
        memory.map(|(used, total)| format!("{used:.1}/{total:.1} GiB")),
        known.iter().any(Option::is_some).then_some(throttled),
        Some(printable(device.name()).into_owned()),
    ]
    .map(|cell| cell.unwrap_or_else(|| "-".to_owned()))
}
