//! Looking a setting up: first in code, then in the environment.
//!
//! The builder's methods write the same names that the environment uses, so each setting has one
//! parser, and an error can name whichever of the two it came from.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use crate::{Error, Result};

/// What the layer reads, besides [`OTLP_OPTIONS`].
const NAMES: &[&str] = &[
    "OTEL_ATTRIBUTE_COUNT_LIMIT",
    "OTEL_ATTRIBUTE_VALUE_LENGTH_LIMIT",
    "OTEL_BSP_EXPORT_TIMEOUT",
    "OTEL_BSP_MAX_EXPORT_BATCH_SIZE",
    "OTEL_BSP_MAX_QUEUE_SIZE",
    "OTEL_BSP_SCHEDULE_DELAY",
    "OTEL_EVENT_ATTRIBUTE_COUNT_LIMIT",
    "OTEL_LINK_ATTRIBUTE_COUNT_LIMIT",
    "OTEL_METRICS_EXPORTER",
    "OTEL_METRIC_EXPORT_INTERVAL",
    "OTEL_PROPAGATORS",
    "OTEL_RESOURCE_ATTRIBUTES",
    "OTEL_SDK_DISABLED",
    "OTEL_SERVICE_NAME",
    "OTEL_SPAN_ATTRIBUTE_COUNT_LIMIT",
    "OTEL_SPAN_ATTRIBUTE_VALUE_LENGTH_LIMIT",
    "OTEL_SPAN_EVENT_COUNT_LIMIT",
    "OTEL_SPAN_LINK_COUNT_LIMIT",
    "OTEL_TRACES_EXPORTER",
    "OTEL_TRACES_SAMPLER",
    "OTEL_TRACES_SAMPLER_ARG",
    "TENZR_FLUSH_ON_SIGNAL",
    "TENZR_OTEL_SPAN_EXT",
    "TENZR_SPANS",
    "TENZR_TRACE_FILE",
];

/// What follows `OTEL_EXPORTER_OTLP_` and, if there is one, the signal's name.
const OTLP_OPTIONS: [&str; 9] = [
    "CERTIFICATE",
    "CLIENT_CERTIFICATE",
    "CLIENT_KEY",
    "COMPRESSION",
    "ENDPOINT",
    "HEADERS",
    "INSECURE",
    "PROTOCOL",
    "TIMEOUT",
];

fn is_known(key: &str) -> bool {
    let Some(option) = key.strip_prefix("OTEL_EXPORTER_OTLP_") else {
        return NAMES.contains(&key);
    };
    let of_signal = option
        .strip_prefix("TRACES_")
        .or(option.strip_prefix("METRICS_"));
    OTLP_OPTIONS.contains(&of_signal.unwrap_or(option))
}

/// A value, and the variable or builder method that gave it.
#[derive(Clone)]
pub(super) struct Var {
    /// The variable that it stands for.
    pub key: String,
    pub source: String,
    pub value: String,
}

impl Var {
    pub fn bad(&self, problem: impl Display) -> Error {
        Error::setting(&self.source, &self.value, problem)
    }

    pub fn number<T: FromStr>(&self) -> Result<T> {
        self.value
            .parse()
            .map_err(|_| self.bad("expected a whole number, zero or more"))
    }

    pub fn positive(&self) -> Result<usize> {
        let number = self.value.parse().ok().filter(|it| *it > 0);
        number.ok_or_else(|| self.bad("expected a whole number above zero"))
    }

    pub fn millis(&self) -> Result<Duration> {
        let millis = self
            .value
            .parse::<u32>()
            .map_err(|_| self.bad("expected milliseconds, as a whole number"))?;
        Ok(Duration::from_millis(millis.into()))
    }

    pub fn flag(&self) -> Result<bool> {
        self.choice(&self.value, &[("true", true), ("false", false)])
    }

    /// Matches `word`, which is the value or one item of it, in any letter case.
    pub fn choice<T: Copy>(&self, word: &str, choices: &[(&str, T)]) -> Result<T> {
        let found = choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(word));
        found.map(|(_, choice)| *choice).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.bad(format_args!("expected one of {}", names.join(", ")))
        })
    }

    pub fn items(&self) -> impl Iterator<Item = &str> {
        self.value
            .split(',')
            .map(str::trim)
            .filter(|it| !it.is_empty())
    }

    /// A list of choices.
    pub fn choices<T: Copy>(&self, choices: &[(&str, T)]) -> Result<Vec<T>> {
        self.items()
            .map(|word| self.choice(word, choices))
            .collect()
    }

    /// A list of `key=value`, with the values percent-decoded. The error gives the place of a bad
    /// item and not its text, which may be a secret.
    pub fn pairs(&self) -> Result<Vec<(&str, Vec<u8>)>> {
        let pairs = self.items().enumerate().map(|(index, item)| {
            let pair = item
                .split_once('=')
                .filter(|(key, _)| !key.trim().is_empty());
            let (key, value) = pair.ok_or_else(|| {
                let message = format!("{}: item {} is not key=value", self.source, index + 1);
                Error::new(crate::ErrorKind::Config, message)
            })?;
            Ok((
                key.trim(),
                percent_encoding::percent_decode_str(value.trim()).collect(),
            ))
        });
        pairs.collect()
    }
}

#[derive(Clone, Default)]
pub(super) struct Vars {
    code: Vec<Var>,
    pub ignore_environment: bool,
}

impl Vars {
    pub fn set(&mut self, key: &str, source: &str, value: impl Display) {
        self.code.retain(|it| it.key != key);
        self.code.push(Var {
            key: key.to_owned(),
            source: source.to_owned(),
            value: value.to_string().trim().to_owned(),
        });
    }

    /// The first name that was set in code and that nothing reads.
    pub fn unknown(&self) -> Option<&str> {
        let mut keys = self.code.iter().map(|it| &*it.key);
        keys.find(|key| !is_known(key))
    }

    /// The first of `keys` that is set in code, or else the first that is in the environment.
    pub fn first(&self, keys: &[&str]) -> Option<Var> {
        debug_assert!(keys.iter().all(|key| is_known(key)));
        let in_code = |key: &&str| self.code.iter().find(|it| it.key == *key).cloned();
        let in_environment = |key: &&str| {
            // `Builder::variable` stands in for the environment, even with an empty value.
            if self.code.iter().any(|it| it.source == *key) {
                return None;
            }
            let value = std::env::var_os(key).filter(|_| !self.ignore_environment)?;
            Some(Var {
                key: (*key).to_owned(),
                source: (*key).to_owned(),
                value: value.to_string_lossy().trim().to_owned(),
            })
        };
        // The specification takes an empty value for an absent one.
        let is_set = |var: &Var| !var.value.is_empty();
        let from_code = keys.iter().filter_map(in_code).find(is_set);
        from_code.or_else(|| keys.iter().filter_map(in_environment).find(is_set))
    }

    pub fn get(&self, key: &str) -> Option<Var> {
        self.first(&[key])
    }
}
