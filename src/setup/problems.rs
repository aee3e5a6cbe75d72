//! What was wrong with the settings.

use crate::{Error, Result};

#[derive(Default)]
pub(super) struct Problems {
    /// Each bad setting, and what the plan does without it.
    pub errors: Vec<(Error, &'static str)>,
    /// About values that are sound, but are not for tenzr to carry out.
    pub remarks: Vec<String>,
}

impl Problems {
    /// Notes an error once, though both signals may read the setting.
    pub fn check<T>(&mut self, result: Result<T>, consequence: &'static str) -> Option<T> {
        let is_known = |error: &Error| {
            let mut known = self.errors.iter().map(|(known, _)| known.to_string());
            known.any(|known| known == error.to_string())
        };
        match result {
            Ok(value) => return Some(value),
            Err(error) if is_known(&error) => {}
            Err(error) => self.errors.push((error, consequence)),
        }
        None
    }

    pub fn lacks(&mut self, key: &str, value: &str) {
        let remark = format!("{key}: tenzr has no {value}, and goes on without");
        if !self.remarks.contains(&remark) {
            self.remarks.push(remark);
        }
    }
}
