//! The hardware samplers.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::SystemTime;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use tenzr::hardware::{self, Category, Property, SamplerConfig, Source, State};

use crate::error::{duration, raise, unsigned};
use crate::markers::Name;
use crate::pipeline::blocking;

fn config_for(sysfs_root: Option<PathBuf>) -> SamplerConfig {
    sysfs_root
        .into_iter()
        .fold(SamplerConfig::default(), SamplerConfig::sysfs_root)
}

fn source_named(name: &str) -> PyResult<Source> {
    let all = Source::ALL.iter().copied();
    all.clone()
        .find(|known| known.name() == name)
        .ok_or_else(|| {
            let names = all.map(Source::name).collect::<Vec<_>>().join(", ");
            PyValueError::new_err(format!("source={name:?}: expected one of {names}"))
        })
}

fn categories_named(names: &Bound<'_, PyAny>) -> PyResult<Vec<Category>> {
    let wrong = || PyTypeError::new_err(format!("categories={names:?}: expected a list of names"));
    if names.is_instance_of::<PyString>() {
        return Err(wrong());
    }
    let parse = |name: PyResult<Bound<'_, PyAny>>| {
        let name: String = name?.extract().map_err(|_| wrong())?;
        name.parse().map_err(raise)
    };
    names.try_iter().map_err(|_| wrong())?.map(parse).collect()
}

fn unix_seconds(time: SystemTime) -> f64 {
    let since = time.duration_since(SystemTime::UNIX_EPOCH);
    since.unwrap_or_default().as_secs_f64()
}

macro_rules! query {
    ($name:ident, $source:ident, $doc:literal) => {
        #[doc = $doc]
        #[pyfunction(signature = (*, sysfs_root=None))]
        pub fn $name(py: Python<'_>, sysfs_root: Option<PathBuf>) -> bool {
            py.detach(|| Source::$source.is_available(&config_for(sysfs_root)))
        }
    };
}

query!(has_cpu, Cpu, "Whether the CPU can be sampled.");
query!(
    has_nvidia_gpu,
    Nvidia,
    "Whether an NVIDIA GPU can be sampled."
);
query!(has_amd_gpu, Amd, "Whether an AMD GPU can be sampled.");
query!(has_intel_gpu, Intel, "Whether an Intel GPU can be sampled.");

/// Samples hardware on a thread of its own. A `with` block starts and stops it.
///
/// With no `source` it takes the CPU and every GPU that can be read. Otherwise it takes device
/// `index` of "cpu", "nvidia", "amd" or "intel", and raises RuntimeError if that is missing.
/// `categories` are names from `CATEGORIES`, `history` is how many samples each device keeps, and
/// `sysfs_root` stands for `/sys`. Samples also go into a running capture.
#[pyclass(frozen, module = "tenzr_profiler")]
pub struct Sampler(hardware::Sampler);

#[pymethods]
impl Sampler {
    #[new]
    #[pyo3(signature = (
        source=None, index=0, *, interval_ms=100.0, categories=None, history=6000, sysfs_root=None
    ))]
    fn new(
        py: Python<'_>,
        source: Option<String>,
        index: i128,
        interval_ms: f64,
        categories: Option<&Bound<'_, PyAny>>,
        history: i128,
        sysfs_root: Option<PathBuf>,
    ) -> PyResult<Self> {
        let mut config = config_for(sysfs_root)
            .interval(duration("interval_ms", interval_ms, 1e6)?)
            .history(unsigned("history", history)?);
        if let Some(names) = categories {
            config = config.categories(categories_named(names)?);
        }
        let source = source.as_deref().map(source_named).transpose()?;
        let index = unsigned("index", index)?;
        if source.is_none() && index != 0 {
            return Err(PyValueError::new_err(format!(
                "index={index}: it needs a source"
            )));
        }
        let sampler = py.detach(|| match source {
            Some(source) => hardware::Sampler::device(source, index, &config),
            None => hardware::Sampler::system(&config),
        });
        sampler.map(Self).map_err(raise)
    }

    /// Starts sampling. Raises RuntimeError if it is running or paused.
    fn start(&self, py: Python<'_>) -> PyResult<()> {
        blocking(py, || self.0.start())
    }

    /// Takes no samples until `resume`.
    fn pause(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.pause()).map_err(raise)
    }

    /// Ends a pause.
    fn resume(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.resume()).map_err(raise)
    }

    /// Stops sampling, and keeps the history.
    fn stop(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.stop()).map_err(raise)
    }

    /// Takes one sample, in any state. Rates cover the time since the one before.
    fn sample_now(&self, py: Python<'_>) -> PyResult<()> {
        py.detach(|| self.0.sample_now()).map_err(raise)
    }

    /// Names this moment.
    fn add_event(&self, name: &Name<'_>) {
        self.0.add_event(name.to_string_lossy());
    }

    /// "new", "running", "paused" or "stopped".
    #[getter]
    fn state(&self) -> String {
        format!("{:?}", self.0.state()).to_lowercase()
    }

    /// A copy of each device, with its history so far.
    fn devices(&self, py: Python<'_>) -> Vec<Device> {
        py.detach(|| self.0.devices().into_iter().map(Device).collect())
    }

    /// The events so far, oldest first. Each change of state is one.
    fn events(&self, py: Python<'_>) -> Vec<Event> {
        py.detach(|| self.0.events().into_iter().map(Event).collect())
    }

    /// Why each vendor, device or sensor that was passed over is not sampled.
    fn skipped(&self) -> Vec<String> {
        self.0.skipped().iter().map(ToString::to_string).collect()
    }

    /// The devices, samples and events as JSON, with units.
    fn to_json(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| self.0.to_json()).map_err(raise)
    }

    /// The document of `to_json`, as YAML.
    fn to_yaml(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| self.0.to_yaml()).map_err(raise)
    }

    /// Writes `to_json()` to a file, replacing it.
    fn dump_json(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.dump_json(path)).map_err(raise)
    }

    /// Writes `to_yaml()` to a file, replacing it.
    fn dump_yaml(&self, py: Python<'_>, path: PathBuf) -> PyResult<()> {
        py.detach(|| self.0.dump_yaml(path)).map_err(raise)
    }

    fn __enter__(this: Bound<'_, Self>) -> PyResult<Bound<'_, Self>> {
        this.get().start(this.py()).map(|()| this)
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        match self.0.state() {
            State::Stopped => Ok(()),
            _ => self.stop(exception.py()),
        }
    }
}

/// A device and its samples, as they were when `Sampler.devices` was called.
#[pyclass(frozen, module = "tenzr_profiler")]
pub struct Device(hardware::Device);

#[pymethods]
impl Device {
    /// Unique on this machine, such as "cpu" or "nvidia0".
    #[getter]
    fn id(&self) -> &str {
        self.0.id()
    }

    /// "cpu" or "gpu".
    #[getter]
    fn kind(&self) -> &str {
        self.0.kind().name()
    }

    /// The maker, in lower case.
    #[getter]
    fn vendor(&self) -> &str {
        self.0.vendor()
    }

    /// The model.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// The facts that were read once, by name.
    #[getter]
    fn properties<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let all = PyDict::new(py);
        for (name, property) in self.0.properties() {
            match property {
                Property::Text(text) => all.set_item(name, text)?,
                Property::Number(number) => all.set_item(name, number)?,
                Property::Numbers(numbers) => all.set_item(name, numbers)?,
                _ => {}
            }
        }
        Ok(all)
    }

    /// How many old samples made room for newer ones.
    #[getter]
    fn dropped_samples(&self) -> u64 {
        self.0.dropped_samples()
    }

    /// The samples in the history, oldest first.
    fn samples(&self) -> Vec<Sample> {
        self.0.samples().cloned().map(Sample).collect()
    }

    /// The newest sample, if there is one.
    fn latest(&self) -> Option<Sample> {
        self.0.latest().cloned().map(Sample)
    }

    fn __repr__(&self) -> String {
        format!("<Device {} {:?}>", self.id(), self.name())
    }
}

/// What one device reported at one moment.
#[pyclass(frozen, module = "tenzr_profiler")]
pub struct Sample(hardware::Sample);

#[pymethods]
impl Sample {
    /// When it was taken, as `time.time()` counts.
    #[getter]
    fn time_s(&self) -> f64 {
        unix_seconds(self.0.time())
    }

    /// Seconds since the sampler's first sample or event.
    #[getter]
    fn elapsed_s(&self) -> f64 {
        self.0.elapsed().as_secs_f64()
    }

    /// Each value by its name, such as "power_w". What the device did not give is absent.
    #[getter]
    fn readings(&self) -> BTreeMap<&str, f64> {
        self.0
            .readings()
            .iter()
            .map(|reading| (reading.name(), reading.value()))
            .collect()
    }

    fn __repr__(&self) -> String {
        format!("<Sample at {} s {:?}>", self.elapsed_s(), self.readings())
    }
}

/// A named moment on the samples' time line.
#[pyclass(frozen, module = "tenzr_profiler")]
pub struct Event(hardware::Event);

#[pymethods]
impl Event {
    /// Its name.
    #[getter]
    fn name(&self) -> &str {
        self.0.name()
    }

    /// When it happened, as `time.time()` counts.
    #[getter]
    fn time_s(&self) -> f64 {
        unix_seconds(self.0.time())
    }

    /// Seconds since the sampler's first sample or event.
    #[getter]
    fn elapsed_s(&self) -> f64 {
        self.0.elapsed().as_secs_f64()
    }

    fn __repr__(&self) -> String {
        format!("<Event at {} s {:?}>", self.elapsed_s(), self.name())
    }
}
