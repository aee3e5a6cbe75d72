//! A range's attributes, from Python's values.

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyDict, PyMapping, PyString, PyType};
use tenzr::Value;
use tenzr::marker::RangeId;

#[derive(Clone, IntoPyObject)]
enum Scalar {
    Bool(bool),
    Int(i128),
    Float(f64),
    Text(String),
}

impl Scalar {
    /// NumPy's scalars count as numbers. A tensor does not, as reading it would wait for its device.
    fn new(value: &Bound<'_, PyAny>) -> PyResult<Self> {
        static INTEGRAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        static REAL: PyOnceLock<Py<PyType>> = PyOnceLock::new();
        let py = value.py();
        let number = if value.is_instance_of::<PyString>() {
            None
        } else if let Ok(flag) = value.extract() {
            Some(Self::Bool(flag))
        } else if value.is_instance(INTEGRAL.import(py, "numbers", "Integral")?)? {
            value.extract().ok().map(Self::Int)
        } else if value.is_instance(REAL.import(py, "numbers", "Real")?)? {
            value.extract().ok().map(Self::Float)
        } else {
            None
        };
        number.map_or_else(
            || Ok(Self::Text(value.str()?.to_string_lossy().into_owned())),
            Ok,
        )
    }

    fn value(&self) -> Value<'_> {
        match self {
            Self::Bool(flag) => (*flag).into(),
            Self::Int(int) => (*int).into(),
            Self::Float(float) => (*float).into(),
            Self::Text(text) => text.into(),
        }
    }
}

#[derive(Default)]
pub struct Attributes(Vec<(String, Scalar)>);

impl Attributes {
    pub fn from_mapping(mapping: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let mut attributes = Self::default();
        if let Some(mapping) = mapping {
            let refuse =
                |_| PyTypeError::new_err(format!("attributes={mapping:?}: expected a dict"));
            for item in mapping.cast::<PyMapping>().map_err(refuse)?.items()? {
                let (key, value) = item.extract()?;
                attributes.add(&key, &value)?;
            }
        }
        Ok(attributes)
    }

    /// A value of None is left out.
    pub fn add(&mut self, key: &Bound<'_, PyAny>, value: &Bound<'_, PyAny>) -> PyResult<()> {
        let refuse = |_| PyTypeError::new_err(format!("the attribute key {key:?} is not a str"));
        let key = key.cast::<PyString>().map_err(refuse)?.to_string_lossy();
        if !value.is_none() {
            self.0.push((key.into_owned(), Scalar::new(value)?));
        }
        Ok(())
    }

    /// Whether they make a range a batch, as the field of this name does in Rust.
    pub fn declare_batch(&self) -> bool {
        let is_flag = |(key, value): &(String, _)| {
            key == "tenzr.batch" && matches!(value, Scalar::Bool(true))
        };
        self.0.iter().any(is_flag)
    }

    pub fn set_on(&self, range: RangeId) {
        for (key, scalar) in &self.0 {
            range.set_attribute(key, scalar.value());
        }
    }

    pub fn to_dict<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.0.iter().cloned().into_py_dict(py)
    }

    pub fn into_values(self) -> Vec<(String, Value<'static>)> {
        let owned = |scalar| match scalar {
            Scalar::Bool(flag) => flag.into(),
            Scalar::Int(int) => int.into(),
            Scalar::Float(float) => float.into(),
            Scalar::Text(text) => text.into(),
        };
        Vec::from_iter(self.0.into_iter().map(|(key, scalar)| (key, owned(scalar))))
    }
}
