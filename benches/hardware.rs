//! What hardware sampling costs at the default interval, on this machine and on a tree of files
//! laid out as a 128-core machine's: `cargo bench --bench hardware --features hardware`.
//!
//! The figure is the sampling thread's processor time over the time that passed. It needs Linux.

use std::error::Error;
use std::fs;
use std::path::Path;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use tenzr::hardware::{Sampler, SamplerConfig};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// As a share of one core.
const TARGET: f64 = 0.01;
/// Just over a whole number of the slowest sensor's periods, so that its cost is not understated.
const DURATION: Duration = Duration::from_secs(21);

/// 128 cores with four idle states each, a RAPL zone and an AMD card.
fn write_large_machine(root: &Path) -> Result<()> {
    let write = |folder: &str, name: &str, content: &str| {
        let folder = root.join(folder);
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(name), format!("{content}\n"))
    };
    let card = "class/drm/card0/device";
    write(card, "uevent", "DRIVER=amdgpu\nPCI_ID=FFF0:0001")?;
    write(card, "gpu_busy_percent", "11")?;
    for name in [
        "power1_average",
        "temp1_input",
        "freq1_input",
        "freq2_input",
        "in0_input",
    ] {
        write(&format!("{card}/hwmon/hwmon0"), name, "44000")?;
    }
    for cpu in (0..128).map(|index| format!("devices/system/cpu/cpu{index}")) {
        write(&format!("{cpu}/cpufreq"), "scaling_cur_freq", "2000000")?;
        for state in 0..4 {
            let folder = format!("{cpu}/cpuidle/state{state}");
            write(&folder, "name", &format!("C{state}"))?;
            write(&folder, "time", "1000")?;
        }
    }
    let zone = "class/powercap/intel-rapl:0";
    write(zone, "name", "package-0")?;
    write(zone, "energy_uj", "1000000")?;
    write(zone, "max_energy_range_uj", "1000000000")?;
    Ok(())
}

fn sampling_thread_time() -> Result<Duration> {
    for thread in fs::read_dir("/proc/self/task")? {
        let thread = thread?.path();
        if fs::read_to_string(thread.join("comm"))? == "tenzr-hardware\n" {
            let statistics = fs::read_to_string(thread.join("schedstat"))?;
            let busy_ns = statistics.split(' ').next().unwrap_or_default();
            return Ok(Duration::from_nanos(busy_ns.parse()?));
        }
    }
    Err("there is no sampling thread".into())
}

fn share_of_a_core(config: &SamplerConfig) -> Result<f64> {
    let sampler = Sampler::system(config)?;
    sampler.start()?;
    let started = Instant::now();
    std::thread::sleep(DURATION);
    Ok(sampling_thread_time()?.div_duration_f64(started.elapsed()))
}

fn main() -> Result<ExitCode> {
    let large = tempfile::tempdir()?;
    write_large_machine(large.path())?;
    let default = SamplerConfig::default;
    let mut code = ExitCode::SUCCESS;
    for (machine, config) in [
        ("this machine", default()),
        ("128 cores", default().sysfs_root(large.path())),
    ] {
        let share = share_of_a_core(&config)?;
        let is_met = 0.0 < share && share < TARGET;
        println!(
            "{machine}: {:.2}% of a core; the target of under {}% is {}",
            share * 100.0,
            TARGET * 100.0,
            if is_met { "met" } else { "missed" }
        );
        if !is_met {
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}
