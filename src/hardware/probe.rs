//! A device as a list of sensors. The vendor files fill the list; the sampler reads it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::counter::{Counter, EnergyUsed, Rate, Tick};
use super::device::History;
use super::field::{self, Field};
use super::fork::DriverCall;
use super::{Category, Device, DeviceKind, Property, Reading, SamplerConfig, sysfs};

/// For what changes slowly and is dear to read, such as a fan or the PCIe link.
pub(super) const SLOW: Duration = Duration::from_secs(1);

/// The readings of one sample.
#[derive(Default)]
pub(super) struct Readings(Vec<Reading>);

impl Readings {
    /// Keeps a value unless it is missing, impossible, or already given by a better sensor.
    pub fn put(&mut self, field: &'static Field, value: Option<f64>) {
        let floor = if field.unit == "Cel" { -273.0 } else { 0.0 };
        let value = value.filter(|value| value.is_finite() && *value >= floor);
        if let (Some(value), None) = (value, self.get(field)) {
            self.0.push(Reading { field, value });
        }
    }

    pub fn flag(&mut self, field: &'static Field, on: bool) {
        self.put(field, Some(f64::from(on)));
    }

    fn get(&self, field: &Field) -> Option<f64> {
        self.0
            .iter()
            .find(|r| r.field.name == field.name)
            .map(Reading::value)
    }
}

type Sensor = Box<dyn FnMut(Tick, &mut Readings) + Send>;

pub(super) struct Probe {
    pub device: Device,
    categories: Vec<Category>,
    sensors: Vec<Sensor>,
    /// The kernel's `runtime_status`. Reading the sensors of a sleeping GPU would wake it.
    pub power_status: Option<PathBuf>,
    /// Its sensors call a vendor's library, which a fork must not interrupt.
    pub calls_a_library: bool,
    /// The sensors slept through the end of a pause, and have yet to hear of it.
    missed_gap: bool,
    energy_used: EnergyUsed,
}

impl Probe {
    pub fn new(
        kind: DeviceKind,
        id: String,
        vendor: &str,
        name: String,
        config: &SamplerConfig,
    ) -> Self {
        Self {
            device: Device {
                id,
                kind,
                vendor: vendor.to_owned(),
                name,
                properties: Vec::new(),
                samples: History::new(config.history),
            },
            categories: config.categories.clone(),
            sensors: Vec::new(),
            power_status: None,
            calls_a_library: false,
            missed_gap: false,
            energy_used: EnergyUsed::default(),
        }
    }

    pub fn wants(&self, category: Category) -> bool {
        self.categories.contains(&category)
    }

    pub fn text(&mut self, name: &'static str, value: Option<impl ToString>) {
        let value = value
            .map(|value| value.to_string())
            .filter(|text| !text.is_empty());
        self.device
            .properties
            .extend(value.map(|text| (name, Property::Text(text))));
    }

    pub fn switch(&mut self, name: &'static str, on: Option<bool>) {
        self.text(name, on.map(|on| if on { "on" } else { "off" }));
    }

    /// Drivers write zero for a limit or a size that they do not know, so zero is left out.
    pub fn number(&mut self, name: &'static str, value: Option<impl Into<f64>>) {
        let value = value.map(Into::into).filter(|number| *number > 0.0);
        self.device
            .properties
            .extend(value.map(|number| (name, Property::Number(number))));
    }

    pub fn numbers(&mut self, name: &'static str, values: impl IntoIterator<Item = f64>) {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        values.dedup();
        if !values.is_empty() {
            self.device
                .properties
                .push((name, Property::Numbers(values)));
        }
    }

    /// Adds a sensor that gives several readings of one category.
    pub fn sensor(
        &mut self,
        category: Category,
        read: impl FnMut(Tick, &mut Readings) + Send + 'static,
    ) {
        if self.wants(category) {
            self.sensors.push(Box::new(read));
        }
    }

    /// Adds a sensor that is read at most once a `period`, and repeats itself in between.
    pub fn paced(
        &mut self,
        category: Category,
        period: Duration,
        mut read: impl FnMut(Tick, &mut Readings) + Send + 'static,
    ) {
        let (mut held, mut last) = (Readings::default(), None::<Instant>);
        self.sensor(category, move |tick, out| {
            if tick.after_gap || last.is_none_or(|last| tick.now - last >= period) {
                last = Some(tick.now);
                held.0.clear();
                read(tick, &mut held);
            }
            for reading in &held.0 {
                out.put(reading.field, Some(reading.value));
            }
        });
    }

    pub fn gauge(
        &mut self,
        field: &'static Field,
        mut read: impl FnMut() -> Option<f64> + Send + 'static,
    ) {
        self.sensor(field.category, move |_, out| out.put(field, read()));
    }

    /// Adds a file that holds an integer, of which `per_unit` make one unit of the field.
    pub fn file(&mut self, field: &'static Field, path: PathBuf, per_unit: f64) {
        if path.exists() {
            let most = if field.unit == "1" { 1.0 } else { f64::MAX };
            self.gauge(field, move || {
                sysfs::scaled(&path, per_unit).filter(|v| *v <= most)
            });
        }
    }

    /// Adds files that count microjoules, as one power reading. The counter behind the device's
    /// main power reading is also its energy.
    pub fn energy_files(&mut self, power: &'static Field, mut files: Vec<(PathBuf, Counter)>) {
        if files.is_empty() {
            return;
        }
        let mut rate = Rate::of_energy();
        self.sensor(power.category, move |tick, out| {
            let totals = files.iter_mut().map(|(path, counter)| {
                sysfs::integer(path).map(|raw| counter.total(raw) as f64 / 1e6)
            });
            let Some(joules) = totals.sum::<Option<f64>>() else {
                return;
            };
            out.put(power, rate.per_second(joules, tick));
            out.put(field::ENERGY, (power == field::POWER).then_some(joules));
        });
    }

    pub fn read(&mut self, tick: Tick) -> Vec<Reading> {
        let mut out = Readings::default();
        let status = self.power_status.as_deref().and_then(sysfs::text);
        let asleep = status.map(|status| status == "suspended");
        if self.wants(field::SUSPENDED.category) {
            out.put(field::SUSPENDED, asleep.map(f64::from));
        }
        if asleep == Some(true) {
            self.missed_gap |= tick.after_gap;
        } else {
            let after_gap = std::mem::take(&mut self.missed_gap) || tick.after_gap;
            for sensor in &mut self.sensors {
                let _call = self.calls_a_library.then(DriverCall::begin);
                sensor(Tick { after_gap, ..tick }, &mut out);
            }
        }
        let used = self
            .energy_used
            .add(out.get(field::ENERGY), out.get(field::POWER), tick);
        out.put(field::ENERGY_USED, used);
        out.0
    }
}
