//! The processors and main memory, as one device. Linux's own files come first, and `sysinfo`
//! covers memory and the other systems.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use sysinfo::{Components, CpuRefreshKind, RefreshKind, System};

use super::counter::Rate;
use super::probe::{Probe, SLOW};
use super::{Category, DeviceKind, SamplerConfig, field, rapl, sysfs};
use crate::{Error, ErrorKind, Result};

pub(super) fn probe(config: &SamplerConfig, skipped: &mut Vec<Error>) -> Result<Probe> {
    let with_cpus = RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing());
    let system = System::new_with_specifics(with_cpus).map_err(|error| {
        Error::new(
            ErrorKind::Unavailable,
            format!("cannot read the CPU: {error}"),
        )
    })?;
    let first = system.cpus().first();
    let vendor = match first.map_or("", |cpu| cpu.vendor_id()) {
        "GenuineIntel" => "intel".to_owned(),
        "AuthenticAMD" => "amd".to_owned(),
        "" => "unknown".to_owned(),
        other => other.to_lowercase(),
    };
    let name = first
        .map(|cpu| cpu.brand().trim())
        .filter(|name| !name.is_empty());
    let name = name.unwrap_or("CPU").to_owned();
    let mut probe = Probe::new(DeviceKind::Cpu, "cpu".to_owned(), &vendor, name, config);

    let threads = system.cpus().len();
    probe.text("architecture", Some(System::cpu_arch()));
    probe.number(
        "cores",
        System::physical_core_count().ok().map(|cores| cores as f64),
    );
    probe.number("threads", Some(threads as f64));

    let cpus = sysfs::numbered(&config.sysfs("devices/system/cpu"), "cpu", "");
    add_topology(&mut probe, &cpus, config);
    if cfg!(target_os = "linux") {
        add_utilization(&mut probe);
        add_clock(&mut probe, &cpus, threads);
        add_temperature(&mut probe, config);
    } else {
        add_portable(&mut probe, system);
    }
    add_memory(&mut probe);
    add_throttling(&mut probe, &cpus);
    add_idle_states(&mut probe, &cpus);
    rapl::add_sensors(&mut probe, config, skipped);
    Ok(probe)
}

/// How often a sensor with a file for each core may run. A file takes about ten microseconds,
/// nearly all in the kernel, so only reading less often makes a large machine cheaper. This holds
/// the sensor to about a tenth of a percent of one core there, however many cores there are.
fn pace(files: usize) -> Duration {
    let ms_per_file = match files {
        0..=16 => 0,
        17..=64 => 5,
        _ => 10,
    };
    Duration::from_millis(ms_per_file * files as u64)
}

fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    let (sum, count) = values.fold((0.0, 0_u32), |(sum, count), value| (sum + value, count + 1));
    (count > 0).then(|| sum / f64::from(count))
}

fn files_of(cpus: &[PathBuf], name: &str) -> Vec<PathBuf> {
    cpus.iter()
        .map(|cpu| cpu.join(name))
        .filter(|file| file.exists())
        .collect()
}

fn add_topology(probe: &mut Probe, cpus: &[PathBuf], config: &SamplerConfig) {
    let each = |name, per_unit| {
        cpus.iter()
            .filter_map(move |cpu: &PathBuf| sysfs::scaled(&cpu.join(name), per_unit))
    };
    let sockets: BTreeSet<i64> = each("topology/physical_package_id", 1.0)
        .map(|id| id as i64)
        .collect();
    let nodes = sysfs::numbered(&config.sysfs("devices/system/node"), "node", "");
    probe.number("sockets", Some(sockets.len() as f64));
    probe.number("numa_nodes", Some(nodes.len() as f64));
    probe.number(
        "min_clock_mhz",
        each("cpufreq/cpuinfo_min_freq", 1e3).reduce(f64::min),
    );
    probe.number(
        "max_clock_mhz",
        each("cpufreq/cpuinfo_max_freq", 1e3).reduce(f64::max),
    );

    let flag = |name| sysfs::integer::<u8>(&config.sysfs("devices/system/cpu").join(name));
    let boost = flag("cpufreq/boost").map(|on| on != 0);
    probe.switch(
        "auto_boost",
        boost.or(flag("intel_pstate/no_turbo").map(|off| off == 0)),
    );

    let Some(first) = cpus.first() else { return };
    probe.text(
        "governor",
        sysfs::text(&first.join("cpufreq/scaling_governor")),
    );
    for cache in sysfs::numbered(&first.join("cache"), "index", "") {
        let text = |name| sysfs::text(&cache.join(name)).unwrap_or_default();
        let name = match (text("level").as_str(), text("type").as_str()) {
            ("1", "Data") => "l1d_cache_bytes",
            ("1", "Instruction") => "l1i_cache_bytes",
            ("2", _) => "l2_cache_bytes",
            ("3", _) => "l3_cache_bytes",
            _ => continue,
        };
        let kib = text("size")
            .strip_suffix('K')
            .and_then(|kib| kib.parse::<u32>().ok());
        probe.number(name, kib.map(|kib| f64::from(kib) * 1024.0));
    }
}

/// `sysinfo` refreshes this only five times a second, and starts with a zero.
fn add_utilization(probe: &mut Probe) {
    let (mut base, mut share) = (None::<(u64, u64)>, None);
    probe.sensor(Category::General, move |tick, out| {
        let mut buffer = [0; 256];
        let Some((busy, all)) = sysfs::head(Path::new("/proc/stat"), &mut buffer).and_then(jiffies)
        else {
            return;
        };
        match base.filter(|_| !tick.after_gap) {
            None => (base, share) = (Some((busy, all)), None),
            Some((base_busy, base_all)) if all > base_all => {
                let busy_share = busy.saturating_sub(base_busy) as f64 / (all - base_all) as f64;
                (base, share) = (Some((busy, all)), Some(busy_share.min(1.0)));
            }
            // The kernel counts in hundredths of a second, and none has passed.
            Some(_) => {}
        }
        out.put(field::UTILIZATION, share);
    });
}

/// The busy and the total time in the first line of `/proc/stat`. Guest time, which follows the
/// eight columns read here, is already part of user time.
fn jiffies(stat: &[u8]) -> Option<(u64, u64)> {
    let line = str::from_utf8(stat)
        .ok()?
        .lines()
        .next()?
        .strip_prefix("cpu ")?;
    let mut columns = line
        .split_ascii_whitespace()
        .map(|column| column.parse::<u64>().ok());
    let [user, nice, system, idle, iowait, irq, softirq, steal] =
        std::array::from_fn(|_| columns.next().flatten());
    let busy = user? + nice? + system? + irq? + softirq? + steal?;
    Some((busy, busy + idle? + iowait?))
}

fn add_clock(probe: &mut Probe, cpus: &[PathBuf], threads: usize) {
    let files = files_of(cpus, "cpufreq/scaling_cur_freq");
    if !files.is_empty() {
        return probe.paced(Category::Clock, pace(files.len()), move |_, out| {
            out.put(
                field::CLOCK,
                mean(files.iter().filter_map(|file| sysfs::scaled(file, 1e3))),
            );
        });
    }
    // Virtual machines have no cpufreq. `sysinfo` would pass off BogoMIPS as a frequency there.
    probe.paced(Category::Clock, SLOW.max(pace(threads * 16)), |_, out| {
        let info = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let mhz = |line: &str| {
            line.strip_prefix("cpu MHz")?
                .split_once(':')?
                .1
                .trim()
                .parse()
                .ok()
        };
        out.put(field::CLOCK, mean(info.lines().filter_map(mhz)));
    });
}

/// The hottest package.
fn add_temperature(probe: &mut Probe, config: &SamplerConfig) {
    let is =
        |file: PathBuf, names: &[&str]| sysfs::text(&file).is_some_and(|n| names.contains(&&*n));
    let mut files: Vec<PathBuf> = sysfs::numbered(&config.sysfs("class/hwmon"), "hwmon", "")
        .into_iter()
        .filter(|hwmon| {
            is(
                hwmon.join("name"),
                &["coretemp", "k10temp", "zenpower", "cpu_thermal"],
            )
        })
        .map(|hwmon| {
            // `Tctl` carries an offset on the processors that also have `Tdie`.
            sysfs::labelled(&hwmon, "temp", &["Package", "Tdie", "Tctl"], "input")
                .unwrap_or_else(|| hwmon.join("temp1_input"))
        })
        .collect();
    if files.is_empty() {
        files = sysfs::numbered(&config.sysfs("class/thermal"), "thermal_zone", "")
            .into_iter()
            .filter(|zone| {
                is(
                    zone.join("type"),
                    &["x86_pkg_temp", "cpu-thermal", "cpu_thermal"],
                )
            })
            .map(|zone| zone.join("temp"))
            .collect();
    }
    probe.gauge(field::TEMPERATURE, move || {
        files
            .iter()
            .filter_map(|file| sysfs::scaled(file, 1e3))
            .reduce(f64::max)
    });
}

fn add_memory(probe: &mut Probe) {
    let Ok(mut system) = System::new() else {
        return;
    };
    probe.sensor(Category::Memory, move |_, out| {
        system.refresh_memory();
        if system.total_memory() == 0 {
            return;
        }
        for (field, bytes) in [
            (field::MEMORY_USED, system.used_memory()),
            (field::MEMORY_FREE, system.available_memory()),
            (field::MEMORY_TOTAL, system.total_memory()),
            (field::SWAP_USED, system.used_swap()),
            (field::SWAP_TOTAL, system.total_swap()),
        ] {
            out.put(field, Some(bytes as f64));
        }
    });
}

/// Intel processors count the times that their package grew too hot. Every core repeats the count.
fn add_throttling(probe: &mut Probe, cpus: &[PathBuf]) {
    let by_package: BTreeMap<Option<i64>, PathBuf> = cpus
        .iter()
        .map(|cpu| {
            let package = sysfs::integer(&cpu.join("topology/physical_package_id"));
            (package, cpu.join("thermal_throttle/package_throttle_count"))
        })
        .filter(|(_, file)| file.exists())
        .collect();
    if by_package.is_empty() {
        return;
    }
    let mut rate = Rate::default();
    probe.sensor(Category::Clock, move |tick, out| {
        let count = by_package
            .values()
            .map(|file| sysfs::scaled(file, 1.0))
            .sum::<Option<f64>>();
        if let Some(per_second) = count.and_then(|count| rate.per_second(count, tick)) {
            out.flag(field::THROTTLED_THERMAL, per_second > 0.0);
        }
    });
}

fn add_idle_states(probe: &mut Probe, cpus: &[PathBuf]) {
    let mut by_name = BTreeMap::<String, (Vec<PathBuf>, Rate)>::new();
    for state in cpus
        .iter()
        .flat_map(|cpu| sysfs::numbered(&cpu.join("cpuidle"), "state", ""))
    {
        if let Some(name) = sysfs::text(&state.join("name")) {
            by_name.entry(name).or_default().0.push(state.join("time"));
        }
    }
    let mut states: Vec<_> = by_name
        .into_iter()
        .map(|(name, state)| (field::idle_state(&name), state))
        .collect();
    let period = pace(states.iter().map(|(_, (files, _))| files.len()).sum());
    probe.paced(Category::IdleState, period, move |tick, out| {
        for (field, (files, rate)) in &mut states {
            let seconds = mean(files.iter().filter_map(|file| sysfs::scaled(file, 1e6)));
            // A core books its sleep when it wakes, so a short interval can be handed a long sleep.
            let share = seconds.and_then(|seconds| rate.per_second(seconds, tick));
            out.put(field, share.map(|share| share.min(1.0)));
        }
    });
}

fn add_portable(probe: &mut Probe, mut system: System) {
    probe.paced(
        Category::General,
        sysinfo::MINIMUM_CPU_UPDATE_INTERVAL,
        move |tick, out| {
            system.refresh_cpu_usage();
            let share = f64::from(system.global_cpu_usage()) / 100.0;
            out.put(
                field::UTILIZATION,
                (!tick.after_gap).then_some(share.min(1.0)),
            );
        },
    );
    if let Ok(mut system) = System::new() {
        probe.paced(Category::Clock, SLOW, move |_, out| {
            system.refresh_cpu_frequency();
            let known = system
                .cpus()
                .iter()
                .map(|cpu| cpu.frequency())
                .filter(|mhz| *mhz > 0);
            out.put(field::CLOCK, mean(known.map(|mhz| mhz as f64)));
        });
    }
    // Listed anew for each reading, since on some systems the list cannot move between threads.
    probe.paced(Category::Temperature, SLOW * 5, |_, out| {
        let Ok(components) = Components::new_with_refreshed_list() else {
            return;
        };
        let of_cpu = components
            .iter()
            .filter(|c| c.label().to_ascii_lowercase().contains("cpu"));
        out.put(
            field::TEMPERATURE,
            of_cpu
                .filter_map(|c| c.temperature())
                .map(f64::from)
                .reduce(f64::max),
        );
    });
}

#[cfg(test)]
mod tests {
    #[test]
    fn waiting_for_a_disk_is_idle_and_guest_time_is_not_counted_twice() {
        let stat = b"cpu  1 2 4 800 160 8 16 9 500 500\ncpu0 1 2";
        assert_eq!(super::jiffies(stat), Some((40, 1000)));
        assert_eq!(super::jiffies(b"cpu  1 2 x"), None);
    }
}
