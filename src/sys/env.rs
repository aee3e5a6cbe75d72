//! The one parser for settings, whether they come from the environment or from code.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// A value, and the variable or builder method that gave it.
#[derive(Clone)]
pub(crate) struct Var {
    /// The variable that it stands for.
    pub key: String,
    /// What an error calls it.
    pub source: String,
    pub value: String,
}

impl Var {
    /// `None` if the variable is unset or empty, which the specification takes for the same.
    pub fn from_environment(key: &str) -> Option<Self> {
        let var = Self::new(key, &std::env::var_os(key)?.to_string_lossy());
        (!var.value.is_empty()).then_some(var)
    }

    /// Takes `text` as an environment would hold it. Spaces around it do not count, and nor do
    /// quotes, which `docker run --env-file` and Compose pass on.
    pub fn new(key: &str, text: &str) -> Self {
        Self {
            key: key.to_owned(),
            source: key.to_owned(),
            value: unquoted(text).to_owned(),
        }
    }

    pub fn bad(&self, problem: impl Display) -> Error {
        Error::setting(&self.source, &self.value, problem)
    }

    /// `expected` is the error's text, such as "expected whole microseconds".
    pub fn parse<T: FromStr>(&self, expected: &str) -> Result<T> {
        self.value.parse().map_err(|_| self.bad(expected))
    }

    pub fn number<T: FromStr>(&self) -> Result<T> {
        self.parse("expected a whole number, zero or more")
    }

    pub fn positive(&self) -> Result<usize> {
        self.parse("expected a whole number above zero")
            .map(std::num::NonZeroUsize::get)
    }

    /// Milliseconds, unless the number has a unit as in the Collector's own files.
    pub fn millis(&self) -> Result<Duration> {
        let number = self.value.trim_end_matches(char::is_alphabetic);
        let units = [("", 1.0), ("ms", 1.0), ("s", 1e3), ("m", 6e4), ("h", 3.6e6)];
        let unit = self.choice(&self.value[number.len()..], &units).ok();
        let millis = unit.zip(number.trim().parse::<f64>().ok());
        millis
            .map(|(unit, number)| unit * number)
            .filter(|millis| (0.0..=f64::from(u32::MAX)).contains(millis))
            .map(|millis| Duration::from_micros((millis * 1e3).round() as u64))
            .ok_or_else(|| self.bad("expected milliseconds, or a time such as 10s"))
    }

    pub fn flag(&self) -> Result<bool> {
        // The specification allows its own variables no other spellings.
        let is_lenient = !self.key.starts_with("OTEL_");
        match &*self.value.to_ascii_lowercase() {
            "true" => Ok(true),
            "false" => Ok(false),
            "1" | "yes" | "on" if is_lenient => Ok(true),
            "0" | "no" | "off" if is_lenient => Ok(false),
            _ => Err(self.bad("expected true or false")),
        }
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

    /// The items of a list with commas.
    pub fn items(&self) -> impl Iterator<Item = &str> {
        let items = self.value.split(',').map(unquoted);
        items.filter(|item| !item.is_empty())
    }

    /// A list of choices.
    pub fn choices<T: Copy>(&self, choices: &[(&str, T)]) -> Result<Vec<T>> {
        self.items()
            .map(|word| self.choice(word, choices))
            .collect()
    }

    /// A list of `key=value`, with the values percent-decoded. An error gives the place of a bad
    /// item and not its text, which may be a secret.
    pub fn pairs(&self) -> impl Iterator<Item = Result<(&str, Vec<u8>)>> {
        self.items().enumerate().map(|(index, item)| {
            let pair = item.split_once('=');
            let (key, value) = pair.filter(|(key, _)| !key.is_empty()).ok_or_else(|| {
                let message = format!("{}: item {} is not key=value", self.source, index + 1);
                Error::new(ErrorKind::Config, message)
            })?;
            let value = percent_encoding::percent_decode_str(unquoted(value));
            Ok((key.trim(), value.collect()))
        })
    }
}

/// Without one pair of quotes around the whole. In `"a","b"` the outer two are no pair.
fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let inside = ['"', '\''].into_iter().find_map(|quote| {
        let inside = text.strip_prefix(quote)?.strip_suffix(quote)?;
        (!inside.contains(quote)).then_some(inside)
    });
    inside.map_or(text, str::trim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_milliseconds_unless_it_has_a_unit() {
        let millis = |text| Some(Var::new("T", text).millis().ok()?.as_millis());
        for (text, expected) in [
            ("250", 250),
            ("250ms", 250),
            ("'10s'", 10_000),
            ("1.5 S", 1500),
            ("2m", 120_000),
            ("0", 0),
        ] {
            assert_eq!(millis(text), Some(expected), "{text}");
        }
        for text in ["s", "-1", "10 days", "inf", "NaN", "1e30", "5é", "1m30s"] {
            assert_eq!(millis(text), None, "{text}");
        }
    }

    #[test]
    fn quotes_go_from_around_a_list_an_item_or_a_value() {
        for text in [r#""a=1,b=x y""#, r#""a=1", "b=x y""#, r#"a='1',b="x y""#] {
            let var = Var::new("LIST", text);
            let pairs: Result<Vec<_>> = var.pairs().collect();
            assert_eq!(pairs.unwrap(), [("a", b"1".into()), ("b", b"x y".into())]);
        }
        assert_eq!(Var::new("NAME", "\"").value, "\"");
    }
}
